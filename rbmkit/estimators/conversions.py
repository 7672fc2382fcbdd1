"""An RBM to and from other forms: plain arrays, scikit-learn's model, Ising and QUBO."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.neural_network import BernoulliRBM
from sklearn.utils.validation import check_is_fitted

from rbmkit.backends.padded import PaddedParams
from rbmkit.core.arguments import Auto
from rbmkit.core.params import Params, check_range
from rbmkit.data.batches import Batches
from rbmkit.data.dataset import Dataset
from rbmkit.data.encoding import Encoding
from rbmkit.data.schema import Schema
from rbmkit.data.table import Table
from rbmkit.estimators import ising
from rbmkit.estimators.base import BaseMachine, params_from
from rbmkit.estimators.ising import Ising, Qubo
from rbmkit.inference.sampling import find_chain_seeds
from rbmkit.training.state import FittedState


class Convertible(BaseMachine):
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
    ) -> Self:
        """A fitted model over 0/1 units, from arrays shaped as the attributes.

        ``data`` is rows like those that it was trained on. They help annealing, and set the scale
        and the column names as they would in `fit`. ``binarize`` is as in the constructor.
        """
        params = params_from(components, intercept_visible, intercept_hidden)
        check_range(params)
        rbm = cls(params.n_hidden, binarize=binarize)
        schema = Schema(params.n_visible, Encoding.for_setting(rbm._argument("binarize")))
        rbm._set_model(PaddedParams.copy_of(params), FittedState(schema, key=0))
        if data is not None:
            table = Table(data, rbm._kernels(), "data")
            table.require_width(params.n_visible, "visible units")
            table.check_names(rbm, reset=True)
            schema = Schema.learn([table], "bernoulli", binarize)
            rbm._seed_chains(schema, schema.encode(table, check_scale=False))
        return rbm

    def _seed_chains(self, schema: Schema, dataset: Dataset) -> None:
        seeds = find_chain_seeds(self._model(), batches := Batches.of(dataset), np.inf, 0)
        self._state = FittedState(schema, 0, seeds, batches.counts)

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
        if not (model := self._model()).visible.is_binary:
            raise ValueError(
                "Only a model of Bernoulli columns has an Ising or QUBO form. Encode the table as "
                "bits, and fit that."
            )
        return model.params
