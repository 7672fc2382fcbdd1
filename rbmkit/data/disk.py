"""Training rows that wait in a temporary file, and are shuffled by blocks.

One pass copies them there, as bits if they are bits. After that the source's own chunks do not
matter: an epoch deals small blocks from all over the file into windows, and shuffles each window.
"""

import tempfile
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import pack_if_binary
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats, Indices
from rbmkit.data import chunks
from rbmkit.data.batches import Batches
from rbmkit.data.dataset import Reader
from rbmkit.data.schema import Schema

# With so many blocks, a class's share of a window is within about 1% of its share of all rows.
WINDOW_BYTES, WINDOW_BLOCKS = 2**26, 2048


class Spill:
    """The rows of X on disk, a ``sample``, and in ``known`` all that a schema needs to see."""

    def __init__(
        self, X: Any, kernels: Kernels, may_pack: bool, most_values: Sequence[int]
    ) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.is_packed = may_pack and self._copy(X, kernels, packs=True, most_values=())
        if not self.is_packed:
            self._copy(X, kernels, packs=False, most_values=most_values)

    def _copy(self, X: Any, kernels: Kernels, packs: bool, most_values: Sequence[int]) -> bool:
        self._file.seek(0)
        self.n_rows, self.has_missing = 0, False
        self.known = np.zeros((0, X.shape[1]), X.dtype)
        sample = []
        for piece in chunks.pieces(X):
            rows = pack_if_binary(piece, kernels) if packs else np.ascontiguousarray(piece)
            if rows is None:
                return False
            self._file.write(rows.data)
            sample.append(piece[chunks.sampled(len(piece), X.shape, self.n_rows)])
            if not packs:
                chunks.check_finite(piece, self.n_rows)
                self.known = chunks.with_witnesses(self.known, piece, most_values)
                self.has_missing |= bool(np.isnan(piece.min()))
            self.n_rows, self.blank = self.n_rows + len(piece), np.zeros_like(rows[:1])
        self.sample = np.concatenate(sample)
        self.known = np.concatenate([self.sample, self.known])
        return True

    def read(self, start: int, stop: int) -> NDArray[Any]:
        rows = np.empty((min(stop, self.n_rows) - start, self.blank.shape[1]), self.blank.dtype)
        self._file.seek(start * self.blank.nbytes)
        self._file.readinto(rows.data)
        return rows

    def take(self, index: Indices, block_rows: int) -> NDArray[Any]:
        rows, order = np.empty((len(index), self.blank.shape[1]), self.blank.dtype), index.argsort()
        for own in np.split(order, np.flatnonzero(np.diff(index[order] // block_rows)) + 1):
            wanted = index[own]
            rows[own] = self.read(wanted[0], wanted[-1] + 1)[wanted - wanted[0]]
        return rows


class SpilledReader(Reader):
    def __init__(self, spill: Spill, schema: Schema, kernels: Kernels) -> None:
        super().__init__(spill.n_rows, schema.units, kernels, np.float32)
        self._spill, self._schema, self.has_missing = spill, schema, spill.has_missing
        self.has_probabilities = not spill.is_packed
        are_floats = self.has_missing or self.units.has_continuous
        row_bytes = max(spill.blank.nbytes, 4 * self.shape[1] if are_floats else self.shape[1] // 8)
        self.block_rows = max(WINDOW_BYTES // WINDOW_BLOCKS // row_bytes, 1)

    def _through(self, index: slice | Indices, view: Callable[[Reader], Rows]) -> Rows:
        if isinstance(index, slice):
            rows = self._spill.read(*index.indices(self.shape[0])[:2])
        else:
            rows = self._spill.take(index, self.block_rows)
        if self._spill.is_packed:
            return rows
        return view(self._schema.read(self._schema.open(rows, self.kernels), is_new=False))

    def values(self, index: slice | Indices) -> Floats:
        return self.units.unpack(self._through(index, lambda part: part.values(slice(None))))

    def inputs(self, index: slice) -> Rows:
        return self._through(index, lambda part: part.inputs(slice(None)))

    def states(self, index: slice | Indices, key: Key) -> Rows:
        return self._through(index, lambda part: part.all_states(key))

    def data(self, weights: Floats | None, base_rates: Floats) -> Batches:
        return WindowedData.of(self, weights, base_rates)


@dataclass(frozen=True, eq=False)
class WindowedData(Batches):
    source: SpilledReader

    def _fetches(self, batch_size: int, key: Key) -> tuple[Indices, list[int]]:
        order, block_rows = self._order(self.n_rows, key), self.source.block_rows
        n_blocks = -(-self.source.shape[0] // block_rows)
        n_windows = -(-n_blocks // WINDOW_BLOCKS)
        dealt = np.random.default_rng(fold(key, 0)).permutation(n_blocks) % n_windows
        windows = dealt.astype(np.min_scalar_type(n_windows))[order // block_rows]
        ends = np.bincount(windows).cumsum() * self.n_batches(batch_size) // self.n_rows
        return order[windows.argsort(kind="stable")], sorted({0, *ends.tolist()})
