import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rbmkit import RBM, image_windows


@given(st.integers(3, 9), st.integers(3, 9), st.integers(1, 3), st.integers(1, 3), st.data())
def test_windows_are_rectangles_that_cover_the_image(height, width, tall, wide, data):
    stride = data.draw(st.integers(1, min(tall, wide)))
    windows = image_windows((height, width), (tall, wide), stride=stride)
    assert set().union(*windows) == set(range(height * width))
    assert len(set(map(tuple, windows))) == len(windows)
    for window in windows:
        rows, columns = np.divmod(window, width)
        assert (np.ptp(rows) + 1, np.ptp(columns) + 1, len(window)) == (tall, wide, tall * wide)


@pytest.mark.parametrize(
    ("window", "message"), [(5, "does not fit"), (0, "positive"), ((2, 2, 2), "each axis")]
)
def test_a_bad_window_is_refused(window, message):
    with pytest.raises(ValueError, match=message):
        image_windows((4, 4), window)


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([[0], range(40)], "Block 1 has 40 variables, and at most 16"),
        ([[0, 64]], "column 64, but X has 64"),
        ([[-1]], "column -1"),
        ([[1, 1]], "twice"),
        ([[0.5]], "column numbers"),
        ([[]], "column numbers"),
        ([], "empty"),
        ([range(16)] * 300, "states in all"),
    ],
)
def test_bad_blocks_are_refused(digits, blocks, message):
    with pytest.raises(ValueError, match=message):
        RBM(4, method="pseudolikelihood", blocks=blocks).fit(digits.train)


def test_columns_in_no_block_are_reported(digits):
    with pytest.warns(UserWarning, match="4 of the 64 columns, such as column 60"):
        RBM(4, method="pseudolikelihood", blocks=image_windows((60,), 2), n_iter=1).fit(
            digits.train
        )


def test_a_block_learns_the_shares_of_modes_that_no_single_flip_joins():
    rows = np.repeat(np.arange(1000)[:, None] % 10 == 0, 2, axis=1) ^ np.array([False, True])
    rbm = RBM(4, method="pseudolikelihood", blocks=[[0, 1]], random_state=0).fit(rows)
    assert np.exp(rbm.score_samples([[1, 0], [0, 1]])) == pytest.approx([0.1, 0.9], abs=0.02)
