"""Parameters as the kernels need them: float32, with aligned and padded rows."""

from copy import deepcopy
from typing import Any, Self

import numpy as np

from rbmkit.backends._kernels import PADDING_BIAS, ROW_PADDING, Direction
from rbmkit.core.params import MAX_MAGNITUDE, Floats, Params

CACHE_LINE_BYTES = 64


def _padded_width(n_cols: int) -> int:
    # An odd number of cache lines a row distributes a column over the cache's sets.
    return (-(-n_cols // ROW_PADDING) | 1) * ROW_PADDING


def padded_matrix(n_rows: int, n_cols: int) -> Floats:
    """Zeros, aligned to a cache line. The shape includes the padding."""
    shape = n_rows, _padded_width(n_cols)
    storage = np.zeros(4 * shape[0] * shape[1] + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, np.float32, storage, -storage.ctypes.data % CACHE_LINE_BYTES)


def padded_vector(values: Floats, padding: float = PADDING_BIAS) -> Floats:
    vector = np.empty(_padded_width(len(values)), np.float32)
    vector[: len(values)] = values
    vector[len(values) :] = padding
    return vector


def padded_rows(values: Floats, padding: float = 0) -> Floats:
    matrix = padded_matrix(*values.shape)
    matrix[:, : values.shape[1]] = values
    matrix[:, values.shape[1] :] = padding
    return matrix


class PaddedParams(Params):
    """Parameters whose arrays are views of padded ones. Copies and pickles are padded afresh.

    ``matrix`` is the padded W, and ``rest`` gives the biases and the extras, which are copied.
    """

    def __init__(self, matrix: Floats, rest: Params, padding: float = PADDING_BIAS) -> None:
        b = rest.visible_bias
        c = rest.hidden_bias
        self.matrix = matrix
        self._padding = padding
        self._b = padded_vector(b, padding)
        self._c = padded_vector(c, padding)
        self.up = Direction(matrix, self._c, self._b, len(c))
        extras = deepcopy((rest.visible_extras, rest.hidden_extras))
        super().__init__(matrix[:, : len(c)], self._b[: len(b)], self._c[: len(c)], *extras)
        # An estimator's fitted attributes are these views, so that an edit in place reaches the
        # kernels with no copy.
        self.attributes = self.weights.T, self.visible_bias, self.hidden_bias

    @classmethod
    def copy_of(cls, params: Params, padding: float = PADDING_BIAS) -> Self:
        return cls(padded_rows(params.weights), params, padding)

    @classmethod
    def of(cls, params: Params, padding: float = PADDING_BIAS) -> Self:
        """``params`` with this padding, sharing its memory where possible. For reading only."""
        if not isinstance(params, cls):
            return cls.copy_of(params, padding)
        if params._padding == padding:
            return params
        return cls(params.matrix, params, padding)

    def is_in_range(self) -> bool:
        return self.up.is_within(MAX_MAGNITUDE)

    def empty_down_direction(self) -> Direction:
        """The downward direction, with these biases and a matrix for the transposed weights."""
        matrix = padded_matrix(self.n_hidden, self.n_visible)
        return Direction(matrix, self._b, self._c, self.n_visible)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.copy_of, (self.map(np.asarray), self._padding)
