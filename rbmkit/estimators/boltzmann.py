"""The Boltzmann machine with direct couplings between its columns."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.utils.metaestimators import available_if

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.threads import Seed
from rbmkit.core.arguments import (
    AUTO,
    METHOD_ALIASES,
    NONE,
    NOT_NEGATIVE,
    RULES,
    Auto,
    integer,
    one_of,
)
from rbmkit.core.params import Floats, Params, check_range
from rbmkit.data.dataset import Dataset
from rbmkit.data.declared import Categories
from rbmkit.data.decoding import Shifts
from rbmkit.data.schema import Schema, Visible
from rbmkit.estimators import imputation, ising
from rbmkit.estimators.base import numbers_from
from rbmkit.estimators.containers import InOutputContainer
from rbmkit.estimators.graphs import GRAPH, column_graph
from rbmkit.estimators.ising import Fields, Ising, Qubo
from rbmkit.estimators.networks import Network
from rbmkit.estimators.within_bins import WithinBins
from rbmkit.io.archive import array_of, require
from rbmkit.io.files import FilePath
from rbmkit.models.boltzmann.coupled import CoupledUnits, pairwise_params
from rbmkit.models.boltzmann.free import Graph
from rbmkit.models.boltzmann.general import density_of, general_params, parts_of
from rbmkit.models.boltzmann.gpu import model as gpu
from rbmkit.models.boltzmann.hidden import MAX_UNITS
from rbmkit.models.boltzmann.memory import Footprint
from rbmkit.models.boltzmann.model import between_columns
from rbmkit.models.boltzmann.recipe import BoltzmannRecipe
from rbmkit.models.boltzmann.sparse import MAX_DENSE_UNITS, MAX_DENSITY, dense, in_best_storage
from rbmkit.persistence import model_files
from rbmkit.persistence.snapshots import matrix_from, stored_matrix
from rbmkit.training.job import Job
from rbmkit.training.settings import given_or
from rbmkit.training.state import FittedState
from rbmkit.units import Layer

# Couplings that were computed by the user may differ from their transpose by so much.
MAX_ASYMMETRY = 1e-5


def _params_from(couplings: Any, intercept: Any, components: Any, intercept_hidden: Any) -> Params:
    J = csr_array(couplings) if issparse(couplings) else numbers_from("couplings", couplings)
    b = numbers_from("intercept", intercept)
    if b.ndim != 1 or not b.size or J.shape != (len(b), len(b)):
        raise ValueError(
            f"couplings has shape {J.shape} and intercept {b.shape}. They must be (n_units, "
            "n_units) and (n_units,), where a categorical column has a unit for each category."
        )
    if components is None and intercept_hidden is None:
        check_range(params := pairwise_params(J, b))
        return params
    W = numbers_from("components", components)
    c = numbers_from("intercept_hidden", intercept_hidden)
    if c.ndim != 1 or W.shape != (len(c), len(b)):
        raise ValueError(
            f"components has shape {W.shape} and intercept_hidden {c.shape}. They must be "
            f"(n_hidden, {len(b)}) and (n_hidden,)."
        )
    check_range(params := general_params(dense(J), b, W.T, c))
    return params


def _has_hidden(machine: "BoltzmannMachine") -> bool:
    is_fitted = machine.__sklearn_is_fitted__()
    if hasattr(machine, "components_") if is_fitted else machine.n_components != 0:
        return True
    raise AttributeError("This BoltzmannMachine has no hidden units. Set n_components.")


def _check_couplings(J: Any, layer: Layer) -> None:
    if (J != J.T).sum() and (abs(J - J.T) - MAX_ASYMMETRY * abs(J)).max() > MAX_ASYMMETRY:
        raise ValueError(
            "The couplings are not symmetric. Give both J[i, j] and J[j, i] the whole coupling of "
            "i and j; from one triangle, that is J + J.T."
        )
    if (J.diagonal() if layer.is_binary else J[~between_columns(layer)]).any():
        raise ValueError(
            "The couplings are not zero on the diagonal, or within a categorical column. Add half "
            "of the diagonal to the intercept, and then set those entries to 0."
        )


class _HiddenFeatures(  # type: ignore[call-arg]
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    InOutputContainer,
    Network,
    auto_wrap_output_keys=None,
):
    """A transformer if it has hidden units. scikit-learn's wrapper would make it one always."""

    @available_if(_has_hidden)  # type: ignore[untyped-decorator]
    def transform(self, X: Any) -> Any:
        """The hidden units' means given each row's values, in float32 unless X has float64."""
        dataset = self._encode(X, unknown_as_missing=True)
        if dataset.has_missing:
            features = imputation.conditional_means(self._posterior(), dataset, "hidden")
        else:
            features = dataset.map_rows(self._model().features, dataset.dtype)
        return InOutputContainer.transform(self, X, features[:, dataset.layer.n_units :].copy())

    @available_if(lambda self: self.n_components != 0)  # type: ignore[untyped-decorator]
    def fit_transform(self, X: Any, y: object = None, **arguments: Any) -> Any:
        return self.fit(X, y, **arguments).transform(X)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)


