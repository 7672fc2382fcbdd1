"""A model's answers for whole tables, whose rows may have holes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rbmkit.backends.sums import Query, Side
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import fold
from rbmkit.core.messages import warn
from rbmkit.core.params import Floats, Indices
from rbmkit.data.dataset import Reader
from rbmkit.inference.cache import Inference
from rbmkit.inference.conditionals import Answer, Posterior

# A row's own error may be this many times score_tol, as the errors of rows average out.
TOLERANCES = 2


def refuse(reader: Reader, what: str) -> Reader:
    if reader.has_missing:
        raise ValueError(
            f"X has missing cells, and {what} needs whole rows. Fill them in with impute first; "
            "score_samples and transform take them as they are."
        )
    return reader


def answers(
    posterior: Posterior, reader: Reader, query: Query, skips_blanks: bool = False
) -> Iterator[tuple[slice, Indices, Floats, Answer]]:
    """For each part with holes: which of its rows have them, those rows, and the answer."""
    n_doubtful = 0
    for part in reader.parts() if reader.has_missing else []:
        rows = reader.scoring_states(part)
        is_missing = np.isnan(rows)
        own = np.flatnonzero(is_missing.any(axis=1) & ~(is_missing.all(axis=1) & skips_blanks))
        if len(own):
            answer = posterior.ask(rows[own], replace(query, key=fold(query.key, part.start)))
            n_doubtful += int(answer.is_unreliable.sum())
            yield part, own, rows[own], answer
    check_doubts(n_doubtful)


def check_doubts(n_rows: int) -> None:
    if n_rows:
        warn(
            f"Annealing could not settle the missing cells of {n_rows} row{'s' * (n_rows > 1)}, so "
            "their results are rough, and their scores likely too low. Train a smoother model, "
            "with method='sml' or more weight_decay."
        )


def _without_holes(rows: Rows) -> Rows:
    return rows if bits.are_packed(rows) else np.nan_to_num(rows)


def log_masses(
    inference: Inference, reader: Reader, weights: Floats | None = None
) -> tuple[Floats, float]:
    """Each row's −F with holes summed out, or NaN if it is all holes; and their mean's variance."""

    def whole(part: slice) -> Floats:
        rows = reader.scoring_states(part)
        masses = -inference.model.free_energy(_without_holes(rows))
        return (
            np.where(np.isnan(rows).any(axis=1), np.nan, masses) if reader.has_missing else masses
        )

    masses, errors = reader.map(whole), np.zeros(reader.shape[0])
    if not reader.has_missing:
        return masses, 0.0
    posterior = inference.posterior(TOLERANCES * inference.tolerance)
    for part, own, _, answer in answers(posterior, reader, Query(), skips_blanks=True):
        masses[part][own], errors[part][own] = answer.log_masses, answer.stderrs
    shares = np.full(len(masses), 1 / len(masses)) if weights is None else weights / weights.sum()
    # Equal rows have the same chains, and so the same error.
    _, twins = np.unique(masses, return_inverse=True)
    return masses, float(np.sum(np.bincount(twins, shares * errors) ** 2))


def means(inference: Inference, reader: Reader, layer: Side) -> Floats:
    """Of the hidden units; or of the visible ones, where a cell that is seen is its own mean."""

    def whole(part: slice) -> Floats:
        if layer == "visible":
            return reader.values(part).copy()
        return inference.model.hidden_means(_without_holes(reader.inputs(part)))

    result = reader.map(whole, reader.output_dtype)
    for part, own, rows, answer in answers(inference.posterior(), reader, Query(layer)):
        is_new = np.isnan(rows) if layer == "visible" else True
        result[part][own] = np.where(is_new, answer.means.astype(np.float32), result[part][own])
    return result
