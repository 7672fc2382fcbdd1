"""Parameters as the kernels need them: float32, with aligned and padded rows."""

from typing import Any, Self

import numpy as np

from rbmkit.backends._kernels import PADDING_BIAS, ROW_PADDING, Layer
from rbmkit.params import Floats, Params

CACHE_LINE_BYTES = 64


class _Storage(np.ndarray[Any, np.dtype[np.uint8]]):
    """Memory that holds one padded matrix. The type lets a view be traced back to it."""

    offset: int
    padded_shape: tuple[int, int]

    def matrix(self) -> Floats:
        return np.ndarray(self.padded_shape, np.float32, self, self.offset)


def _padded_width(n_cols: int) -> int:
    # An odd number of cache lines a row spreads a column over the cache's sets.
    return (-(-n_cols // ROW_PADDING) | 1) * ROW_PADDING


def _address(array: np.ndarray[Any, Any]) -> int:
    return int(array.__array_interface__["data"][0])


def padded_matrix(n_rows: int, n_cols: int) -> Floats:
    """Zeros, with the padding showing."""
    shape = n_rows, _padded_width(n_cols)
    storage = np.zeros(4 * shape[0] * shape[1] + CACHE_LINE_BYTES, np.uint8).view(_Storage)
    storage.offset, storage.padded_shape = -_address(storage) % CACHE_LINE_BYTES, shape
    return storage.matrix()


def padded_vector(values: Floats, padding: float = PADDING_BIAS) -> Floats:
    vector = np.empty(_padded_width(len(values)), np.float32)
    vector[: len(values)] = values
    vector[len(values) :] = padding
    return vector


def _matrix_behind(weights: Floats) -> Floats | None:
    """The padded matrix, if ``weights`` is the view of all its rows that we handed out."""
    owner = weights.base
    while isinstance(owner, np.ndarray) and not isinstance(owner, _Storage):
        owner = owner.base
    if not isinstance(owner, _Storage):
        return None
    matrix = owner.matrix()
    same = (
        weights.dtype == np.float32
        and weights.strides == matrix.strides
        and len(weights) == len(matrix)
        and _address(weights) == _address(matrix)
    )
    return matrix if same else None


class PaddedParams(Params):
    """Parameters whose arrays are views of padded ones. Copies and pickles are padded afresh."""

    def __init__(self, matrix: Floats, b: Floats, c: Floats, padding: float = PADDING_BIAS) -> None:
        self._padding = padding
        self._b, self._c = padded_vector(b, padding), padded_vector(c, padding)
        self.up = Layer(matrix, self._c, self._b, len(c))
        super().__init__(matrix[:, : len(c)], self._b[: len(b)], self._c[: len(c)])

    @classmethod
    def copy_of(cls, params: Params, padding: float = PADDING_BIAS) -> Self:
        matrix = padded_matrix(params.n_visible, params.n_hidden)
        matrix[:, : params.n_hidden] = params.weights
        return cls(matrix, params.visible_bias, params.hidden_bias, padding)

    @classmethod
    def view_of(cls, params: Params) -> Self:
        """As `copy_of`, but sharing weights that are already padded. For reading only."""
        matrix = _matrix_behind(params.weights)
        if matrix is None:
            return cls.copy_of(params)
        return cls(matrix, params.visible_bias, params.hidden_bias)

    @classmethod
    def zero_gradient(cls, n_visible: int, n_hidden: int) -> Self:
        matrix = padded_matrix(n_visible, n_hidden)
        return cls(matrix, np.zeros(n_visible), np.zeros(n_hidden), padding=0)

    def empty_down_layer(self) -> Layer:
        """A layer with these biases, and room for the transposed weights."""
        matrix = padded_matrix(self.n_hidden, self.n_visible)
        return Layer(matrix, self._b, self._c, self.n_visible)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.copy_of, (Params(*self.arrays), self._padding)

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy_of(self, self._padding)
