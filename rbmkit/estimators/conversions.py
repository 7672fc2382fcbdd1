"""An RBM to and from other forms: plain arrays, scikit-learn's model, Ising and QUBO."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.neural_network import BernoulliRBM
from sklearn.utils.validation import check_is_fitted

from rbmkit.core.arguments import Auto
from rbmkit.core.params import Extras, Params, check_range
from rbmkit.data.declared import Categories
from rbmkit.data.table import Table
from rbmkit.estimators import ising
from rbmkit.estimators.base import numbers_from
from rbmkit.estimators.ising import Ising, Qubo
from rbmkit.estimators.restricted import RestrictedMachine, params_from
from rbmkit.units import Layer, drelu


def _hidden_extras(kind: str, n_units: int, given: Mapping[str, ArrayLike] | None) -> Extras:
    layer = Layer.uniform(kind, n_units)
    if kind != "drelu":
        if given:
            raise ValueError(
                f"hidden={kind!r} has no hidden_params. Pass hidden='drelu' for those."
            )
        return layer.initial_extras()
    if not isinstance(given, Mapping) or set(given) != set(drelu.PARAM_NAMES):
        raise ValueError(f"dReLU units need hidden_params: a dict of {list(drelu.PARAM_NAMES)}.")
    rows = [numbers_from(name, given[name]) for name in drelu.PARAM_NAMES]
    are_shaped = all(row.shape == (n_units,) for row in rows)
    extras: Extras = {kind: np.array(rows, np.float64)} if are_shaped else {}
    if not layer.accepts_extras(extras):
        raise ValueError(
            f"Each of hidden_params must hold {n_units} numbers within ±{drelu.MAX_PARAM:g}, and "
            "each gamma must be positive."
        )
    return extras


class Convertible(RestrictedMachine):
    """The part of `RBM` that converts it from and to other forms."""

    @classmethod
    def from_params(
        cls,
        components: ArrayLike,
        intercept_visible: ArrayLike,
        intercept_hidden: ArrayLike,
        *,
        data: Any = None,
        binarize: float | Auto = "auto",
        categories: Categories | None = None,
        hidden: str = "bernoulli",
        hidden_params: Mapping[str, ArrayLike] | None = None,
    ) -> Self:
        """A fitted model, from arrays shaped as the attributes. By default all units are 0 or 1.

        Parameters
        ----------
        components, intercept_visible, intercept_hidden : array-like
        data : array-like, optional
            Rows like those that it was trained on. They help annealing, and set the scale and the
            column names as they would in `fit`. A frame of categorical columns also sets
            ``categories``.
        binarize, hidden
            As in the constructor.
        categories : list or dict, optional
            For each column, its labels in the order of its units, or None for a bit. A string
            stands for its letters. The keys of a dict name the columns.
        hidden_params : dict, optional
            For dReLU units, the four arrays of ``hidden_params_``.
        """
        params = params_from(components, intercept_visible, intercept_hidden)
        check_range(params)
        rbm = cls(params.n_hidden, binarize=binarize, hidden=hidden)
        extras = _hidden_extras(rbm._argument("hidden"), params.n_hidden, hidden_params)
        rbm._take_params(replace(params, hidden_extras=extras), params.n_visible, data, categories)
        return rbm

    @classmethod
    def from_sklearn(cls, model: Any, *, data: Any = None) -> Self:
        """A fitted model with the parameters of a fitted ``BernoulliRBM``, ours or scikit-learn's.

        ``data`` is rows like those that it was trained on, which help annealing.
        """
        if not isinstance(model, BernoulliRBM):
            raise TypeError(f"model is a {type(model).__name__}. Pass a fitted BernoulliRBM.")
        check_is_fitted(model)
        rbm = cls.from_params(model.components_, model.intercept_visible_, model.intercept_hidden_)
        if hasattr(model, "feature_names_in_"):
            rbm.feature_names_in_ = model.feature_names_in_
        if data is not None:
            schema = replace(rbm._schema(), frame=Table(data, rbm._kernels(), "data").frame)
            rbm._seed_chains(schema, rbm._encode(data, "data"))
        return rbm

    @classmethod
    def from_ising(
        cls,
        h: Mapping[Any, float] | Sequence[float],
        J: Mapping[tuple[Any, Any], float],
        offset: float = 0.0,
        *,
        visible: Sequence[Hashable] | None = None,
        data: Any = None,
    ) -> Self:
        """A fitted model with p ∝ exp(−energy), from the fields and couplings of an `Ising` model.

        ``visible`` names the visible spins, in the order of the columns. By default they are the
        first spin's layer. ``offset`` cannot change the distribution, and is ignored. The model
        reads 0 and 1, unless ``data``, which is as in `from_params`, holds −1 and +1.

        `log_partition` is that of the model over bits. The log Z of the Ising model is
        ``rbm.log_partition().value + rbm.to_ising().offset - offset``.

        Examples
        --------
        Two spins with the energy −s·t have Z = 4 cosh 1.

        >>> import numpy as np
        >>> from rbmkit import RBM
        >>> rbm = RBM.from_ising({}, {("s", "t"): -1.0})
        >>> log_z = rbm.log_partition().value + rbm.to_ising().offset
        >>> bool(np.isclose(log_z, np.log(4 * np.cosh(1))))
        True
        """
        params = ising.from_ising(h, J, visible)
        return cls.from_params(params.weights.T, *params.arrays[1:], data=data)

    def to_ising(self) -> Ising:
        """The energy over spins, as in ``dimod.BQM.from_ising(*rbm.to_ising())``."""
        return ising.to_ising(self._binary_params())

    def to_qubo(self) -> Qubo:
        """The energy over bits, as in ``dimod.BQM.from_qubo(*rbm.to_qubo())``."""
        return ising.to_qubo(self._binary_params())

    def _binary_params(self) -> Params:
        return ising.binary_params(self._model())
