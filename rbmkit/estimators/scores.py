"""A model's score on some rows, with all that is needed to judge it."""

from dataclasses import dataclass
from math import hypot, inf, sqrt
from typing import Any

import numpy as np

from rbmkit.data import chunks
from rbmkit.estimators import scoring
from rbmkit.estimators.rbm import RBM


@dataclass(frozen=True)
class Score:
    """``stderr`` counts the luck of the rows too, beside log Z and the holes."""

    log_likelihood: float
    stderr: float
    independent_log_likelihood: float | None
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
            verdict = f"{abs(gain):.3f} {'better' if gain > 0 else 'worse'}"
            lines.append(f"independent columns: {plain:.3f}, so the model is {verdict}")
        error = (
            "exact" if self.log_z_method == "exact" else f"± {self.log_z_stderr:.3f} by annealing"
        )
        lines.append(f"log Z: {self.log_z:.3f}, {error}{'' if self.reliable else ', NOT RELIABLE'}")
        return "\n".join(lines)


def measure(model: RBM, X: Any) -> Score:
    log_z, counts = model.log_partition(), model._state.counts
    scores, plain, variance = [], 0.0, 0.0
    for piece in chunks.pieces(X) if chunks.is_outsized(X) else [X]:
        reader = model._read(piece)
        own, stderr = scoring.log_likelihoods(model._inference(), reader, log_z)
        scores.append(own)
        variance += max(stderr**2 - log_z.stderr**2, 0) * len(own) ** 2
        units = reader.units
        for part in reader.parts() if counts else []:
            assert counts
            values = units.unpack(reader.scoring_states(part))
            plain += units.log_independent(values, units.fields(counts.base_rates)).sum()
    each = np.concatenate(scores)
    luck = each.std(ddof=1) / sqrt(len(each)) if len(each) > 1 else inf
    return Score(
        log_likelihood=float(each.mean()),
        stderr=hypot(luck, log_z.stderr, sqrt(variance) / len(each)),
        independent_log_likelihood=float(plain / len(each)) if counts else None,
        rows=len(each),
        log_z=log_z.value,
        log_z_stderr=log_z.stderr,
        log_z_method=log_z.method,
        reliable=log_z.reliable,
    )
