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
from rbmkit.backends.layout import PaddedParams
from rbmkit.backends.mixed import native_model
from rbmkit.backends.native import NativeModel
from rbmkit.data import Data
from rbmkit.estimators import devices, fitting, intake, stored
from rbmkit.estimators.memory import PARAM_NAMES, Memory, check_range, params_from
from rbmkit.estimators.reader import Reader
from rbmkit.estimators.resources import Seed, kernels_for, key_from
from rbmkit.estimators.rules import RULES, SEED
from rbmkit.estimators.saving import Saves, numbers_of, restore_numbers
from rbmkit.estimators.schema import Schema
from rbmkit.keys import fold
from rbmkit.params import Floats, Params
from rbmkit.partition.ais import LOOSE_TOLERANCE
from rbmkit.partition.survey import Survey
from rbmkit.sampling import find_landmarks
from rbmkit.units import Units


class FittedMachine(Saves, BaseEstimator):  # type: ignore[misc]
    """It shows its parameters as attributes, and follows the user's edits of them."""

    # The fitted attributes that are saved as they are.
    _NUMBERS: tuple[str, ...]
    _padded: PaddedParams
    _memory: Memory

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

    def _keep(self, params: PaddedParams, memory: Memory) -> None:
        self.components_, self.intercept_visible_, self.intercept_hidden_ = params.attributes
        self._padded, self._memory = params, memory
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
        units = self._model().units
        scales: Floats = np.where(units.is_real, np.exp(units.log_widths), np.nan)
        return scales.take(self._schema().units.starts)

    def _units_for(self, schema: Schema) -> Units:
        return schema.units

    def _schema(self) -> Schema:
        self._require_fit()
        return self._memory.schema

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
        return replace(params, log_scales=self._padded.log_scales)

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
            self._units_for(self._memory.schema),
        )

    def _read(self, X: Any, name: str = "X", *, forgives: bool = False) -> Reader:
        schema = self._schema()
        return schema.read(
            intake.open_beside(self, schema, X, self._kernels(), name), forgives=forgives
        )

    def _tolerance(self) -> float:
        return LOOSE_TOLERANCE

    def _device(self) -> str:
        return "cpu"

    def _survey(self, random_state: Seed = None, data: Any = None) -> Survey:
        SEED.check("random_state", random_state)
        model, memory = self._model(), self._memory
        tolerance, own_seed = self._tolerance(), self._checked("random_state")["random_state"]
        if random_state is None and isinstance(own_seed, Integral):
            random_state = int(own_seed)
        key = fold(memory.key if random_state is None else key_from(random_state), fitting.SCORING)
        place = partial(devices.for_chains, self._device(), model)
        if data is None:
            findings = memory.findings(model.params, tolerance, key)
            return Survey(model, memory.landmarks, tolerance, key, findings, place)
        reader = self._read(data, "data")
        rows = Data(reader, None, reader.counts(None).base_rates)
        return Survey(
            model, find_landmarks(model, rows, np.inf, key), tolerance, fold(key, 0), place=place
        )

    def _contents(self) -> dict[str, Any]:
        check_range(params := self._params())
        numbers = numbers_of(self, self._NUMBERS)
        return stored.machine_tree(params, self._memory) | {"attributes": numbers}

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
            self._keep(self._padded, self._memory)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_memory")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags
