"""The rows and the samples that ``check_fit`` and the plot of components set side by side."""

from typing import Any

from numpy.typing import ArrayLike

from rbmkit.backends.threads import Seed
from rbmkit.core.keys import Key, fold
from rbmkit.core.messages import warn
from rbmkit.core.params import Floats
from rbmkit.data.batches import Batches
from rbmkit.data.counts import check_weights, without_empty_rows
from rbmkit.estimators.base import BaseMachine
from rbmkit.inference.fit_check import MAX_ROWS, MIN_ROWS, MIN_SAMPLES


def rows_and_samples(
    estimator: BaseMachine, X: Any, sample_weight: ArrayLike | None, random_state: Seed
) -> tuple[Floats, Floats, Key]:
    """Shuffled rows and independent samples, as values of the visible units; and a spare key."""
    key = estimator._key_for(random_state)
    dataset = estimator._encode(X, unknown_as_missing=True)
    inference = estimator._inference()
    weights = without_empty_rows(dataset, check_weights(sample_weight, dataset.n_rows))
    batches = Batches.of(dataset, weights)
    if (n_rows := min(int(batches.counts.n_rows), MAX_ROWS)) < MIN_ROWS:
        raise ValueError(f"X has {n_rows} rows, too few to compare. Pass at least {MIN_ROWS}.")
    drawn = inference.sample(max(n_rows, MIN_SAMPLES), key)
    if drawn.warning:
        warn(f"The samples may not follow the model: {drawn.warning}. {inference.cure}")
    rows = batches.draw(n_rows, fold(key, 1))
    samples = drawn.rows[: drawn.n_independent]
    return dataset.layer.unpack(rows), inference.observable(samples, key), fold(key, 2)
