"""The base of the estimators: the one fit pipeline, and the fitted model that it leaves."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import NativeModel, native_model
from rbmkit.backends.threads import Seed, kernels_for, key_from
from rbmkit.core.arguments import RULES, SEED, Rule
from rbmkit.core.keys import Key, fold
from rbmkit.core.memory import require_training_memory
from rbmkit.core.messages import cure_for
from rbmkit.core.params import Floats, Params, check_range
from rbmkit.data.batches import Batches
from rbmkit.data.dataset import Dataset
from rbmkit.data.declared import Categories, declared_schema
from rbmkit.data.schema import Schema
from rbmkit.data.table import Table
from rbmkit.estimators.inputs import open_table
from rbmkit.inference.cache import Inference, InferenceCache
from rbmkit.inference.conditionals import Posterior
from rbmkit.inference.log_z.ais import LOOSE_TOLERANCE
from rbmkit.inference.mean_field import MeanField
from rbmkit.inference.sampling import find_chain_seeds
from rbmkit.persistence import pickles
from rbmkit.persistence.checkpoints import Checkpoint
from rbmkit.persistence.saving import Saves
from rbmkit.training import devices
from rbmkit.training.config import Task, TrainConfig
from rbmkit.training.distributed.client import usable_device
from rbmkit.training.run import Run, Training, TrainingData
from rbmkit.training.state import SCORING, FittedState
from rbmkit.units import Layer

# Encodes the arguments of fit, given the schema of the model to continue from, if there is one.
Prepare = Callable[[TrainConfig, Schema | None, Kernels], TrainingData]


@contextmanager
def unchanged_on_error(estimator: Any) -> Iterator[None]:
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


def numbers_from(name: str, value: Any) -> Floats:
    """An array of parameters that a user has given or edited."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} is ragged. Pass a dense array of numbers.") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} holds {array.dtype} values. Pass a dense array of numbers.")
    return array


