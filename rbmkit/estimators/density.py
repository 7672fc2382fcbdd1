"""What every model of rows can do: score and sample them. Most can also fill them in."""

import copy
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted, validate_data

from rbmkit.backends.threads import Seed, key_from
from rbmkit.core.arguments import FLAG, NONE, NOT_NEGATIVE, SEED, Rule, check_effort, integer
from rbmkit.core.keys import Key, fold
from rbmkit.core.messages import progress_bar, warn
from rbmkit.core.params import Floats, digest
from rbmkit.data import chunks, decoding, frames
from rbmkit.data.alphabets import is_gap
from rbmkit.data.counts import check_weights
from rbmkit.data.dataset import Dataset
from rbmkit.estimators import imputation, scores
from rbmkit.estimators.base import BaseMachine, Prepare
from rbmkit.estimators.cells import CellScores, cell_scores
from rbmkit.estimators.checking import rows_and_samples
from rbmkit.estimators.given import sample_given
from rbmkit.estimators.inputs import Reading, prepare_training_data
from rbmkit.inference.cache import METHODS, Inference
from rbmkit.inference.couplings import block_norms, without_average_product
from rbmkit.inference.fit_check import FitCheck, check_fit
from rbmkit.inference.log_z.estimate import LogZ
from rbmkit.inference.mixing import Mixing
from rbmkit.inference.samples import Samples
from rbmkit.inference.temperature import at_beta
from rbmkit.models.boltzmann.grades import Grades
from rbmkit.training.settings import given_or

N_STEPS = integer(0)


