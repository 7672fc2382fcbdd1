"""Log-likelihoods from a log Z, with a warning wherever the number should not be trusted."""

from dataclasses import dataclass, replace
from math import hypot, inf, log, sqrt
from typing import Any, NamedTuple

import numpy as np

from rbmkit.core import bits
from rbmkit.core.arguments import NUMBER, Rule
from rbmkit.core.messages import warn
from rbmkit.core.params import Floats, digest
from rbmkit.data import chunks
from rbmkit.data.counts import Counts
from rbmkit.data.dataset import Dataset
from rbmkit.estimators.base import BaseMachine
from rbmkit.estimators.imputation import warn_if_unreliable, zero_filled
from rbmkit.inference.cache import Inference
from rbmkit.inference.log_z.estimate import LogZ
from rbmkit.units import Layer

LOG_Z = Rule(lambda x: isinstance(x, LogZ), "the result of log_partition") | NUMBER
# An incomplete row's own error may be this many times score_tol, as the errors of rows average out.
ROW_TOLERANCES = 2
# No row has a probability above 1, give or take these nats, standard errors and share of log Z.
SLACK_NATS = 0.01
SLACK_ERRORS = 4.0
SLACK_SHARE = 1e-5


class RowScores(NamedTuple):
    """A value for each row, the standard error of their mean, and a warning of unsettled rows."""

    values: Floats
    stderr: float
    warning: str


def resolve_log_z(inference: Inference, log_z: LogZ | float | None) -> LogZ | float:
    """The log Z to score with. Its message is given as a warning, and so taken off."""
    log_z = inference.log_z() if log_z is None else log_z
    LOG_Z.check("log_z", log_z)
    if not isinstance(log_z, LogZ):
        return log_z
    if log_z._owner and log_z._owner != digest(inference.model.params):
        raise ValueError(
            "log_z belongs to another model, or to this one before it changed. Call log_partition "
            "again."
        )
    if log_z.message:
        warn(log_z.message)
    return replace(log_z, message="")


def log_masses(inference: Inference, dataset: Dataset, weights: Floats | None = None) -> RowScores:
    """Each row's −F with its missing values summed out; NaN if they are all missing."""
    posterior = (
        inference.posterior(ROW_TOLERANCES * inference.tolerance)
        if inference.has_hidden_sums or dataset.has_missing
        else None
    )
    masses = np.full(dataset.n_rows, np.nan)
    errors = np.zeros(dataset.n_rows)
    n_unreliable = 0
    for chunk in dataset.chunks():
        rows = dataset.scoring_states(chunk)
        if not inference.has_hidden_sums:
            # As bits, a row has the same last digits whether or not another has missing values.
            states = rows if bits.are_packed(rows) else dataset.layer.pack(zero_filled(rows))
            masses[chunk] = -inference.model.free_energy(states)
        if posterior:
            is_missing = np.isnan(rows := dataset.layer.unpack(rows))
            masses[chunk][is_empty := is_missing.all(axis=1)] = np.nan
            if (own := (is_missing.any(axis=1) | inference.has_hidden_sums) & ~is_empty).any():
                answer = posterior.ask(rows[own])
                masses[chunk][own] = answer.log_masses
                errors[chunk][own] = answer.stderrs
                n_unreliable += int(answer.is_unreliable.sum())
    warning = warn_if_unreliable(
        n_unreliable, "hidden layers" if inference.has_hidden_sums else "missing cells"
    )
    if not errors.any():
        return RowScores(masses, 0.0, warning)
    shares = np.full(len(masses), 1 / len(masses)) if weights is None else weights / weights.sum()
    # Equal rows have the same chains, so their errors add up and do not average out.
    _, groups = np.unique(masses, return_inverse=True)
    # The log of an unbiased estimate is low by half its variance, and that does not average out.
    bias = np.sum(shares * errors**2) / 2
    return RowScores(masses, hypot(*np.bincount(groups, shares * errors), bias), warning)


def log_likelihoods(
    inference: Inference,
    dataset: Dataset,
    log_z: LogZ | float | None,
    weights: Floats | None = None,
) -> RowScores:
    """The score of each row's units."""
    log_z = resolve_log_z(inference, log_z)
    log_z_stderr = getattr(log_z, "stderr", 0)
    masses, row_stderr, warning = log_masses(inference, dataset, weights)
    is_empty = np.isnan(masses)
    scores = np.where(is_empty, 0, masses - float(log_z))
    errors = log_z_stderr + ROW_TOLERANCES * inference.tolerance * (row_stderr > 0)
    slack = SLACK_NATS + SLACK_SHARE * abs(float(log_z)) + SLACK_ERRORS * errors
    # A density may well be above 1.
    if scores.max() > slack and not dataset.layer.has_continuous:
        warn(
            f"Row {scores.argmax()} gets a probability above 1, so log Z is at least "
            f"{scores.max():.3g} nats too low and every score too high. Pass "
            "log_z=model.log_partition(data=X), which starts chains from these rows."
        )
    stderr = hypot(np.average(~is_empty, weights=weights) * log_z_stderr, row_stderr)
    return RowScores(scores, stderr, warning)


