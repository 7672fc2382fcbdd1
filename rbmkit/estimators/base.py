"""The state of a fitted machine, and the views of it that an estimator's methods work on."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Integral
from operator import is_
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import NativeModel, native_model
from rbmkit.backends.padded import PaddedParams
from rbmkit.backends.threads import Seed, kernels_for, key_from
from rbmkit.core.arguments import RULES, SEED
from rbmkit.core.keys import fold
from rbmkit.core.params import Floats, Params
from rbmkit.data.batches import Batches
from rbmkit.data.dataset import Reader
from rbmkit.data.schema import Schema
from rbmkit.estimators import fitting, intake
from rbmkit.inference.cache import Inference
from rbmkit.inference.log_z.ais import LOOSE_TOLERANCE
from rbmkit.inference.sampling import find_chain_seeds
from rbmkit.persistence import format1 as stored
from rbmkit.persistence.saving import Saves, numbers_of, restore_numbers
from rbmkit.persistence.state import PARAM_NAMES, FittedState, check_range, params_from
from rbmkit.training import devices
from rbmkit.units import Layer


class BaseMachine(Saves, BaseEstimator):  # type: ignore[misc]
    """It shows its parameters as attributes, and follows the user's edits of them."""

    # The fitted attributes that are saved as they are.
    _NUMBERS: tuple[str, ...]
    _padded: PaddedParams
    _state: FittedState

    @contextmanager
    def _unchanged_on_error(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _checked(self, *names: str) -> dict[str, Any]:
        for name in names:
            RULES[name].check(name, getattr(self, name))
        return {name: getattr(self, name) for name in names}

    def _keep(self, params: PaddedParams, memory: FittedState) -> None:
        self.components_, self.intercept_visible_, self.intercept_hidden_ = params.attributes
        self._padded, self._state = params, memory
        self.n_features_in_ = memory.schema.n_columns

    @property
    def visible_(self) -> list[str]:
        return list(self._schema().units.kinds)

    @property
    def categories_(self) -> list[list[Any] | None]:
        columns = map(self._schema().column, range(self.n_features_in_))
        return [list(column.labels) or None for column in columns]

    @property
    def centers_(self) -> Floats:
        columns = map(self._schema().column, range(self.n_features_in_))
        return np.array([c.center if c.kind == "gaussian" else np.nan for c in columns])

    @property
    def scales_(self) -> Floats:
        units = self._model().visible
        scales: Floats = np.where(units.is_continuous, np.exp(units.log_widths), np.nan)
        return scales.take(self._schema().units.starts)

    def _units_for(self, schema: Schema) -> Layer:
        return schema.units

    def _schema(self) -> Schema:
        self._require_fit()
        return self._state.schema

    def _attributes(self) -> tuple[Any, Any, Any]:
        return self.components_, self.intercept_visible_, self.intercept_hidden_

    def _shows_padded(self) -> bool:
        return all(map(is_, self._attributes(), self._padded.attributes))

    def _params(self) -> Params:
        """The public attributes as they are now, since users may edit or replace them."""
        if self._shows_padded():
            return self._padded
        params = params_from(*self._attributes())
        if params.n_visible != self._padded.n_visible:
            raise ValueError(
                f"components_ now has {params.n_visible} columns, but the model was fitted on "
                f"{self._padded.n_visible}. Make a new model of the arrays with RBM.from_params."
            )
        return replace(params, visible_extras=self._padded.visible_extras)

    def _kernels(self) -> Kernels:
        return kernels_for(**self._checked("n_threads"))

    def _require_fit(self) -> None:
        # scikit-learn's check takes longer than transforming a row.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def _model(self, kernels: Kernels | None = None) -> NativeModel:
        self._require_fit()
        params = self._params()
        check_range(params)
        return native_model(
            PaddedParams.of(params),
            kernels or self._kernels(),
            self._units_for(self._state.schema),
        )

    def _read(self, X: Any, name: str = "X", *, unknown_as_missing: bool = False) -> Reader:
        schema = self._schema()
        return schema.read(
            intake.open_beside(self, schema, X, self._kernels(), name),
            unknown_as_missing=unknown_as_missing,
        )

    def _tolerance(self) -> float:
        return LOOSE_TOLERANCE

    def _device(self) -> str:
        return "cpu"

    def _inference(self, random_state: Seed = None, data: Any = None) -> Inference:
        SEED.check("random_state", random_state)
        model, memory = self._model(), self._state
        tolerance, own_seed = self._tolerance(), self._checked("random_state")["random_state"]
        if random_state is None and isinstance(own_seed, Integral):
            random_state = int(own_seed)
        key = fold(memory.key if random_state is None else key_from(random_state), fitting.SCORING)
        place = partial(devices.for_chains, self._device(), model)
        if data is None:
            cache = memory.cache(model.params, tolerance, key)
            return Inference(model, memory.seeds, tolerance, key, cache, place)
        reader = self._read(data, "data")
        rows = Batches(reader, None, reader.counts(None).base_rates)
        return Inference(
            model, find_chain_seeds(model, rows, np.inf, key), tolerance, fold(key, 0), place=place
        )

    def _contents(self) -> dict[str, Any]:
        check_range(params := self._params())
        numbers = numbers_of(self, self._NUMBERS)
        return stored.machine_tree(params, self._state) | {"attributes": numbers}

    def _restore(self, tree: Mapping[str, Any]) -> None:
        self._keep(*stored.machine_from(tree, self._units_for))
        restore_numbers(self, tree["attributes"], self._NUMBERS)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if self.__sklearn_is_fitted__() and self._shows_padded():
            for name in PARAM_NAMES:
                del state[f"{name}_"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.__sklearn_is_fitted__() and not hasattr(self, "components_"):
            self._keep(self._padded, self._state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags
