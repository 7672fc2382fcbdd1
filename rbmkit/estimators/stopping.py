"""What ``early_stopping`` and ``X_val`` mean for a run."""

from collections.abc import Mapping
from typing import Any

from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key
from rbmkit.data.batches import Batches
from rbmkit.data.dataset import Reader
from rbmkit.training.loop import Plan
from rbmkit.training.monitor import Monitor

HELD_OUT_SHARE = 0.1
MAX_HELD_OUT = 1000
# "auto" holds out no rows from fewer than these, and does not follow a run of fewer updates.
LEAST_ROWS = 250
LEAST_UPDATES = 500


def validation_rows(
    given: Mapping[str, Any],
    data: Batches,
    validation: Reader | None,
    streaming: bool,
    key: Key,
) -> tuple[Batches, Rows | None]:
    """The rows to train on, and those to validate on."""
    if validation:
        return data, validation.all_scoring_states()
    holds_out = given["early_stopping"]
    if isinstance(holds_out, str):
        # Weighted rows are often distinct patterns with their counts, and none can be spared.
        is_ours_to_end = isinstance(given["n_iter"], str) and given["optimizer"] == "adam"
        holds_out = is_ours_to_end and data.n_rows >= LEAST_ROWS and data.weights is None
        holds_out = holds_out and data.can_hold_out
    if streaming or not holds_out:
        return data, None
    if not data.can_hold_out:
        raise ValueError("On a cluster, early_stopping=True cannot hold rows out. Pass X_val.")
    n_held_out = min(int(HELD_OUT_SHARE * data.n_rows), MAX_HELD_OUT)
    if not n_held_out:
        raise ValueError(
            "early_stopping=True holds out a tenth of the rows, and X has too few with any weight. "
            "Pass X_val, or set early_stopping='auto'."
        )
    rest, held_out = data.split(n_held_out, key)
    return rest, held_out.pick(n_held_out, key)


def tracker_for(
    given: Mapping[str, Any], plan: Plan, data: Batches, validation: Rows | None, key: Key
) -> Monitor:
    stops = given["early_stopping"]
    if isinstance(stops, str):
        n_batches = data.n_batches(plan.batch_size)
        is_long = plan.n_epochs is None or plan.n_epochs * n_batches >= LEAST_UPDATES
        stops = validation is not None or (is_long and given["optimizer"] == "adam")
    stops = bool(stops) and not plan.streaming
    return Monitor(data, key, validation, stops or validation is not None, stops)
