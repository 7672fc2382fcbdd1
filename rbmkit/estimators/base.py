"""The base of the estimators: the one fit pipeline, and the fitted model that it leaves."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from numbers import Integral
from typing import Any, ClassVar, Protocol, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from rbmkit.backends import cuda
from rbmkit.backends._kernels import Kernels
from rbmkit.backends.protocols import Density
from rbmkit.backends.threads import Seed, kernels_for, key_from
from rbmkit.core.advice import Advice
from rbmkit.core.arguments import METHOD_ALIASES, RULES, SEED, Rule
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats, Params, check_range
from rbmkit.data.batches import Batches
from rbmkit.data.dataset import Dataset
from rbmkit.data.declared import Categories, declared_schema
from rbmkit.data.schema import Schema
from rbmkit.data.table import Table
from rbmkit.estimators.inputs import open_table
from rbmkit.inference.cache import Inference, InferenceCache
from rbmkit.inference.conditionals import Imputer
from rbmkit.inference.log_z.ais import LOOSE_TOLERANCE
from rbmkit.inference.sampling import find_chain_seeds
from rbmkit.persistence import pickles
from rbmkit.persistence.checkpoints import Checkpoint
from rbmkit.persistence.saving import Saves
from rbmkit.training.clock import Clock
from rbmkit.training.job import Job, TrainingData
from rbmkit.training.loop import Outcome, Recipe, train
from rbmkit.training.settings import Asked, given_or
from rbmkit.training.state import SCORING, FittedState
from rbmkit.units import Layer

# Encodes the arguments of fit, given the schema of the model to continue from, if there is one.
Prepare = Callable[[Schema | None], TrainingData]


class Owner(Protocol):
    """The estimator that the user has called, which chooses the recipe and keeps its result."""

    _SAVED_AS: str

    def _own_arguments(self) -> dict[str, Any]:
        """Those of its parameters that the model within it has in another form."""

    def _recipe(self, job: Job, continues: bool) -> Recipe: ...

    def _adopt(self, recipe: Recipe) -> None: ...

    def _tree(self) -> dict[str, Any]: ...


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
    # For each argument of which training on a GPU does not take all values, those that it takes.
    _GPU_ARGUMENTS: ClassVar[Mapping[str, Collection[object]]] = {}
    _state: FittedState

    def _train(
        self, prepare: Prepare, is_stream: bool = False, owner: Owner | None = None
    ) -> Outcome:
        """Check the arguments, encode the data, train, and keep the result.

        An error leaves the estimator as it was. Warnings and Ctrl-C are left to the caller's
        `Outcome.report`. ``owner`` is the imputer around this model, if there is one.
        """
        arguments = self._arguments()
        if self._uses_gpu:
            cuda.check_arguments(arguments, self._GPU_ARGUMENTS)
            cuda.find_gpu()
        keeper = owner or self
        continues = (
            is_stream or self._argument("warm_start", False)
        ) and self.__sklearn_is_fitted__()
        start = self._params() if continues else None

        def model_tree(recipe: Recipe) -> dict[str, Any]:
            keeper._adopt(recipe)
            return keeper._tree()

        with unchanged_on_error(self):
            data = prepare(self._state.schema if continues else None)
            self._require_memory(data.schema.layer.n_units)
            key = self._state.key if continues else key_from(arguments["random_state"])
            checkpoint = None
            if (path := arguments["checkpoint"]) and not is_stream:
                own = arguments | keeper._own_arguments()
                checkpoint = Checkpoint(path, keeper._SAVED_AS, own, data, start, model_tree)
                key = given_or(checkpoint.key, key)
            asked = self._asked(is_stream)
            advice = Advice(vars(keeper).keys(), self._method_name)
            job = Job(asked, data, key, self._kernels(), Clock(asked.max_time), advice)
            recipe = keeper._recipe(job, continues)
            outcome = train(recipe, job.clock, checkpoint, arguments["verbose"] and not is_stream)
            keeper._adopt(recipe)
        return outcome

    @abstractmethod
    def _recipe(self, job: Job, continues: bool) -> Recipe:
        """How this model is trained: afresh, or on from the fitted one."""

    @abstractmethod
    def _require_memory(self, n_units: int) -> None:
        """Refuse to train a model of so many visible units, if it cannot fit."""

    def _asked(self, is_stream: bool) -> Asked:
        names = {field.name for field in fields(Asked)} & self._arguments().keys()
        asked = Asked(**{name: self._chosen(name) for name in names})
        if is_stream:
            return replace(asked, n_iter=1, max_time=None, early_stopping=False, is_stream=True)
        return asked

    def _chosen(self, name: str) -> Any:
        """A parameter's checked value as a plain number, or None if the model is to choose it."""
        value = self._argument(name)
        value = value.item() if isinstance(value, np.generic) else value
        return None if isinstance(value, str) and value in ("auto", "ebic") else value

    def _own_arguments(self) -> dict[str, Any]:
        return {}

    @property
    def _method_name(self) -> str:
        method = getattr(self, "method", "sml")
        return METHOD_ALIASES.get(method, method) if isinstance(method, str) else "custom"

    def _argument(self, name: str, default: Any = None) -> Any:
        """A parameter's checked value; or ``default``, if this class has no such parameter."""
        self._RULES[name].check(name, value := getattr(self, name, default))
        return value

    def _arguments(self) -> dict[str, Any]:
        return {name: self._argument(name) for name in self._RULES if hasattr(self, name)}

    def _adopt(self, recipe: Recipe) -> None:
        self._set_model(recipe.params, recipe.fitted_state)
        names = (*self._SAVED_ATTRIBUTES, "history_")
        for name in self._SAVED_ATTRIBUTES:
            self.__dict__.pop(name, None)
        self.__dict__.update({k: v for k, v in recipe.attributes.items() if k in names})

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
        self._state = state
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

    @abstractmethod
    def _model(self, kernels: Kernels | None = None) -> Density:
        """The model that has the log Z, from `_model_parts`."""

    @property
    def _uses_gpu(self) -> bool:
        """It does not look for a Dask client, as `_argument` may."""
        self._RULES["device"].check("device", device := getattr(self, "device", "cpu"))
        return device == "cuda"

    def _on_gpu(self, model: Any) -> Density:
        """The same as this result of `_model`, with chains that run on a GPU."""
        cuda.refuse(f"a {type(self).__name__}")

    def _model_parts(self, kernels: Kernels | None) -> tuple[Params, Kernels, Layer]:
        layer = self._layer_for(self._schema())
        params = self._params()
        check_range(params)
        return params, kernels or self._kernels(), layer

    def _encode(
        self,
        X: Any,
        name: str = "X",
        *,
        unknown_as_missing: bool = False,
        kernels: Kernels | None = None,
    ) -> Dataset:
        schema = self._schema()
        kernels = kernels or self._kernels()
        table = open_table(self, X, name, kernels, schema.n_columns, schema.frame)
        return schema.encode(table, unknown_as_missing=unknown_as_missing)

    def _key_for(self, random_state: Seed) -> Key:
        """The key of this seed, or without one the model's own."""
        SEED.check("random_state", random_state)
        return self._inference().key if random_state is None else key_from(random_state)

    def _inference(self, random_state: Seed = None, data: Any = None) -> Inference:
        """With ``data``, chains start from those rows, and nothing is cached."""
        SEED.check("random_state", random_state)
        model = self._model()
        state = self._state
        own_seed = self._argument("random_state")
        tolerance = float(self._argument("score_tol", LOOSE_TOLERANCE))
        if random_state is None and isinstance(own_seed, Integral):
            random_state = int(own_seed)
        key = fold(state.key if random_state is None else key_from(random_state), SCORING)
        if data is None:
            seeds = state.seeds
            found = state.cache(model.params, tolerance, key)
        else:
            batches = self._chain_starts(Batches.of(self._encode(data, "data")))
            seeds = find_chain_seeds(model, batches, np.inf, key)
            found = InferenceCache()
            key = fold(key, 0)
        general = Inference(model, seeds, tolerance, key, found, cure=self._advice.for_modes)
        if self._uses_gpu:
            on_gpu = self._on_gpu(model)
            general = replace(general, model=on_gpu, host=model, n_chains=cuda.ANNEALED_CHAINS)
        return self._own_inference(general)

    def _own_inference(self, general: Inference) -> Inference:
        """With what this kind of model can do better."""
        return general

    def _chain_starts(self, batches: Batches) -> Batches:
        """The user's rows, as visible states of `_model`."""
        return batches

    def _posterior(self) -> Imputer:
        """How this model infers missing values."""
        return cast("Imputer", self._inference().posterior())

    @property
    def _advice(self) -> Advice:
        """The method of a model that was made from parameters is not known."""
        method = self._method_name if hasattr(self, "n_iter_") else ""
        return Advice(vars(self).keys(), method)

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