class BaseMachine(Saves, BaseEstimator):  # type: ignore[misc]
    """A subclass keeps the parameters in public attributes, by `_set_model` and `_params`."""

    # The rules of this class's arguments.
    _RULES: ClassVar[Mapping[str, Rule]] = RULES
    _state: FittedState

    def _train(
        self, prepare: Prepare, task: Task = "density", owner: Any = None, streaming: bool = False
    ) -> Training:
        """Check the arguments, encode the data, train, and keep the result.

        An error leaves the estimator as it was. Warnings and Ctrl-C are left to the caller's
        `Run.report_problems`. ``owner`` is the imputer around this model, if there is one.
        """
        arguments, owner = self._arguments(), owner or self
        config, kernels = TrainConfig.of(arguments, task, streaming), self._kernels()
        continues = (streaming or arguments.get("warm_start")) and self.__sklearn_is_fitted__()
        start, old = (self._params(), self._state) if continues else (None, None)
        checkpoint = None
        with unchanged_on_error(self):
            config = replace(config, offers_sampler=hasattr(owner, "sampler"))
            data = prepare(config, old.schema if old else None, kernels)
            n_weights = self._count_weights(data.schema.layer.n_units, config)
            optimizer = config.optimizer if config.device == "cpu" else "sgd"
            require_training_memory(n_weights, hasattr(self, "n_components"), optimizer)
            key = old.key if old else key_from(arguments["random_state"])
            if config.checkpoint:
                checkpoint = Checkpoint(owner._SAVED_AS, arguments | {"task": task}, data, start)
                key = key if checkpoint.key is None else checkpoint.key
            earlier = checkpoint.earlier if checkpoint else []
            run = self._new_run(config, data, key, kernels, bool(continues), earlier)

            def model_so_far() -> dict[str, Any]:
                owner._adopt(run)
                return dict(owner._tree())

            if checkpoint:
                run.train(checkpoint.resume, partial(checkpoint.save_if_due, tree=model_so_far))
            else:
                run.train()
            owner._adopt(run)
        return run

    def _count_weights(self, n_units: int, config: TrainConfig) -> int:
        return n_units * int(config.n_components)

    def _new_run(
        self,
        config: TrainConfig,
        data: TrainingData,
        key: Key,
        kernels: Kernels,
        continues: bool,
        earlier: Sequence[Params],
    ) -> Training:
        """``earlier`` has the results of the stages that a checkpoint had finished, if any."""
        start, old = (self._params(), self._state) if continues else (None, None)
        return Run(config, data, key, kernels, start, old)

    def _argument(self, name: str, default: Any = None) -> Any:
        """A parameter's checked value; or ``default``, if this class has no such parameter."""
        self._RULES[name].check(name, value := getattr(self, name, default))
        return usable_device(value) if name == "device" and value == "dask" else value

    def _arguments(self) -> dict[str, Any]:
        return {name: self._argument(name) for name in self._RULES if hasattr(self, name)}

    def _adopt(self, run: Training) -> None:
        self._set_model(run.params, run.fitted_state)
        names = (*self._SAVED_ATTRIBUTES, "history_")
        self.__dict__.update({k: v for k, v in run.attributes.items() if k in names})

    @abstractmethod
    def _set_model(self, params: Any, state: FittedState) -> None:
        """Keep a copy of the parameters in the public attributes, and call `_set_state`."""

    @abstractmethod
    def _params(self) -> Params:
        """Those of the model that has the log Z, as the public attributes now have them."""

    def _take_params(
        self, params: Any, n_units: int, data: Any, categories: Categories | None = None
    ) -> None:
        """Become a fitted model of the user's parameters, which have so many visible units."""
        table = None if data is None else Table(data, self._kernels(), "data")
        schema = declared_schema(n_units, categories, table, self._argument("binarize"))
        self._set_model(params, FittedState(schema, key=0))
        if table:
            table.check_names(self, reset=True)
            self._seed_chains(schema, schema.encode(table, check_scale=False))
        elif schema.names and all(isinstance(name, str) for name in schema.names):
            self.feature_names_in_ = np.array(schema.names, object)

    def _seed_chains(self, schema: Schema, dataset: Dataset) -> None:
        starts = self._chain_starts(batches := Batches.of(dataset))
        seeds = find_chain_seeds(self._model(), starts, np.inf, 0)
        self._state = FittedState(schema, 0, seeds, batches.counts)

    def _set_state(self, state: FittedState) -> None:
        self._state, self.n_features_in_ = state, state.schema.n_columns

    @property
    def visible_(self) -> list[str]:
        return list(self._schema().layer.kinds)

    @property
    def categories_(self) -> list[list[Any] | None]:
        columns = map(self._schema().column, range(self.n_features_in_))
        return [list(column.categories) or None for column in columns]

    @property
    def bin_edges_(self) -> list[Floats | None]:
        binned = map(self._schema().binned.get, range(self.n_features_in_))
        return [column.bins.edges + float(column.origin) if column else None for column in binned]

    @property
    def centers_(self) -> Floats:
        columns = map(self._schema().column, range(self.n_features_in_))
        return np.array([getattr(column, "center", np.nan) for column in columns])

    @property
    def scales_(self) -> Floats:
        layer = self._inference().observed_layer
        scales: Floats = np.where(layer.is_continuous, np.exp(layer.log_widths), np.nan)
        return scales.take(self._schema().layer.starts)

    def _layer_for(self, schema: Schema) -> Layer:
        """The model's visible layer, which may have more columns than the user's table."""
        return schema.layer

    def _schema(self) -> Schema:
        # scikit-learn's check takes longer than transforming a row.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._state.schema

    def _kernels(self) -> Kernels:
        return kernels_for(self._argument("n_threads"))

    def _model(self, kernels: Kernels | None = None) -> NativeModel:
        layer = self._layer_for(self._schema())
        check_range(params := self._params())
        return self._model_of(params, kernels or self._kernels(), layer)

    def _model_of(self, params: Params, kernels: Kernels, layer: Layer) -> NativeModel:
        return native_model(params, kernels, layer)

    def _encode(
        self,
        X: Any,
        name: str = "X",
        *,
        unknown_as_missing: bool = False,
        kernels: Kernels | None = None,
    ) -> Dataset:
        schema, kernels = self._schema(), kernels or self._kernels()
        table = open_table(self, X, name, kernels, schema.n_columns, schema.frame)
        return schema.encode(table, unknown_as_missing=unknown_as_missing)

    def _inference(self, random_state: Seed = None, data: Any = None) -> Inference:
        """With ``data``, chains start from those rows, and nothing is cached."""
        SEED.check("random_state", random_state)
        model, state, own_seed = self._model(), self._state, self._argument("random_state")
        tolerance = float(self._argument("score_tol", LOOSE_TOLERANCE))
        if random_state is None and isinstance(own_seed, Integral):
            random_state = int(own_seed)
        key = fold(state.key if random_state is None else key_from(random_state), SCORING)
        to_device = partial(devices.for_chains, self._argument("device", "cpu"), model)
        if data is None:
            cache = state.cache(model.params, tolerance, key)
            return self._inference_of(
                model, state.seeds, tolerance, key, cache, to_device, self._cure
            )
        batches = self._chain_starts(Batches.of(self._encode(data, "data")))
        seeds = find_chain_seeds(model, batches, np.inf, key)
        cache, key = InferenceCache(), fold(key, 0)
        return self._inference_of(model, seeds, tolerance, key, cache, to_device, self._cure)

    def _inference_of(self, *fields: Any) -> Inference:
        return Inference(*fields)

    def _chain_starts(self, batches: Batches) -> Batches:
        """The user's rows, as visible states of `_model`."""
        return batches

    def _posterior(self) -> Posterior | MeanField:
        """How this model infers missing values."""
        model, state = self._model(), self._state
        if state.uses_mean_field and state.counts:
            return MeanField(model, state.counts.base_rates)
        return cast("Posterior", self._inference().posterior())

    @property
    def _cure(self) -> str:
        """Advice that fits the way this model was trained, if that is known."""
        method = getattr(self, "method", None) if self._state.training else None
        used = getattr(self, "sampler_", None), getattr(self, "optimizer_", None)
        is_plain = used != ("trajectory", "natural") and getattr(self, "n_temperatures", 0) == 1
        return cure_for(method, is_plain and method in ("sml", "pcd"))

    def _to_plain(self, state: dict[str, Any]) -> None:
        if self.__sklearn_is_fitted__():
            state["_fitted"] = pickles.plain_state(state.pop("_state"))

    def _from_plain(self, version: int) -> None:
        if "_fitted" in (own := self.__dict__):
            self._state = pickles.state_from(own.pop("_fitted"))
        # Up to version 1, the layouts of a file's dates stood beside the schema.
        if (layouts := own.pop("_date_layouts", None)) is not None:
            schema = replace(self._state.schema, date_layouts=tuple(layouts.items()))
            self._state = replace(self._state, schema=schema)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags
