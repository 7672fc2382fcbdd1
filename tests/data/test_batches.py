import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rbmkit.core import bits
from rbmkit.data.batches import resample
from tests import truth
from tests.random_models import data_of


@given(st.integers(1, 256), st.integers(1, 300))
def test_an_epoch_holds_every_row_once_in_even_batches(n_rows, batch_size):
    data = data_of(truth.all_states(8)[:n_rows])
    batches = [
        truth.state_numbers(bits.unpack(batch, 8))
        for rows, edges in data.epoch(batch_size, 1)
        for batch in np.split(rows, edges[1:-1])
    ]
    sizes = [len(batch) for batch in batches]
    assert sorted(np.concatenate(batches)) == list(range(n_rows))
    assert max(sizes) <= min(batch_size, min(sizes) + 1)


@given(st.lists(st.integers(0, 50), min_size=1).filter(any), st.integers(1, 200))
def test_resampling_is_within_one_of_the_expected_counts(weights, n_draws):
    weights = np.array(weights, float)
    counts = np.bincount(
        resample(weights, n_draws, np.random.default_rng(0)), minlength=len(weights)
    )
    assert abs(counts - n_draws * weights / weights.sum()).max() < 1


def test_resampling_does_not_keep_step_with_weights_that_repeat(rng):
    drawn = resample(np.tile([0.7, 0.3], 5000), 5000, rng)
    assert abs(np.mean(drawn % 2) - 0.3) < 0.03


@given(st.integers(1, 200))
def test_packing_is_undone_by_unpacking(n_units):
    rows = np.random.default_rng(n_units).integers(2, size=(3, n_units))
    assert (bits.unpack(bits.pack(rows), n_units) == rows).all()
