"""The RBM estimator."""

from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from functools import partial
from math import inf
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from rbmkit.backends.threads import Seed, kernels_for
from rbmkit.core.advice import Advice
from rbmkit.core.arguments import AUTO, RULES, Auto, integer
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats, Params
from rbmkit.data import chunks, decoding
from rbmkit.data.columns import GaussianColumn
from rbmkit.data.encoding import Encoding
from rbmkit.data.schema import Schema, Visible
from rbmkit.data.table import Table
from rbmkit.estimators import imputation
from rbmkit.estimators.conversions import Convertible
from rbmkit.estimators.density import ShallowModel
from rbmkit.inference.cache import Inference
from rbmkit.inference.conditionals import Imputer
from rbmkit.inference.couplings import effective_couplings
from rbmkit.inference.mixing import Mixing
from rbmkit.inference.samples import Samples
from rbmkit.io.files import FilePath
from rbmkit.models.rbm.defaults import usual_units
from rbmkit.models.rbm.gpu import defaults as gpu_defaults
from rbmkit.models.rbm.gpu.model import GpuModel
from rbmkit.models.rbm.inference import RbmInference
from rbmkit.models.rbm.methods import Options
from rbmkit.models.rbm.native import NativeModel, native_model
from rbmkit.models.rbm.predictions import MeanField
from rbmkit.models.rbm.recipe import RbmRecipe
from rbmkit.objectives import Objective
from rbmkit.objectives.noise import RbmNoise
from rbmkit.persistence import model_files
from rbmkit.training.job import Job
from rbmkit.training.records import history_of
from rbmkit.training.state import FittedState
from rbmkit.units import drelu


class RBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Convertible, ShallowModel):  # type: ignore[misc]
    """A restricted Boltzmann machine, scored by its log-likelihood.

    Parameters
    ----------
    n_components : int or "auto", default=256
        The number of hidden units. ``"auto"`` is three for each visible unit, but at most half the
        rows and 2,048. It is for the best likelihood, and on wide data takes minutes.
    hidden : {"bernoulli", "gaussian", "drelu"}, default="bernoulli"
        Their type. Gaussian units make a pairwise model of low rank. Double rectified linear units
        (Tubiana, Cocco & Monasson, 2019) learn their own shapes, from spin-like to Gaussian and
        beyond. These two take SML, CD and NCE, and no Gaussian column.
    method : {"sml", "pcd", "cd", "pseudolikelihood", "nce", "ratio_matching", "mpf", "masked"}
        Stochastic maximum likelihood (the default; ``"pcd"`` is its other name), contrastive
        divergence, maximum pseudolikelihood, noise-contrastive estimation, ratio matching, minimum
        probability flow, the prediction of masked cells (which trains for `impute` alone), or an
        `rbmkit.objectives.Objective` of your own. A method ignores the options of the others, so
        that a grid search can vary it.
    n_iter : int or "auto", default="auto"
        Passes over the data; 0 gives the initial model. ``"auto"`` fills ``max_time`` if that is
        set, and else depends on the size of the data.
    max_time : float, optional
        The most seconds for `fit`, once X is read. Results then depend on the machine's speed.
    batch_size : int or "auto", default="auto"
        The most rows per update. Batches are evened out, so that none is short.
    learning_rate : float or "auto", default="auto"
        If ``optimizer="auto"`` takes the natural gradient, that has its own scale. It then steps
        as much faster or slower than usual as Adam would have, within a factor of 2.5.
    optimizer : {"auto", "adam", "natural", "sgd"}, default="auto"
        ``"adam"`` centres the gradient, lets the rate fall to zero and averages the weights.
        ``"natural"`` does the same with a damped natural gradient, for SML, CD and NCE. ``"sgd"``
        is the textbook rule, with none of these. ``"auto"`` is the natural gradient along the
        trajectory, and for batches of 400 rows or more if no ``learning_rate`` is set; but not if
        that would undo ``l1`` or the smoothness of ordinal columns. Otherwise it is Adam.
    weight_decay : float or "auto", default="auto"
        Adds ``weight_decay / 2`` times the sum of squared weights to the mean loss.
    l1 : float or "auto", default="auto"
        Adds ``l1`` times the sum of absolute weights to the mean loss, which makes the hidden
        units' features sparse. ``"auto"`` is 0 for Bernoulli hidden units, unless a fit to few
        rows starts from assemblies.
    early_stopping : bool or "auto", default="auto"
        Whether `fit` follows the likelihood, stops when it keeps falling, and keeps the best model.
        Without ``X_val``, True holds out a tenth of the rows, and at most 1,000. ``"auto"`` does so
        when ``n_iter`` is ``"auto"`` too, and else watches training rows for a collapse.
    gibbs_steps : int or "auto", default="auto"
        Sweeps per update: the k of CD-k, and likewise for SML and for NCE's adaptive noise.
    n_chains : int or "auto", default="auto"
        The persistent chains of SML.
    sampler : {"auto", "gibbs", "trajectory"}, default="auto"
        How the chains of SML and of NCE's adaptive noise move. ``"trajectory"`` is parallel
        tempering over earlier models, which keeps the shares of well-separated clusters. ``"auto"``
        begins with plain chains, and starts again along the trajectory if those fail.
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
    visible : {"bernoulli", "categorical", "ordinal", "gaussian", "auto"}, list or dict
        The type of all columns, by default ``"bernoulli"``, or of each. ``"auto"`` goes by a
        column's dtype and values. A dict maps the names or numbers of some columns to their types,
        and leaves the rest to ``"auto"``. A frame whose columns all declare categories of text,
        such as an alignment, is read as categorical by default.
    binarize : float or "auto", default="auto"
        A number is a cut: values above it are on. With ``"auto"``, values in [0, 1] are
        probabilities, and any other range is mapped linearly onto [0, 1]. The first fit fixes
        the mapping. Scores under different cuts cannot be compared.
    score_tol : float, default=0.08
        The standard error of log Z that `score` aims for, in nats.
    checkpoint : path, optional
        A file that `fit` saves its progress to. If it is there, the same call resumes from it, and
        ends with the same bits as a run that was never stopped.
    device : {"cpu", "cuda", "dask"}, default="cpu"
        Where training, annealing and sampling run: here, on a GPU, or on the workers of the current
        Dask client. A `partial_fit` is too short for a cluster, and runs here. A GPU trains
        Bernoulli hidden units by SML or CD, and its default batches are larger.
    warm_start : bool, default=False
        Whether `fit` continues from the fitted model.
    n_threads : int, optional
        By default all usable cores. Results do not depend on it.
    random_state : int, RandomState or Generator, optional
        Seeds training and scoring.
    verbose : bool or int, default=0
        Whether `fit` shows a progress bar.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_units)
        A categorical column has a visible unit for each category, an ordinal one for each bin, and
        any other column has one.
    intercept_visible_ : ndarray of shape (n_units,)
    intercept_hidden_ : ndarray of shape (n_components,)
    hidden_params_ : dict of ndarray
        For dReLU units: ``gamma_plus``, ``gamma_minus``, ``theta_plus`` and ``theta_minus``. It is
        empty for other types.
    visible_ : list of str
        The type of each column.
    categories_ : list
        Each column's labels in the order of its units, or as off and on; or None if it has none.
    bin_edges_ : list
        For an ordinal column of numbers or times, the edges between its bins; and otherwise None.
    centers_, scales_ : ndarray of shape (n_features,)
        A Gaussian column's unit is (x − center) / scale, and the scale is its standard deviation
        given the hidden layer. NaN for other columns.
    history_ : dict of ndarray
        About 20 entries per fit: ``epoch``, ``updates`` and ``seconds``; for a few training rows,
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
    batch_size_, learning_rate_, weight_decay_, l1_, gibbs_steps_, n_chains_ : int or float
        The settings in use, with ``"auto"`` resolved.
    sampler_, optimizer_ : str
        Those that trained the model.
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

    __module__ = "rbmkit"
    _RULES = RULES | {"n_components": integer(1) | AUTO}
    _SAVED_AS = "RBM"
    _GPU_ARGUMENTS = gpu_defaults.ARGUMENTS
    _SAVED_ATTRIBUTES = (
        *("batch_size_", "learning_rate_", "weight_decay_", "gibbs_steps_", "n_chains_"),
        *("n_iter_", "n_updates_", "inverse_temperatures_", "swap_rates_"),
        *("sampler_", "optimizer_", "l1_"),
    )

    def __init__(
        self,
        n_components: int | Auto = 256,
        *,
        hidden: str = "bernoulli",
        method: str | Objective = "sml",
        n_iter: int | Auto = "auto",
        max_time: float | None = None,
        batch_size: int | Auto = "auto",
        learning_rate: float | Auto = "auto",
        optimizer: str = "auto",
        weight_decay: float | Auto = "auto",
        l1: float | Auto = "auto",
        early_stopping: bool | Auto = "auto",
        gibbs_steps: int | Auto = "auto",
        n_chains: int | Auto = "auto",
        sampler: str = "auto",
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
        self.hidden = hidden
        self.method = method
        self.n_iter = n_iter
        self.max_time = max_time
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.optimizer = optimizer
        self.weight_decay = weight_decay
        self.l1 = l1
        self.early_stopping = early_stopping
        self.gibbs_steps = gibbs_steps
        self.n_chains = n_chains
        self.sampler = sampler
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
        """Train on the rows of X: an array, sparse matrix or data frame, which may hold NaN.

        ``sample_weight`` sets how often each row is drawn; whole numbers count as repeats of it.
        ``X_val`` is rows for ``history_`` and early stopping. An error leaves the estimator as it
        was. Ctrl-C keeps the model trained so far.
        """
        self._train(self._prepare(X, sample_weight, X_val)).report()
        return self

    @property
    def hidden_params_(self) -> dict[str, Floats]:
        self._schema()
        shapes = self._padded.hidden_extras.get("drelu", ())
        return {name: row.copy() for name, row in zip(drelu.PARAM_NAMES, shapes, strict=False)}

    def partial_fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Make one pass over X, which is one chunk, of any size, of a stream."""
        self._train(self._prepare(X, sample_weight, is_stream=True), is_stream=True).report()
        return self

    def transform(self, X: Any) -> Any:
        """The hidden units' means given each row's values, in float32 unless X has float64."""
        if chunks.needs_mapping(X):
            worker, X = self._for_chunks(X)
            empty = np.zeros((0, self._n_features_out), "f8" if X.dtype == np.float64 else "f4")
            return chunks.map_rows(partial(_transform_as, worker, empty.dtype), X, empty)
        kernels = self._kernels()
        dataset = self._encode(X, unknown_as_missing=True, kernels=kernels)
        if dataset.has_missing:
            return imputation.conditional_means(self._posterior(), dataset, "hidden")
        # Checking the parameters would take longer than a few rows do, and NaN shows as NaN.
        model = native_model(self._params(), kernels, dataset.layer)
        return dataset.map_rows(model.hidden_means, dataset.dtype)

    def inverse_transform(self, H: Any) -> Floats:
        """The visible units' means given hidden states or means, on the training data's scale."""
        model = self._model()
        schema = self._schema()
        table = Table(H, self._kernels(), "H")
        table.require_width(model.params.n_hidden, "hidden units")
        reals = (GaussianColumn(0.0, 1.0),) * table.shape[1] * model.hidden.has_continuous
        if (hidden := Schema(table.shape[1], Encoding(), reals).encode(table)).has_missing:
            raise ValueError("H contains NaN. Give each hidden unit a state or a mean.")
        means = hidden.map_rows(model.visible_means, hidden.dtype)
        if schema.columns:
            return decoding.column_means(schema, means.astype(np.float64), False, {}, {})
        return schema.encoding.decode(means)

    def diagnose_mixing(self) -> Mixing:
        """How fast Gibbs chains forget their starts: ``autocorrelation_time`` and ``r_hat``.

        With ``n_temperatures`` above 1, it also gives the ``swap_rates`` that `sample` would have.
        """
        inference = cast("RbmInference", self._inference())
        swap_rates = []
        if (n_temperatures := self._argument("n_temperatures")) > 1:
            swap_rates = inference.ladder(n_temperatures).swap_rates.tolist()
        return replace(inference.mixing(), swap_rates=tuple(swap_rates))

    def _arguments(self) -> dict[str, Any]:
        arguments = super()._arguments()
        if self.method == "nce" and isinstance(self.noise, RBM):
            check_is_fitted(self.noise, msg="The RBM given as noise is not fitted. Fit it first.")
            arguments["noise"] = RbmNoise.of(self.noise._inference())
        return arguments

    def _options(self, job: Job, start: Params | None = None) -> Options:
        batches = job.data.batches
        usual = usual_units(
            batches.layer.n_units, inf if job.asked.is_stream else batches.counts.n_rows
        )
        own = {name: self._chosen(name) for name in ("sampler", "optimizer")}
        own["n_components"] = self._chosen("n_components") or (start.n_hidden if start else usual)
        arguments = self._arguments() | own
        options = Options(**{field.name: arguments[field.name] for field in fields(Options)})
        return (
            replace(options, method=self._method_name) if isinstance(self.method, str) else options
        )

    def _on_gpu(self, model: NativeModel) -> GpuModel:
        return GpuModel.of(model)

    def _recipe(self, job: Job, continues: bool) -> RbmRecipe:
        start, old = (self._params(), self._state) if continues else (None, None)
        return RbmRecipe(job, self._options(job, start), start, old)

    @property
    def _advice(self) -> Advice:
        advice = super()._advice
        is_open = getattr(self, "sampler_", None) != "trajectory" and not self._uses_gpu
        is_plain = (
            advice.method == "sml" and self.n_temperatures == 1 and self.hidden == "bernoulli"
        )
        return replace(advice, could_use_trajectory=is_open and is_plain)

    def _posterior(self) -> Imputer:
        model = self._model()
        state = self._state
        if state.uses_mean_field and state.counts:
            return MeanField(model, state.counts.base_rates)
        return super()._posterior()

    def _draw(self, inference: Inference, n_samples: int, key: Key) -> tuple[Samples, str]:
        if (n_temperatures := self._argument("n_temperatures")) == 1:
            return super()._draw(inference, n_samples, key)
        drawn = cast("RbmInference", inference).tempered_sample(n_temperatures, n_samples, key)
        return drawn, "Raise n_temperatures."

    def _couplings(self) -> Any:
        return effective_couplings(self._model(), self._state.seeds)

    def _set_model(self, params: Params, state: FittedState) -> None:
        super()._set_model(params, state)
        if state.training:
            self.history_ = state.history(state.training.records)

    def _from_plain(self, version: int) -> None:
        super()._from_plain(version)
        self._name_old_methods()

    def _name_old_methods(self) -> None:
        """The first release had only plain chains, and stored neither of these attributes."""
        if hasattr(self, "n_iter_") and not hasattr(self, "sampler_"):
            self.sampler_ = "gibbs"
            self.optimizer_ = self.optimizer

    def _contents(self) -> dict[str, Any]:
        training = self._state.training
        history = training and {
            "n_updates": training.n_updates,
            "columns": history_of(training.records),
        }
        return super()._contents() | {"history": history}

    def _restore(self, tree: Mapping[str, Any]) -> None:
        super()._restore(tree)
        self._name_old_methods()
        if tree["history"] is not None:
            model = self._model(kernels_for(1))
            key = self._state.key
            training = model_files.training_from(tree["history"], model, key, self.n_iter_)
            self._set_model(self._padded, replace(self._state, training=training))

    def __sklearn_clone__(self) -> Self:
        # The noise is a fixed distribution, which a clone of it would forget.
        clone: Self = super().__sklearn_clone__()
        clone.noise = self.noise
        return clone

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _transform_as(rbm: RBM, dtype: Any, rows: Any) -> Floats:
    return np.asarray(rbm.transform(rows), dtype)