def lower_bounds(inference: Any, dataset: Dataset, log_z: LogZ | float | None) -> Floats:
    """A deep model's variational bound for each row's units. An empty row scores 0 exactly."""
    value = float(resolve_log_z(inference, log_z))

    def bounds(chunk: slice) -> Floats:
        rows = dataset.layer.unpack(dataset.scoring_states(chunk))
        return np.where(np.isnan(rows).all(axis=1), 0, inference.log_mass_bounds(rows) - value)

    return dataset.map_chunks(bounds)


def check_against_coin_flips(inference: Inference, layer: Layer, mean_score: float) -> None:
    """A model that came without data cannot know where that lies, but the scored rows tell."""
    coin_flips = -layer.n_units * log(2)
    if inference.seeds is None and layer.is_binary and mean_score < 10 * coin_flips:
        warn(
            f"The model puts most of its mass far from the data: it scores {mean_score:,.0f}, "
            f"where coin flips score {coin_flips:,.0f}. The score counts this. {inference.cure}"
        )


@dataclass(frozen=True)
class Score:
    """A score with what is needed to judge it. ``stderr`` includes the rows' sampling error.

    ``gain_stderr`` is that of the gain over independent columns, for which the rows are paired.
    """

    log_likelihood: float
    stderr: float
    independent_log_likelihood: float | None
    gain_stderr: float | None
    rows: int
    log_z: float
    log_z_stderr: float
    log_z_method: str
    reliable: bool

    def words(self, which: str = "rows") -> str:
        mean = f"{self.log_likelihood:.3f} ± {self.stderr:.3f}"
        lines = [f"log-likelihood: {mean} nats a row, on {self.rows:,} {which}"]
        if (plain := self.independent_log_likelihood) is not None:
            gain = self.log_likelihood - plain
            verdict = (
                f"{abs(gain):.3f} ± {self.gain_stderr:.3f} {'better' if gain > 0 else 'worse'}"
            )
            lines.append(f"independent columns: {plain:.3f}, so the model is {verdict}")
        error = (
            "exact" if self.log_z_method == "exact" else f"± {self.log_z_stderr:.3f} by annealing"
        )
        lines.append(f"log Z: {self.log_z:.3f}, {error}")
        if not self.reliable:
            lines.append("The score is NOT RELIABLE.")
        return "\n".join(lines)


def _independent_scores(dataset: Dataset, counts: Counts) -> Floats:
    layer = dataset.layer
    fields = layer.fields(counts.base_rates)
    return dataset.map_chunks(
        lambda chunk: layer.log_independent(layer.unpack(dataset.scoring_states(chunk)), fields)
    )


def measure(model: BaseMachine, X: Any) -> Score:
    """The score of a model on X, beside that of independent columns."""
    inference = model._inference()
    counts = model._state.counts
    log_z = inference.log_z()
    scores = []
    independent = []
    variance = 0.0
    is_reliable = log_z.reliable
    for part in chunks.in_chunks(X):
        dataset = model._encode(part, unknown_as_missing=True)
        own, stderr, warning = log_likelihoods(inference, dataset, log_z)
        is_reliable = is_reliable and not warning
        scores.append(own + (within := model._state.log_beside_units(dataset)))
        variance += max(stderr**2 - log_z.stderr**2, 0) * len(own) ** 2
        if counts:
            independent.append(within + _independent_scores(dataset, counts))
    each = np.concatenate(scores)
    plain = np.concatenate(independent) if counts else None

    def stderr_of(values: Floats) -> float:
        sampling_error = values.std(ddof=1) / sqrt(len(values)) if len(values) > 1 else inf
        return hypot(sampling_error, log_z.stderr, sqrt(variance) / len(values))

    return Score(
        log_likelihood=float(each.mean()),
        stderr=stderr_of(each),
        independent_log_likelihood=None if plain is None else float(plain.mean()),
        gain_stderr=None if plain is None else stderr_of(each - plain),
        rows=len(each),
        log_z=log_z.value,
        log_z_stderr=log_z.stderr,
        log_z_method=log_z.method,
        reliable=is_reliable,
    )