class DensityModel(BaseMachine):
    """A distribution over rows, whose log Z can be estimated."""

    def score_samples(self, X: Any, *, log_z: LogZ | float | None = None) -> Any:
        """log p(v) for each row, in nats. It warns if log Z is not reliable.

        Missing values are summed out, so a row's score is that of its observed values. A label
        that the fit never saw has the probability of half a training row. ``log_z`` takes the place
        of ``log_partition()``: a costlier estimate, or a known value.
        """
        if chunks.needs_mapping(X):
            worker, X = self._for_chunks(X)
            log_z = scores.resolve_log_z(self._inference(), log_z)
            return chunks.map_rows(partial(worker.score_samples, log_z=log_z), X, np.zeros(0))
        dataset = self._encode(X, unknown_as_missing=True)
        of_units = scores.log_likelihoods(self._inference(), dataset, log_z).values
        return of_units + self._state.log_beside_units(dataset)

    def score(
        self,
        X: Any,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        log_z: LogZ | float | None = None,
    ) -> float:
        """The mean of `score_samples`. Higher is better."""
        each = np.asarray(self.score_samples(X, log_z=log_z))
        mean = float(np.average(each, weights=check_weights(sample_weight, len(each))))
        scores.check_against_coin_flips(self._inference(), self._schema().layer, mean)
        return mean

    def score_stderr(
        self, X: Any, sample_weight: ArrayLike | None = None, *, log_z: LogZ | float | None = None
    ) -> float:
        """The standard error of `score` on these rows, from log Z and from the rows' own sums."""
        dataset = self._encode(X, unknown_as_missing=True)
        weights = check_weights(sample_weight, dataset.n_rows)
        return scores.log_likelihoods(self._inference(), dataset, log_z, weights).stderr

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
        beta: float = 1.0,
        random_state: Seed = None,
    ) -> Any:
        """Draw rows from the model, as a table like the one that it was fitted on.

        ``given`` maps the names or numbers of columns to a value, a set of values, or a range
        ``(lowest, highest)``, in which None is an open end. The rows are then drawn given those.
        ``beta`` is the inverse temperature, which multiplies the joint energy of all units.

        Each row has a chain of its own, with a burn-in of five autocorrelation times. Chains start
        from the trajectory's samples if there are any, or from annealed ones if they do not mix.
        An RBM with ``n_temperatures`` above 1 uses parallel tempering, unless that fails.
        """
        integer(1).check("n_samples", n_samples)
        SEED.check("random_state", random_state)
        (NONE | Rule(lambda x: isinstance(x, Mapping), "a dict")).check("given", given)
        model = self._at(beta)
        key = key_from(random_state)
        if given:
            return sample_given(
                model._posterior(), self._schema(), given, int(n_samples), self._kernels(), key
            )
        with progress_bar(self._argument("verbose", 0)) as bar:
            inference = replace(model._inference(), bar=bar)
            drawn, cure = model._draw(inference, int(n_samples), key)
            bar.finish()
        if drawn.warning:
            warn(f"The samples may not follow the model: {drawn.warning}. {cure}")
        return decoding.to_table(self._schema(), inference.observable(drawn.rows, key), key)

    def _at(self, beta: float) -> Self:
        """This model at an inverse temperature."""
        NOT_NEGATIVE.check("beta", beta)
        if beta == 1:
            return self
        check_is_fitted(self)
        twin = copy.copy(self)
        twin._set_model(
            self._params_at(float(beta)), replace(self._state, training=None, caches={})
        )
        return twin

    def _params_at(self, beta: float) -> Any:
        """In the form that `_set_model` takes."""
        return at_beta(self._params(), self._schema().layer, beta)

    def _draw(self, inference: Inference, n_samples: int, key: Key) -> tuple[Samples, str]:
        """Samples, and the cure for any warning that they have."""
        return inference.sample(n_samples, key), inference.cure

    def check_fit(
        self, X: Any, sample_weight: ArrayLike | None = None, *, random_state: Seed = None
    ) -> FitCheck:
        """Set samples beside up to 4,000 rows of X, by means, covariances and shares of clusters.

        It does not warn of a failure: read ``passed`` and ``message``. ``random_state`` defaults to
        the model's own seed.
        """
        rows, samples, key = rows_and_samples(self, X, sample_weight, random_state)
        return check_fit(self._model(), self._schema().layer, rows, samples, key)

    def _prepare(
        self, X: Any, sample_weight: ArrayLike | None, X_val: Any = None, **manner: bool
    ) -> Prepare:
        reading = Reading(
            kernels=self._kernels(),
            visible=self._argument("visible"),
            binarize=given_or(self._chosen("binarize"), "auto"),
            device=self._argument("device", "cpu"),
            asked=self._asked(is_stream=False),
            **manner,
        )
        return partial(prepare_training_data, self, reading, X, sample_weight, X_val)

    def _for_chunks(self, X: Any) -> tuple[Self, Any]:
        """A copy with no training state or device, to send to each chunk; and X in whole rows."""
        check_is_fitted(self)
        X = chunks.with_whole_rows(X)
        validate_data(self, np.zeros((1, X.shape[-1])), reset=False, skip_check_array=True)
        worker = copy.copy(self)
        for name, value in {"device": "cpu", "method": "sml", "noise": None}.items():
            if hasattr(self, name):
                setattr(worker, name, value)
        worker._state = replace(self._state, training=None)
        worker._sklearn_output_config = {}
        return worker, X


class ConditionalModel(DensityModel):
    """One that can infer some columns from the others."""

    def impute(
        self, X: Any, *, n_draws: int | None = None, rounded: bool = True, random_state: Seed = None
    ) -> Any:
        """A copy of X with its missing cells filled in, given the rest of each row.

        A label gets its likeliest value, and a number its expectation. In an ordinal column that is
        ``rounded`` to the column's precision. With ``n_draws``, a row's missing values are drawn
        together, and the result has that many copies along its first axis: a list, unless X is
        dense. ``random_state`` defaults to the model's own seed.
        """
        (integer(1) | NONE).check("n_draws", n_draws)
        FLAG.check("rounded", rounded)
        key = self._key_for(random_state)
        dataset = self._encode(X, unknown_as_missing=True)
        schema = self._schema()
        shifts = {} if n_draws else self._shifts(dataset)
        copies = imputation.impute(
            self._posterior(), schema, dataset, X, int(n_draws or 0), key, rounded, shifts
        )
        if n_draws is None:
            return copies[0]
        return np.stack(copies) if isinstance(copies[0], np.ndarray) else copies

    def impute_proba(self, X: Any) -> Any:
        """For each row, the probability of each category and the mean of each number.

        A Bernoulli column gives the probability that it is on. Any other gives one for each of its
        ``categories_`` or, if it has none, its mean. A cell that is not missing is certain. A frame
        gives a frame with those names.
        """
        dataset = self._encode(X, unknown_as_missing=True)
        schema = self._schema()
        means = imputation.probabilities(self._posterior(), schema, dataset, self._shifts(dataset))
        if frames.is_frame(X := frames.converted(X)):
            return frames.like(X, means, decoding.mean_names(schema, list(X.columns)))
        return means

    def _shifts(self, dataset: Dataset) -> decoding.Shifts:
        """By default, the expectation of a number depends only on the bins of the others."""
        return {}

    def cell_scores(self, X: Any) -> Any:
        """A table like X: log p(a cell | the rest of its row), less its expectation.

        So a typical cell scores about 0, whatever its column and whatever else is missing, and an
        odd one far below. A missing cell gets NaN. It costs about one `impute` for each column.
        """
        found = self._cell_scores(X).scores
        if frames.is_frame(X := frames.converted(X)):
            return frames.like(X, found, list(X.columns))
        return found

    def _cell_scores(self, X: Any) -> CellScores:
        dataset = self._encode(X, unknown_as_missing=True)
        return cell_scores(self._posterior(), self._schema(), dataset, self._state.log_unseen)


class ShallowModel(ConditionalModel):
    """One whose hidden units, if it has any, can be summed out in closed form."""

    def free_energy(self, X: Any) -> Floats:
        """F(v) for each row, so that log p(v) = −F(v) − log Z. Exact and deterministic."""
        dataset = imputation.require_complete(self._encode(X), "free_energy")
        of_units = dataset.map_rows(self._model().free_energy, np.float64)
        return of_units - self._schema().log_within(dataset)

    def pseudo_log_likelihood(self, X: Any) -> Floats:
        """Σ log p(a column | the others) for each row. Exact and deterministic."""
        dataset = imputation.require_complete(self._encode(X), "pseudo_log_likelihood")
        model = self._model()
        logs = dataset.map_chunks(lambda c: model.pseudo_log_likelihood(dataset.scoring_states(c)))
        return logs + self._schema().log_within(dataset)

    def coupling_strengths(self, *, corrected: bool = True) -> Floats:
        """How strongly each two columns are coupled, as a symmetric matrix with a zero diagonal.

        An entry is the root mean square of the columns' couplings once they are centred, so it does
        not grow with their labels or bins. It is scaled to be half the coupling of two bits; or, if
        all columns have equally many labels, the Frobenius norm in the zero-sum gauge. In an
        alignment, the gap is left out. An RBM has effective couplings: the sum over hidden units of
        the products of their weights, times their mean variance given a row.

        Parameters
        ----------
        corrected : bool, default=True
            Whether to subtract the average product (Dunn, Wahl & Gloor, 2008), which is best for
            contacts. Without it, columns that are not coupled get exactly 0.
        """
        FLAG.check("corrected", corrected)
        grades = self._grades()
        n_labels = max(int(grades.sizes.min()), 2)
        couplings = self._couplings()
        is_omitted = is_gap(self._schema())
        strengths = block_norms(couplings, grades.layer, grades.level_shares, n_labels, is_omitted)
        return without_average_product(strengths) if corrected else strengths

    @abstractmethod
    def _couplings(self) -> Any:
        """Between each two visible units. It may be sparse, or compute only the rows of a slice."""

    def _grades(self) -> Grades:
        layer = self._schema().layer
        counts = self._state.counts
        return Grades(layer, counts.base_rates if counts else None)

    def diagnose_mixing(self) -> Mixing:
        """How fast Gibbs chains forget their starts: ``autocorrelation_time`` and ``r_hat``."""
        return self._inference().mixing()

    def gibbs(
        self, X: Any, n_steps: int = 1, *, beta: float = 1.0, random_state: Seed = None
    ) -> Any:
        """The visible states after ``n_steps`` sweeps from each row. The rest is as in `sample`."""
        N_STEPS.check("n_steps", n_steps)
        SEED.check("random_state", random_state)
        kernels = self._kernels()
        dataset = imputation.require_complete(self._encode(X, kernels=kernels), "gibbs")
        key = key_from(random_state)
        model = self._at(beta)._model(kernels)
        model = self._on_gpu(model) if self._uses_gpu else model
        rows = model.gibbs(dataset.all_states(fold(key, 0)), int(n_steps), fold(key, 1))
        return decoding.to_table(self._schema(), dataset.layer.unpack(rows), key)