class BoltzmannMachine(_HiddenFeatures):
    """A Boltzmann machine whose columns are coupled directly, with or without hidden units.

    Without them it is the Ising model for bits, and Potts's for labels. With v the visible units,
    log p(v) = ``intercept_``·v + v·``couplings_``·v / 2 − log Z. Each hidden unit adds the softplus
    of ``intercept_hidden_`` + ``components_``·v, as in an `RBM`.

    Parameters
    ----------
    method : {"auto", "pseudolikelihood", "sml", "pcd", "cd", "nce", "mean_field"}
        ``"auto"`` is the pseudolikelihood, or SML if there are hidden units, which take SML, CD and
        NCE. The pseudolikelihood is maximised by L-BFGS until it converges, and is the best for
        finding couplings. SML gives samples the data's covariances. Mean field inverts the
        covariance matrix: it is quick and finds contacts, but its likelihood is poor. That one
        step cannot be cut short by ``max_time``.
    n_components : int or "auto", default=0
        Bernoulli hidden units. ``"auto"`` takes more for more rows and columns.
    graph : list of pairs or networkx.Graph, optional
        The only pairs of columns to couple, by their names or numbers.
    l1 : float or "ebic", default=0
        Adds ``l1`` times the sum of absolute couplings, each pair once, to the mean loss, which
        makes many of them exactly zero. ``"ebic"`` chooses the strength by the extended BIC, and
        then fits the pairs of columns that are left without the penalty. The pseudolikelihood
        chooses the graph, and any other method is fitted on that graph.
    weight_decay : float or "auto", default="auto"
        Adds ``weight_decay / 2`` times the sum of squared couplings, each pair once, to the mean
        loss. Mean field ignores it. With hidden units it acts on their weights instead, and the
        couplings get a penalty that follows from the rows.
    n_iter : int or "auto", default="auto"
        Passes over the data; for the pseudolikelihood, the most iterations in all. The fits
        that choose the penalties or the graph for another method are not counted.
    batch_size, learning_rate, gibbs_steps, n_chains
        As in `RBM`, for SML, CD and NCE.
    visible : str, list or dict, default="auto"
        As in `RBM`, but with no Gaussian columns. An ordinal one is coupled through one score for
        each level. With hidden units it has a few smooth functions of the level.
    device : {"cpu", "cuda"}, default="cpu"
        Where the pseudolikelihood, annealing and sampling run. A GPU takes no hidden units.
    max_time, binarize, score_tol, checkpoint, warm_start, n_threads, random_state, verbose
        As in `RBM`.

    Attributes
    ----------
    couplings_ : ndarray of shape (n_units, n_units)
        Symmetric, and zero within a column. A categorical column has a unit for each category, and
        a bit has one, which is 0 or 1. `to_ising` gives the couplings of spins. For a sparse
        graph of over 8,192 bits, it is a SciPy sparse array.
    intercept_ : ndarray of shape (n_units,)
    components_ : ndarray of shape (n_components, n_units)
    intercept_hidden_ : ndarray of shape (n_components,)
        Only with hidden units.
    l1_, weight_decay_ : float
        The strengths in use.
    history_ : dict of ndarray
        As in `RBM`. For the pseudolikelihood it has every iteration, and includes the penalties.
    n_iter_, n_updates_ : int
    batch_size_, learning_rate_, gibbs_steps_, n_chains_
        As in `RBM`, for SML, CD and NCE.
    visible_, categories_, bin_edges_, n_features_in_, feature_names_in_
        As in `RBM`.

    Examples
    --------
    Samples of a chain of four spins give its three edges back.

    >>> from rbmkit import BoltzmannMachine
    >>> chain = BoltzmannMachine.from_ising({}, {(0, 1): -0.5, (1, 2): 0.5, (2, 3): -0.5})
    >>> X = chain.sample(2000, random_state=0)
    >>> list(BoltzmannMachine(l1="ebic").fit(X).to_ising().J)
    [(0, 1), (1, 2), (2, 3)]
    """

    __module__ = "rbmkit"
    _SAVED_AS = "BoltzmannMachine"
    _SAVED_ATTRIBUTES = (
        "l1_",
        "weight_decay_",
        "n_iter_",
        "n_updates_",
        *("batch_size_", "learning_rate_", "gibbs_steps_", "n_chains_"),
    )
    _RULES: ClassVar = RULES | {
        "method": one_of(
            "auto", "pseudolikelihood", "sml", *METHOD_ALIASES, "cd", "nce", "mean_field"
        ),
        "n_components": integer(0) | AUTO,
        "l1": NOT_NEGATIVE | one_of("ebic"),
        "graph": GRAPH | NONE,
        "device": one_of("cpu", "cuda"),
    }
    _GPU_ARGUMENTS = gpu.ARGUMENTS

    def __init__(
        self,
        method: str = "auto",
        *,
        n_components: int | Auto = 0,
        graph: Any = None,
        l1: float | str = 0.0,
        weight_decay: float | Auto = "auto",
        n_iter: int | Auto = "auto",
        max_time: float | None = None,
        batch_size: int | Auto = "auto",
        learning_rate: float | Auto = "auto",
        gibbs_steps: int | Auto = "auto",
        n_chains: int | Auto = "auto",
        visible: Visible = "auto",
        binarize: float | Auto = "auto",
        score_tol: float = 0.08,
        warm_start: bool = False,
        n_threads: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
        checkpoint: FilePath | None = None,
        device: str = "cpu",
    ) -> None:
        self.method = method
        self.n_components = n_components
        self.graph = graph
        self.l1 = l1
        self.weight_decay = weight_decay
        self.n_iter = n_iter
        self.max_time = max_time
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.gibbs_steps = gibbs_steps
        self.n_chains = n_chains
        self.visible = visible
        self.binarize = binarize
        self.score_tol = score_tol
        self.warm_start = warm_start
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose
        self.checkpoint = checkpoint
        self.device = device

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Train on the rows of X, as `RBM.fit` does. Ctrl-C keeps the model trained so far."""
        self._train(self._prepare(X, sample_weight)).report()
        return self

    @classmethod
    def from_params(
        cls,
        couplings: ArrayLike,
        intercept: ArrayLike,
        components: ArrayLike | None = None,
        intercept_hidden: ArrayLike | None = None,
        *,
        data: Any = None,
        binarize: float | Auto = "auto",
        categories: Categories | None = None,
    ) -> Self:
        """A fitted model, from arrays shaped as the attributes. The rest is as for an `RBM`.

        ``couplings`` may be a SciPy sparse matrix.
        """
        params = _params_from(couplings, intercept, components, intercept_hidden)
        model = cls(n_components=params.n_hidden - params.n_visible, binarize=binarize)
        model._take_params(params, params.n_visible, data, categories)
        model._model()
        return model

    @classmethod
    def from_ising(
        cls, h: Fields, J: Mapping[tuple[Any, Any], float], offset: float = 0.0, *, data: Any = None
    ) -> Self:
        """A fitted model with p ∝ exp(−energy), from an `Ising` model on any graph.

        The columns are the spins: sorted if they are integers, and else in the order in which
        ``h`` and ``J`` name them. Spins that are strings name their columns, and a frame of
        ``data`` with a column for each spin sets their order. ``offset`` and ``data`` are
        otherwise as in `RBM.from_ising`.
        """
        return cls._from_spins(*ising.pairwise_from_ising(h, J), data)

    @classmethod
    def from_qubo(
        cls, Q: Mapping[tuple[Any, Any], float], offset: float = 0.0, *, data: Any = None
    ) -> Self:
        """Like `from_ising`, from a `Qubo`."""
        return cls._from_spins(*ising.pairwise_from_qubo(Q), data)

    @classmethod
    def _from_spins(cls, spins: list[Any], couplings: Any, intercept: Floats, data: Any) -> Self:
        are_named = all(isinstance(spin, str) for spin in spins)
        if data is None and are_named:
            return cls.from_params(couplings, intercept, categories=dict.fromkeys(spins))
        columns = list(getattr(data, "columns", spins))
        if len(columns) == len(spins) and set(columns) == set(spins):
            places = {spin: place for place, spin in enumerate(spins)}
            order = [places[column] for column in columns]
            couplings = couplings[order][:, order]
            intercept = intercept[order]
        elif are_named:
            raise ValueError(
                f"data has the columns {columns!r:.80}, and the spins are {spins!r:.80}. Give it "
                "one column for each spin."
            )
        return cls.from_params(couplings, intercept, data=data)

    def to_ising(self) -> Ising:
        """The energy over spins, with any hidden ones last. J has only the coupled pairs."""
        return ising.pairwise_ising(ising.binary_params(self._model().joint()))

    def to_qubo(self) -> Qubo:
        """The energy over bits, with any hidden ones last. Q has only the coupled pairs."""
        return ising.pairwise_qubo(ising.binary_params(self._model().joint()))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        if not hasattr(self, "transform"):
            tags.transformer_tags = None
        return tags

    @property
    def _method_name(self) -> str:
        if super()._method_name != "auto":
            return super()._method_name
        return "pseudolikelihood" if self.n_components == 0 else "sml"

    @property
    def couplings_(self) -> Any:
        """Sparse couplings become dense once they are read, so that they can be edited in place."""
        if "couplings_" not in (own := self.__dict__):
            raise AttributeError("This BoltzmannMachine has no couplings_ yet. Call fit.")
        if issparse(J := own["couplings_"]) and J.shape[0] <= MAX_DENSE_UNITS:
            own["couplings_"] = dense(J)
        return own["couplings_"]

    @couplings_.setter
    def couplings_(self, couplings: Any) -> None:
        self.__dict__["couplings_"] = couplings

    def _graph(self, schema: Schema) -> Graph:
        """It is sparse if the pseudolikelihood of bits can be fitted on it with no dense array."""
        if (given := self._argument("graph")) is None:
            return ~np.eye(schema.n_columns, dtype=bool)
        graph = column_graph(given, schema)
        is_plain = self._method_name == "pseudolikelihood" and self.l1 != "ebic"
        is_sparse = graph.nnz <= MAX_DENSITY * schema.n_columns**2 and not self._uses_gpu
        return graph if is_plain and is_sparse and schema.layer.is_binary else graph.toarray()

    def _require_memory(self, n_units: int) -> None:
        """That depends on the graph, and so waits for `_recipe`."""

    def _recipe(self, job: Job, continues: bool) -> BoltzmannRecipe:
        schema = job.data.schema
        n_hidden = self._chosen("n_components")
        if self._uses_gpu:
            gpu.check_layer(schema.layer, has_graph=self.graph is not None)
        graph = None if self.graph is None else self._graph(schema)
        selects_l1 = self.l1 == "ebic"
        if not issparse(graph):
            Footprint(
                method=self._method_name,
                n_hidden=given_or(n_hidden, MAX_UNITS),
                graph=graph,
                selects_l1=selects_l1,
                continues=continues,
                has_checkpoint=bool(self.checkpoint),
                uses_gpu=self._uses_gpu,
            ).require(job)
        start = self._model().params if continues else None
        return BoltzmannRecipe(
            job,
            self._method_name,
            n_hidden,
            selects_l1=selects_l1,
            graph=graph,
            start=start,
            uses_gpu=self._uses_gpu,
        )

    def _set_model(self, params: Params, state: FittedState) -> None:
        J, b, W, c = parts_of(in_best_storage(params, state.schema.layer))
        self.couplings_ = J if issparse(J) else np.array(J, np.float32, order="C")
        self.intercept_ = np.array(b, np.float32)
        self.components_ = np.array(W.T, np.float32, order="C")
        self.intercept_hidden_ = np.array(c, np.float32)
        if not c.size:
            del self.components_, self.intercept_hidden_
        self._set_state(state)

    def _params(self) -> Params:
        hidden = (vars(self).get(name) for name in ("components_", "intercept_hidden_"))
        layer = self._schema().layer
        params = _params_from(vars(self)["couplings_"], self.intercept_, *hidden)
        if params.n_visible != (n_units := layer.n_units):
            raise ValueError(
                f"couplings_ now has {params.n_visible} units, but the model was fitted on "
                f"{n_units}. Make a new model of the arrays with BoltzmannMachine.from_params."
            )
        return in_best_storage(params, layer)

    def _model(self, kernels: Kernels | None = None) -> CoupledUnits:
        params, kernels, layer = self._model_parts(kernels)
        _check_couplings(parts_of(params)[0], layer)
        return density_of(params, kernels, layer)

    def _on_gpu(self, model: CoupledUnits) -> CoupledUnits:
        return gpu.on_gpu(model)

    def _shifts(self, dataset: Dataset) -> Shifts:
        """Only a machine with hidden units is smooth in the levels."""
        if not ((seeds := self._state.seeds) and hasattr(self, "components_")):
            return {}
        return WithinBins.of(self._schema(), dataset.layer.unpack(seeds.chains)).shifts(dataset)

    def _couplings(self) -> Floats:
        return self._model().effective_couplings(self._state.seeds)

    def _contents(self) -> dict[str, Any]:
        params = self._model().params
        J, b, W, c = (x.copy() for x in parts_of(params))
        own = {"couplings": stored_matrix(J), "bias": b, "history": vars(self).get("history_")}
        hidden = {"weights": W, "hidden_bias": c} if c.size else {}
        return own | hidden | model_files.state_tree(params, self._state)

    def _restore(self, tree: Mapping[str, Any]) -> None:
        b = array_of(tree["bias"], np.float32, None)
        J = matrix_from(tree["couplings"], len(b))
        J = J if issparse(J) else array_of(J, np.float32, len(b), len(b))
        params = pairwise_params(J, b)
        if "weights" in tree:
            c = array_of(tree["hidden_bias"], np.float32, None)
            params = general_params(J, b, array_of(tree["weights"], np.float32, len(b), len(c)), c)
        layer = (schema := model_files.schema_from(tree, len(b))).layer
        require(layer.n_units == len(b) and not layer.has_continuous, "parameters")
        require(params.is_in_range(), "parameters")
        params = in_best_storage(params, layer)
        _check_couplings(parts_of(params)[0], layer)
        self._set_model(params, model_files.state_from(tree, schema, params, layer, layer))
        if tree["history"] is not None:
            self.history_ = model_files.history_from(tree["history"])

    def _to_plain(self, state: dict[str, Any]) -> None:
        if self.__sklearn_is_fitted__() and issparse(J := self._params().weights):
            state["couplings_"] = stored_matrix(J)
        super()._to_plain(state)

    def _from_plain(self, version: int) -> None:
        if "couplings_" in (own := self.__dict__):
            own["couplings_"] = matrix_from(own["couplings_"], len(self.intercept_))
        super()._from_plain(version)
