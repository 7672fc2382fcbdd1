"""The base of the estimators: the one fit pipeline, and the fitted model that it leaves."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Integral
from operator import is_
from types import MappingProxyType
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import NativeModel, native_model
from rbmkit.backends.padded import PaddedParams
from rbmkit.backends.threads import Seed, kernels_for, key_from
from rbmkit.core.arguments import RULES, SEED
from rbmkit.core.keys import fold
from rbmkit.core.memory import require_memory
from rbmkit.core.messages import cure_for
from rbmkit.core.params import Floats, Params, check_range
from rbmkit.data.batches import Batches
from rbmkit.data.dataset import Dataset
from rbmkit.data.schema import Schema
from rbmkit.data.table import Table
from rbmkit.estimators.inputs import open_table
from rbmkit.estimators.text_columns import with_text_parsed
from rbmkit.inference.cache import Inference
from rbmkit.inference.conditionals import Posterior
from rbmkit.inference.log_z.ais import LOOSE_TOLERANCE
from rbmkit.inference.mean_field import MeanField
from rbmkit.inference.sampling import find_chain_seeds
from rbmkit.persistence import legacy_pickles, model_files, pickles
from rbmkit.persistence.checkpoints import Checkpoint, as_begun
from rbmkit.persistence.saving import Saves
from rbmkit.training import devices
from rbmkit.training.config import Task, TrainConfig
from rbmkit.training.distributed.client import usable_device
from rbmkit.training.run import Run, TrainingData
from rbmkit.training.state import SCORING, FittedState
from rbmkit.units import Layer

legacy_pickles.restore_lost_names()

# Training holds at least this many float32 arrays of the size of the weights.
WEIGHT_COPIES = {"sgd": 3, "natural": 4, "adam": 7, "auto": 7}
PARAM_NAMES = ("components", "intercept_visible", "intercept_hidden")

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


def params_from(components: Any, intercept_visible: Any, intercept_hidden: Any) -> Params:
    """From arrays that are shaped as the fitted attributes, which is checked."""
    W, b, c = arrays = [np.asarray(a) for a in (components, intercept_visible, intercept_hidden)]
    for name, array in zip(PARAM_NAMES, arrays, strict=True):
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{name} holds {array.dtype} values. Pass a dense array of numbers.")
    if W.ndim != 2 or not W.size or (c.shape, b.shape) != (W.shape[:1], W.shape[1:]):
        is_transposed = (b.shape, c.shape) == (W.shape[:1], W.shape[1:]) and W.size
        raise ValueError(
            f"components has shape {W.shape}, intercept_visible {b.shape} and intercept_hidden "
            f"{c.shape}. They must be (n_hidden, n_visible), (n_visible,) and (n_hidden,)"
            + (": transpose components." if is_transposed else ".")
        )
    return Params(W.T, b, c)


class BaseMachine(Saves, BaseEstimator):  # type: ignore[misc]
    """Its public weights and biases are views of the kernels' arrays, and users may edit them."""

    _padded: PaddedParams
    _state: FittedState
    # How the file that the command fitted this on spells each column of dates, for strftime.
    # Such a model has a mapping of its own, even an empty one, and takes that file's notation.
    _date_layouts: Mapping[str, str] = MappingProxyType({})

    def _train(
        self, prepare: Prepare, task: Task = "density", owner: Any = None, streaming: bool = False
    ) -> Run:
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
            config = replace(as_begun(config), offers_sampler=hasattr(owner, "sampler"))
            data = prepare(config, old.schema if old else None, kernels)
            n_weights = data.schema.layer.n_units * int(config.n_components)
            n_copies = WEIGHT_COPIES[config.optimizer if config.device == "cpu" else "sgd"]
            require_memory(
                4 * n_copies * n_weights, "Lower n_components, or drop columns or labels"
            )
            key = old.key if old else key_from(arguments["random_state"])
            if config.checkpoint:
                checkpoint = Checkpoint(owner._SAVED_AS, arguments | {"task": task}, data, start)
                key = key if checkpoint.key is None else checkpoint.key
            run = Run(config, data, key, kernels, start, old)

            def model_so_far() -> dict[str, Any]:
                owner._adopt(run)
                return dict(owner._tree())

            if checkpoint:
                run.train(checkpoint.resume, partial(checkpoint.save_if_due, tree=model_so_far))
            else:
                run.train()
            owner._adopt(run)
        if not continues:
            self.__dict__.pop("_date_layouts", None)
        return run

    def _argument(self, name: str, default: Any = None) -> Any:
        """A parameter's checked value; or ``default``, if this class has no such parameter."""
        RULES[name].check(name, value := getattr(self, name, default))
        return usable_device(value) if name == "device" and value == "dask" else value

    def _arguments(self) -> dict[str, Any]:
        return {name: self._argument(name) for name in RULES if hasattr(self, name)}

    def _adopt(self, run: Run) -> None:
        self._set_model(PaddedParams.copy_of(run.params), run.fitted_state)
        self.__dict__.update(
            {k: v for k, v in run.attributes.items() if k in self._SAVED_ATTRIBUTES}
        )

    def _set_model(self, params: PaddedParams, state: FittedState) -> None:
        self.components_, self.intercept_visible_, self.intercept_hidden_ = params.attributes
        self._padded, self._state = params, state
        self.n_features_in_ = state.schema.n_columns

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
        layer = self._model().visible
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

    def _params(self) -> Params:
        """The parameters as the public attributes now have them. Users may have replaced those."""
        arrays = self.components_, self.intercept_visible_, self.intercept_hidden_
        if all(map(is_, arrays, self._padded.attributes)):
            return self._padded
        params = params_from(*arrays)
        if params.n_visible != self._padded.n_visible:
            raise ValueError(
                f"components_ now has {params.n_visible} columns, but the model was fitted on "
                f"{self._padded.n_visible}. Make a new model of the arrays with RBM.from_params."
            )
        return replace(params, visible_extras=self._padded.visible_extras)

    def _kernels(self) -> Kernels:
        return kernels_for(self._argument("n_threads"))

    def _model(self, kernels: Kernels | None = None) -> NativeModel:
        layer = self._layer_for(self._schema())
        check_range(params := self._params())
        return native_model(params, kernels or self._kernels(), layer)

    @property
    def _is_from_file(self) -> bool:
        return "_date_layouts" in vars(self)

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
        if self._is_from_file and is_pandas_dataframe(X):
            table = Table(with_text_parsed(X, schema, self._date_layouts), kernels, name)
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
            return Inference(model, state.seeds, tolerance, key, cache, to_device, self._cure)
        seeds = find_chain_seeds(model, Batches.of(self._encode(data, "data")), np.inf, key)
        return Inference(model, seeds, tolerance, fold(key, 0), place=to_device, cure=self._cure)

    def _posterior(self) -> Posterior | MeanField:
        """How this model infers missing values."""
        model, state = self._model(), self._state
        if state.uses_mean_field and state.counts:
            return MeanField(model, state.counts.base_rates)
        return self._inference().posterior()

    @property
    def _cure(self) -> str:
        """Advice that fits the way this model was trained, if that is known."""
        method = getattr(self, "method", None) if self._state.training else None
        used = getattr(self, "sampler_", None), getattr(self, "optimizer_", None)
        is_plain = used != ("trajectory", "natural") and getattr(self, "n_temperatures", 0) == 1
        return cure_for(method, is_plain and method in ("sml", "pcd"))

    def _contents(self) -> dict[str, Any]:
        check_range(params := self._params())
        layouts = {"date_layouts": list(self._date_layouts.items())} if self._is_from_file else {}
        return model_files.machine_tree(params, self._state) | layouts

    def _restore(self, tree: Mapping[str, Any]) -> None:
        self._set_model(*model_files.machine_from(tree, self._layer_for))
        if "date_layouts" in tree:
            self._date_layouts = {str(name): str(layout) for name, layout in tree["date_layouts"]}

    def _to_plain(self, state: dict[str, Any]) -> None:
        if not self.__sklearn_is_fitted__():
            return
        state["_machine"] = pickles.machine_state(state.pop("_padded"), state.pop("_state"))
        for name, view in zip(PARAM_NAMES, self._padded.attributes, strict=True):
            if state[f"{name}_"] is view:
                del state[f"{name}_"]

    def _from_plain(self, version: int) -> None:
        if "_machine" in (own := self.__dict__):
            self._padded, self._state = pickles.machine_from(own.pop("_machine"), self._layer_for)
        elif version == 0 and "_memory" in own:
            self._state = legacy_pickles.translate(own.pop("_memory"))
        if self.__sklearn_is_fitted__():
            for name, view in zip(PARAM_NAMES, self._padded.attributes, strict=True):
                own.setdefault(f"{name}_", view)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags
