"""The RBM estimator."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from operator import is_
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from rbmkit import bits
from rbmkit.backends._kernels import Kernels
from rbmkit.backends.layout import PaddedParams
from rbmkit.backends.native import NativeModel
from rbmkit.data import Data
from rbmkit.estimators import fitting, scoring
from rbmkit.estimators.encoding import Encoding
from rbmkit.estimators.memory import PARAM_NAMES, Memory, check_range, digest, params_from
from rbmkit.estimators.messages import warn
from rbmkit.estimators.noise import RbmNoise
from rbmkit.estimators.reader import Reader, check_weights
from rbmkit.estimators.resources import Seed, kernels_for, key_from
from rbmkit.estimators.rules import RULES, SEED, check_effort, integer
from rbmkit.estimators.table import Table
from rbmkit.keys import fold
from rbmkit.mixing import Mixing
from rbmkit.objectives import Objective
from rbmkit.params import Floats, Params
from rbmkit.partition.record import LogZ
from rbmkit.partition.survey import METHODS, Survey
from rbmkit.sampling import find_landmarks

Auto = Literal["auto"]


class RBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A restricted Boltzmann machine with binary units, scored by its log-likelihood.

    Parameters
    ----------
    n_components : int, default=256
        The number of hidden units.
    method : {"sml", "pcd", "cd", "pseudolikelihood", "nce", "ratio_matching", "mpf"} or object
        Stochastic maximum likelihood (the default; ``"pcd"`` is its other name), contrastive
        divergence, maximum pseudolikelihood, noise-contrastive estimation, ratio matching, minimum
        probability flow, or an `rbmkit.objectives.Objective` of your own. A method ignores the
        options of the others, so that a grid search can vary it.
    n_iter : int or "auto", default="auto"
        Passes over the data; 0 gives the initial model. ``"auto"`` fills ``max_time`` if that is
        set, and else depends on the size of the data.
    max_time : float, optional
        The most seconds to train for. Results then depend on the machine's speed.
    batch_size : int or "auto", default="auto"
        The most rows per update. Batches are evened out, so that none is short.
    learning_rate : float or "auto", default="auto"
    optimizer : {"adam", "sgd"}, default="adam"
        ``"adam"`` centres the gradient, lets the rate fall to zero and averages the weights.
        ``"sgd"`` is the textbook rule, with none of these.
    weight_decay : float or "auto", default="auto"
        Adds ``weight_decay / 2`` times the sum of squared weights to the mean loss.
    early_stopping : bool or "auto", default="auto"
        Whether `fit` follows the likelihood, stops when it keeps falling, and keeps the best model.
        Without ``X_val``, True holds out a tenth of the rows, and at most 1,000. ``"auto"`` does so
        when ``n_iter`` is ``"auto"`` too, and else watches training rows for a collapse.
    gibbs_steps : int or "auto", default="auto"
        Sweeps per update: the k of CD-k, and likewise for SML and for NCE's adaptive noise.
    n_chains : int or "auto", default="auto"
        The persistent chains of SML.
    n_temperatures : int, default=1
        More than 1 turns on parallel tempering, for SML and for `sample`.
    blocks : list of lists of int, optional
        Sets of up to 16 columns for the pseudolikelihood, such as `image_windows` makes. By
        default, each column by itself.
    noise : {"adaptive", "independent"} or object, default="adaptive"
        NCE's noise: a recent copy of the model, independent units at the data's rates, a fitted
        RBM, or anything with ``sample(n_samples)`` and ``score_samples(X)`` over rows of 0 and 1.
    noise_ratio : float, default=1.0
        NCE's noise samples per data row.
    binarize : float or "auto", default="auto"
        A number is a cut: values above it are on. With ``"auto"``, values in [0, 1] are
        probabilities, and any other range is mapped linearly onto [0, 1]. The first fit freezes
        the mapping. Scores under different cuts cannot be compared.
    score_tol : float, default=0.08
        The standard error of log Z that `score` aims for, in nats.
    warm_start : bool, default=False
        Whether `fit` goes on from the fitted model.
    n_threads : int, optional
        By default all usable cores. Results do not depend on it.
    random_state : int, RandomState or Generator, optional
        Seeds training and scoring.
    verbose : bool or int, default=0
        Whether `fit` shows a progress bar.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    intercept_visible_ : ndarray of shape (n_features,)
    intercept_hidden_ : ndarray of shape (n_components,)
    history_ : dict of ndarray
        Up to 20 entries per fit: ``epoch``, ``updates`` and ``seconds``; for a few training rows,
        ``pseudo_log_likelihood`` and the ``independent_log_likelihood`` that it should beat; and
        rough figures for ``log_likelihood`` and ``validation_log_likelihood``, with their
        ``log_z_stderr``. These three are NaN where they were not followed.
    n_iter_ : int
        The passes begun so far.
    n_updates_ : int
        The updates behind the model that was kept. After early stopping, fewer than were made.
    inverse_temperatures_, swap_rates_ : ndarray
        The ladder of tempered SML, and how often each pair of neighbours swaps. Without tempering
        they are [1] and empty.
    batch_size_, learning_rate_, weight_decay_, gibbs_steps_, n_chains_ : int or float
        The settings in use, with ``"auto"`` resolved.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X had column names that are all strings.

    Examples
    --------
    >>> from rbmkit import RBM
    >>> from rbmkit.datasets import load_binarized_digits
    >>> digits = load_binarized_digits()
    >>> rbm = RBM(16, random_state=0).fit(digits.train)
    >>> -20 < rbm.score(digits.test) < -17
    True
    >>> rbm.log_partition().method
    'exact'
    >>> rbm.transform(digits.test).shape
    (299, 16)
    """

    _padded: PaddedParams
    _memory: Memory

    def __init__(
        self,
        n_components: int = 256,
        *,
        method: str | Objective = "sml",
        n_iter: int | Auto = "auto",
        max_time: float | None = None,
        batch_size: int | Auto = "auto",
        learning_rate: float | Auto = "auto",
        optimizer: str = "adam",
        weight_decay: float | Auto = "auto",
        early_stopping: bool | Auto = "auto",
        gibbs_steps: int | Auto = "auto",
        n_chains: int | Auto = "auto",
        n_temperatures: int = 1,
        blocks: Collection[Collection[int]] | None = None,
        noise: Any = "adaptive",
        noise_ratio: float = 1.0,
        binarize: float | Auto = "auto",
        score_tol: float = 0.08,
        warm_start: bool = False,
        n_threads: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.n_iter = n_iter
        self.max_time = max_time
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.optimizer = optimizer
        self.weight_decay = weight_decay
        self.early_stopping = early_stopping
        self.gibbs_steps = gibbs_steps
        self.n_chains = n_chains
        self.n_temperatures = n_temperatures
        self.blocks = blocks
        self.noise = noise
        self.noise_ratio = noise_ratio
        self.binarize = binarize
        self.score_tol = score_tol
        self.warm_start = warm_start
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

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
        RULES["binarize"].check("binarize", binarize)
        encoding = Encoding() if isinstance(binarize, str) else Encoding.of_cut(float(binarize))
        rbm._keep(PaddedParams.copy_of(params), Memory(encoding, key=0))
        rbm.n_features_in_ = params.n_visible
        if data is not None:
            table = Table(data, rbm._kernels(), "data")
            table.require_width(params.n_visible, "visible")
            validate_data(rbm, data, skip_check_array=True)
            encoding = Encoding.learn(table.extent, binarize)
            reader = Reader(table, encoding)
            counts = reader.counts(None)
            landmarks = find_landmarks(
                rbm._model(), Data(reader, None, counts.base_rates), np.inf, 0
            )
            rbm._memory = Memory(encoding, 0, landmarks, counts)
        return rbm

    def fit(
        self, X: Any, y: object = None, sample_weight: ArrayLike | None = None, *, X_val: Any = None
    ) -> Self:
        """Train on the rows of X: an array, a sparse matrix or a data frame.

        ``sample_weight`` sets how often each row is drawn; whole numbers count as repeats of it.
        ``X_val`` is rows for ``history_`` and early stopping. An error leaves the estimator as it
        was. Ctrl-C keeps the model trained so far.
        """
        return self._fit(X, sample_weight, X_val, open_ended=False)

    def partial_fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Make one pass over X, which is one piece, of any size, of a stream."""
        return self._fit(X, sample_weight, None, open_ended=True)

    def transform(self, X: Any) -> Floats:
        """p(h = 1 | v) for each row: float64 if X is, and else float32."""
        reader = self._read(X)
        # No check of the parameters, which would take longer than a few rows: NaN shows as NaN.
        model = NativeModel(PaddedParams.of(self._params()), reader.kernels)
        return reader.map_values(model.hidden_means, reader.output_dtype)

    def inverse_transform(self, H: Any) -> Floats:
        """The visible means given hidden states or means, on the scale of the training data."""
        model, table = self._model(), Table(H, self._kernels(), "H")
        table.require_width(model.params.n_hidden, "hidden")
        Encoding().check(table.extent)
        reader = Reader(table, Encoding())
        return self._memory.encoding.decode(
            reader.map_values(model.visible_means, reader.output_dtype)
        )

    def free_energy(self, X: Any) -> Floats:
        """F(v) for each row, so that log p(v) = −F(v) − log Z. Exact and deterministic."""
        return self._read(X).map_values(self._model().free_energy, np.float64)

    def pseudo_log_likelihood(self, X: Any) -> Floats:
        """Σᵢ log p(vᵢ | the other units) for each row. Exact and deterministic."""
        return self._read(X).map_bits(self._model().pseudo_log_likelihood)

    def score_samples(self, X: Any, *, log_z: LogZ | float | None = None) -> Floats:
        """log p(v) for each row, in nats. It warns if there is reason to doubt log Z.

        ``log_z`` takes the place of ``log_partition()``: a costlier estimate, or a known value.
        """
        reader = self._read(X)
        return scoring.log_likelihoods(self._survey(), reader, log_z)

    def score(
        self,
        X: Any,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        log_z: LogZ | float | None = None,
    ) -> float:
        """The mean of `score_samples`. Higher is better."""
        reader, survey = self._read(X), self._survey()
        weights = check_weights(sample_weight, reader.shape[0])
        mean = float(np.average(scoring.log_likelihoods(survey, reader, log_z), weights=weights))
        scoring.check_against_coin_flips(survey, mean)
        return mean

    def log_partition(
        self,
        method: str = "auto",
        *,
        n_steps: int | None = None,
        n_chains: int | None = None,
        data: Any = None,
        random_state: Seed = None,
    ) -> LogZ:
        """Estimate log Z. With no arguments, this is the estimate that `score` uses.

        Parameters
        ----------
        method : {"auto", "exact", "ais", "importance", "bridge"}, default="auto"
            ``"auto"`` is exact when that is cheaper, and else AIS.
        n_steps : int, optional
            Temperatures of AIS. By default, effort is added until ``score_tol`` is met.
        n_chains : int, optional
            Chains of AIS each way, or draws of importance and bridge sampling.
        data : array-like, optional
            Rows to start chains from, in place of what the model kept from training.
        random_state : int, RandomState or Generator, optional
            By default the model's own seed, so that every call gives the same result.

        Returns
        -------
        LogZ
            It does not warn: read ``reliable`` and ``message``.
        """
        check_effort(method, METHODS, n_steps, n_chains)
        survey = self._survey(random_state, data)
        estimate = survey.log_z(method, n_steps, n_chains)
        return replace(estimate, _owner=digest(survey.model.params))

    def sample(self, n_samples: int = 1, *, random_state: Seed = None) -> NDArray[Any]:
        """Draw rows from the model, on the scale of the training data.

        Each row has a chain of its own, with a burn-in of five autocorrelation times. If chains do
        not mix, they start from annealed ones instead, which give each mode its due. With
        ``n_temperatures`` above 1, rows come from parallel tempering, unless that is seen to fail.
        """
        integer(1).check("n_samples", n_samples)
        SEED.check("random_state", random_state)
        survey, key = self._survey(), key_from(random_state)
        if (n_rungs := self._checked("n_temperatures")["n_temperatures"]) > 1:
            drawn = survey.tempered_sample(n_rungs, int(n_samples), key)
        else:
            drawn = survey.sample(int(n_samples), key)
        if drawn.doubt:
            warn(
                f"The samples may not follow the model: {drawn.doubt}. Raise n_temperatures; or "
                "train a smoother model, with method='sml' or more weight_decay."
            )
        return self._memory.encoding.decode(bits.unpack(drawn.rows, self.n_features_in_))

    def gibbs(self, X: Any, n_steps: int = 1, *, random_state: Seed = None) -> NDArray[Any]:
        """The visible states after ``n_steps`` sweeps from each row, on the training scale."""
        integer(0).check("n_steps", n_steps)
        SEED.check("random_state", random_state)
        reader, key = self._read(X), key_from(random_state)
        rows = self._model().gibbs(reader.all_bits(fold(key, 0)), int(n_steps), fold(key, 1))
        return self._memory.encoding.decode(bits.unpack(rows, self.n_features_in_))

    def diagnose_mixing(self) -> Mixing:
        """How fast Gibbs chains forget their starts: ``autocorrelation_time`` and ``r_hat``.

        With ``n_temperatures`` above 1, it also gives the ``swap_rates`` that `sample` would have.
        """
        survey, n_rungs = self._survey(), self._checked("n_temperatures")["n_temperatures"]
        swap_rates = survey.ladder(n_rungs).swap_rates.tolist() if n_rungs > 1 else []
        return replace(survey.mixing(), swap_rates=tuple(swap_rates))

    def _fit(self, X: Any, sample_weight: ArrayLike | None, X_val: Any, open_ended: bool) -> Self:
        given = self._checked(*RULES)
        if self.method == "nce" and isinstance(self.noise, RBM):
            check_is_fitted(self.noise, msg="The RBM given as noise is not fitted. Fit it first.")
            given["noise"] = RbmNoise.of(self.noise._survey())
        goes_on = (open_ended or self.warm_start) and self.__sklearn_is_fitted__()
        start = fitting.Start(self._params(), self._memory) if goes_on else None
        with self._unchanged_on_error():
            table = Table(X, self._kernels())
            validate_data(self, X, reset=not goes_on, skip_check_array=True)
            weights = check_weights(sample_weight, table.shape[0])
            validation = None if X_val is None else Table(X_val, table.kernels, "X_val")
            if validation:
                validation.require_width(table.shape[1], "visible")
                validate_data(self, X_val, reset=False, skip_check_array=True)
            outcome = fitting.run(given, table, weights, validation, start, open_ended)
            self._keep(outcome.params, outcome.memory)
            self.__dict__.update(outcome.attributes)
        if outcome.interruption:
            raise outcome.interruption
        for trouble in outcome.troubles:
            warn(trouble, ConvergenceWarning)
        return self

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
        return params

    def _kernels(self) -> Kernels:
        return kernels_for(**self._checked("n_threads"))

    def _require_fit(self) -> None:
        # scikit-learn's check takes longer than transforming a row.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def _model(self) -> NativeModel:
        self._require_fit()
        params = self._params()
        check_range(params)
        return NativeModel(PaddedParams.of(params), self._kernels())

    def _read(self, X: Any, name: str = "X") -> Reader:
        self._require_fit()
        table = Table(X, self._kernels(), name)
        is_plain = type(X) is np.ndarray and not hasattr(self, "feature_names_in_")
        if not (is_plain and table.shape[1] == self.n_features_in_):
            validate_data(self, X, reset=False, skip_check_array=True)
        self._memory.encoding.check(table.extent)
        return Reader(table, self._memory.encoding)

    def _survey(self, random_state: Seed = None, data: Any = None) -> Survey:
        SEED.check("random_state", random_state)
        model, memory = self._model(), self._memory
        own_seed = self._checked("score_tol", "random_state")["random_state"]
        if random_state is None and isinstance(own_seed, Integral):
            random_state = int(own_seed)
        key = fold(memory.key if random_state is None else key_from(random_state), fitting.SCORING)
        if data is None:
            findings = memory.findings(model.params, self.score_tol, key)
            return Survey(model, memory.landmarks, self.score_tol, key, findings)
        reader = self._read(data, "data")
        rows = Data(reader, None, reader.counts(None).base_rates)
        return Survey(model, find_landmarks(model, rows, np.inf, key), self.score_tol, fold(key, 0))

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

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

    def __sklearn_clone__(self) -> Self:
        # The noise is a fixed distribution, which a clone of it would forget.
        twin: Self = super().__sklearn_clone__()
        twin.noise = self.noise
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_memory")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
