"""The RBM estimator."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from rbmkit.backends.native import native_model
from rbmkit.backends.padded import PaddedParams
from rbmkit.backends.threads import Seed, kernels_for, key_from
from rbmkit.core.arguments import NONE, RULES, SEED, Auto, Rule, check_effort, integer
from rbmkit.core.keys import fold
from rbmkit.core.messages import warn
from rbmkit.core.params import Floats, digest
from rbmkit.data import chunks, decoding, frames
from rbmkit.data.dataset import MatrixReader
from rbmkit.data.encoding import Encoding
from rbmkit.data.schema import Visible
from rbmkit.data.table import Table
from rbmkit.data.weights import check_weights
from rbmkit.estimators import fitting, holes, imputation, intake, mapping, scoring
from rbmkit.estimators.conversions import Convertible
from rbmkit.inference.cache import METHODS
from rbmkit.inference.log_z.estimate import LogZ
from rbmkit.inference.mixing import Mixing
from rbmkit.io.archive import FilePath
from rbmkit.objectives import Objective
from rbmkit.objectives.noise import RbmNoise
from rbmkit.training.distributed.client import usable


class RBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Convertible):  # type: ignore[misc]
    """A restricted Boltzmann machine, scored by its log-likelihood.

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
    visible : {"bernoulli", "categorical", "gaussian", "auto"}, list or dict, default="bernoulli"
        The type of all columns, or of each. ``"auto"`` goes by a column's dtype and values. A dict
        maps the names or numbers of some columns to their types, and leaves the rest to ``"auto"``.
    binarize : float or "auto", default="auto"
        A number is a cut: values above it are on. With ``"auto"``, values in [0, 1] are
        probabilities, and any other range is mapped linearly onto [0, 1]. The first fit freezes
        the mapping. Scores under different cuts cannot be compared.
    score_tol : float, default=0.08
        The standard error of log Z that `score` aims for, in nats.
    checkpoint : path, optional
        A file that `fit` saves its progress to. If it is there, the same call goes on from it, and
        ends with the same bits as a run that was never stopped.
    device : {"cpu", "cuda", "dask"}, default="cpu"
        Where training, annealing and sampling run: here, on a GPU, or on the workers of the current
        Dask client. A `partial_fit` is too short for a cluster, and runs here.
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
    components_ : ndarray of shape (n_components, n_units)
        A categorical column has a visible unit for each category, and any other column has one.
    intercept_visible_ : ndarray of shape (n_units,)
    intercept_hidden_ : ndarray of shape (n_components,)
    visible_ : list of str
        The type of each column.
    categories_ : list
        Each column's labels in the order of its units, or as off and on; or None if it has none.
    centers_, scales_ : ndarray of shape (n_features,)
        A Gaussian column's unit is (x − center) / scale, and the scale is its standard deviation
        given the hidden layer. NaN for other columns.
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

    _SAVED_AS = "RBM"
    _NUMBERS = fitting.NUMBERS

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
        visible: Visible = "bernoulli",
        binarize: float | Auto = "auto",
        score_tol: float = 0.08,
        checkpoint: FilePath | None = None,
        device: str = "cpu",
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
        self.visible = visible
        self.binarize = binarize
        self.score_tol = score_tol
        self.checkpoint = checkpoint
        self.device = device
        self.warm_start = warm_start
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: Any, y: object = None, sample_weight: ArrayLike | None = None, *, X_val: Any = None
    ) -> Self:
        """Train on the rows of X: an array, a sparse matrix or a data frame, with or without holes.

        ``sample_weight`` sets how often each row is drawn; whole numbers count as repeats of it.
        ``X_val`` is rows for ``history_`` and early stopping. An error leaves the estimator as it
        was. Ctrl-C keeps the model trained so far.
        """
        return self._fit(X, sample_weight, X_val, streaming=False)

    def partial_fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Make one pass over X, which is one piece, of any size, of a stream."""
        return self._fit(X, sample_weight, None, streaming=True)

    def transform(self, X: Any) -> Any:
        """p(h = 1 | the cells that are there) for each row, in float32 unless X has float64."""
        if mapping.applies(X):
            twin, X = self._for_chunks(X)
            dtype = "f8" if X.dtype == np.float64 else "f4"
            blank = np.zeros((0, self._n_features_out), dtype)
            return mapping.map_rows(partial(_transform_as, twin, dtype), X, blank)
        reader = self._read(X, unknown_as_missing=True)
        if reader.has_missing:
            return holes.means(self._inference(), reader, "hidden")
        # No check of the parameters, which would take longer than a few rows: NaN shows as NaN.
        model = native_model(PaddedParams.of(self._params()), reader.kernels, reader.units)
        return reader.map_inputs(model.hidden_means, reader.output_dtype)

    def inverse_transform(self, H: Any) -> Floats:
        """The visible units' means given hidden states or means, on the training data's scale."""
        model, table = self._model(), Table(H, self._kernels(), "H")
        table.require_width(model.params.n_hidden, "hidden")
        Encoding().check(table.extent)
        if table.has_missing:
            raise ValueError("H contains NaN. Give each hidden unit a state or a mean.")
        reader, schema = MatrixReader(table, Encoding()), self._schema()
        means = reader.map_inputs(model.visible_means, reader.output_dtype)
        if schema.columns:
            return decoding.means_on_scale(schema, means.astype(np.float64))
        return schema.encoding.decode(means)

    def free_energy(self, X: Any) -> Floats:
        """F(v) for each row, so that log p(v) = −F(v) − log Z. Exact and deterministic."""
        reader = holes.refuse(self._read(X), "free_energy")
        return reader.map_inputs(self._model().free_energy, np.float64)

    def pseudo_log_likelihood(self, X: Any) -> Floats:
        """Σ log p(a column | the others) for each row. Exact and deterministic."""
        reader, model = holes.refuse(self._read(X), "pseudo_log_likelihood"), self._model()
        return reader.map(lambda part: model.pseudo_log_likelihood(reader.scoring_states(part)))

    def score_samples(self, X: Any, *, log_z: LogZ | float | None = None) -> Any:
        """log p(v) for each row, in nats. It warns if there is reason to doubt log Z.

        Missing cells are summed out, so a row's score is that of the cells that it has. ``log_z``
        takes the place of ``log_partition()``: a costlier estimate, or a known value.
        """
        if mapping.applies(X):
            twin, X = self._for_chunks(X)
            log_z = scoring.checked(self._inference(), log_z)
            return mapping.map_rows(partial(twin.score_samples, log_z=log_z), X, np.zeros(0))
        reader = self._read(X)
        return scoring.log_likelihoods(self._inference(), reader, log_z)[0]

    def score(
        self,
        X: Any,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        log_z: LogZ | float | None = None,
    ) -> float:
        """The mean of `score_samples`. Higher is better."""
        scores = np.asarray(self.score_samples(X, log_z=log_z))
        mean = float(np.average(scores, weights=check_weights(sample_weight, len(scores))))
        scoring.check_against_coin_flips(self._inference(), mean)
        return mean

    def score_stderr(
        self, X: Any, sample_weight: ArrayLike | None = None, *, log_z: LogZ | float | None = None
    ) -> float:
        """The standard error of `score` on these very rows: from log Z, and from their holes."""
        reader = self._read(X)
        weights = check_weights(sample_weight, reader.shape[0])
        return scoring.log_likelihoods(self._inference(), reader, log_z, weights)[1]

    def impute(self, X: Any, *, n_draws: int | None = None, random_state: Seed = None) -> Any:
        """A copy of X with its missing cells filled in, given the rest of each row.

        A cell gets its likeliest value or, in a Gaussian column, its mean. With ``n_draws``, a
        row's holes are drawn together, and the result has that many copies along its first axis:
        a list, unless X is dense. ``random_state`` is by default the model's own seed.
        """
        (integer(1) | NONE).check("n_draws", n_draws)
        SEED.check("random_state", random_state)
        reader, inference = self._read(X, unknown_as_missing=True), self._inference()
        key = inference.key if random_state is None else key_from(random_state)
        copies = imputation.impute(inference, self._schema(), reader, X, int(n_draws or 0), key)
        if n_draws is None:
            return copies[0]
        return np.stack(copies) if isinstance(copies[0], np.ndarray) else copies

    def impute_proba(self, X: Any) -> Any:
        """For each row and visible unit, the chance that it is on, given the row's other cells.

        A categorical column has one for each of its ``categories_``, and a Gaussian column gives
        its mean. A cell that is not missing is certain. A frame gives a frame of named units.
        """
        reader, schema = self._read(X, unknown_as_missing=True), self._schema()
        means = decoding.means_on_scale(schema, holes.means(self._inference(), reader, "visible"))
        if frames.library_of(X):
            return frames.like(X, means, decoding.unit_names(schema, list(X.columns)))
        return means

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
        inference = self._inference(random_state, data)
        estimate = inference.log_z(method, n_steps, n_chains)
        return replace(estimate, _owner=digest(inference.model.params))

    def sample(
        self,
        n_samples: int = 1,
        *,
        given: Mapping[Any, Any] | None = None,
        random_state: Seed = None,
    ) -> Any:
        """Draw rows from the model, as a table like the one that it was fitted on.

        ``given`` maps the names or numbers of columns to values. The other columns are then drawn
        given those, as by `impute`.

        Each row has a chain of its own, with a burn-in of five autocorrelation times. If chains do
        not mix, they start from annealed ones instead, which give each mode its due. With
        ``n_temperatures`` above 1, rows come from parallel tempering, unless that is seen to fail.
        """
        integer(1).check("n_samples", n_samples)
        SEED.check("random_state", random_state)
        inference, key = self._inference(), key_from(random_state)
        (NONE | Rule(lambda x: isinstance(x, Mapping), "a dict")).check("given", given)
        if given:
            return imputation.sample_given(
                inference, self._schema(), given, int(n_samples), self._kernels(), key
            )
        if (n_rungs := self._checked("n_temperatures")["n_temperatures"]) > 1:
            drawn = inference.tempered_sample(n_rungs, int(n_samples), key)
        else:
            drawn = inference.sample(int(n_samples), key)
        if drawn.warning:
            warn(
                f"The samples may not follow the model: {drawn.warning}. Raise n_temperatures; or "
                "train a smoother model, with method='sml' or more weight_decay."
            )
        return decoding.table_of(self._schema(), inference.model.visible.unpack(drawn.rows))

    def gibbs(self, X: Any, n_steps: int = 1, *, random_state: Seed = None) -> Any:
        """The visible states after ``n_steps`` sweeps from each row, in the form of `sample`."""
        integer(0).check("n_steps", n_steps)
        SEED.check("random_state", random_state)
        reader, key = holes.refuse(self._read(X), "gibbs"), key_from(random_state)
        rows = self._model().gibbs(reader.all_states(fold(key, 0)), int(n_steps), fold(key, 1))
        return decoding.table_of(self._schema(), reader.units.unpack(rows))

    def diagnose_mixing(self) -> Mixing:
        """How fast Gibbs chains forget their starts: ``autocorrelation_time`` and ``r_hat``.

        With ``n_temperatures`` above 1, it also gives the ``swap_rates`` that `sample` would have.
        """
        inference, n_rungs = self._inference(), self._checked("n_temperatures")["n_temperatures"]
        swap_rates = inference.ladder(n_rungs).swap_rates.tolist() if n_rungs > 1 else []
        return replace(inference.mixing(), swap_rates=tuple(swap_rates))

    def _fit(self, X: Any, sample_weight: ArrayLike | None, X_val: Any, streaming: bool) -> Self:
        given = self._checked(*RULES) | {"device": self._device()}
        if self.method == "nce" and isinstance(self.noise, RBM):
            check_is_fitted(self.noise, msg="The RBM given as noise is not fitted. Fit it first.")
            given["noise"] = RbmNoise.of(self.noise._inference())
        goes_on = (streaming or self.warm_start) and self.__sklearn_is_fitted__()
        start = fitting.Start(self._params(), self._state) if goes_on else None
        with self._unchanged_on_error():
            old = start.memory.schema if start else None
            entrance = intake.Entrance(self, given, old, self._kernels(), streaming)
            rows = entrance.take_in(X, sample_weight, X_val)
            outcome = fitting.run(
                given,
                rows,
                start,
                streaming,
                lambda so_far: copy.copy(self)._adopt(so_far)._tree(),
            )
            self._adopt(outcome)
        if outcome.interruption:
            raise outcome.interruption
        for trouble in outcome.troubles:
            warn(trouble, ConvergenceWarning)
        return self

    def _adopt(self, outcome: fitting.Outcome) -> Self:
        self._keep(outcome.params, outcome.memory)
        self.__dict__.update(outcome.attributes)
        return self

    def _contents(self) -> dict[str, Any]:
        progress = self._state.progress
        run = progress and {
            "n_updates": progress.n_updates,
            "columns": fitting.history_of(progress),
        }
        return super()._contents() | {"history": run}

    def _restore(self, tree: Mapping[str, Any]) -> None:
        super()._restore(tree)
        if (run := tree["history"]) is not None:
            model = self._model(kernels_for(1))
            progress = fitting.progress_after(
                model.with_params(model.params),
                self._state.key,
                self.n_iter_,
                run["n_updates"],
                run["columns"],
            )
            self._state, self.history_ = (
                self._state.with_progress(progress),
                fitting.history_of(progress),
            )

    def __sklearn_clone__(self) -> Self:
        # The noise is a fixed distribution, which a clone of it would forget.
        twin: Self = super().__sklearn_clone__()
        twin.noise = self.noise
        return twin

    def _device(self) -> str:
        return usable(self._checked("device")["device"])

    def _for_chunks(self, X: Any) -> tuple[Self, Any]:
        """A copy with no training state or device, to send to each chunk; and X in whole rows."""
        self._require_fit()
        X = chunks.with_whole_rows(X) if chunks.is_dask(X) else X
        validate_data(self, np.zeros((1, X.shape[-1])), reset=False, skip_check_array=True)
        twin = copy.copy(self)
        twin.device, twin.method, twin.noise, twin._sklearn_output_config = "cpu", "sml", None, {}
        twin._keep(PaddedParams.copy_of(self._params()), self._state.with_progress(None))
        return twin, X

    def _tolerance(self) -> float:
        return float(self._checked("score_tol")["score_tol"])

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _transform_as(rbm: RBM, dtype: str, rows: Any) -> Floats:
    return np.asarray(rbm.transform(rows), dtype)
