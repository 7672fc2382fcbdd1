"""Sets of visible units, whose joint conditionals make up a generalized pseudolikelihood."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

# The kernel has room for no more.
MAX_BLOCK_SIZE = 16
# Each row keeps a float for each state of each block.
MAX_STATES = 2**24


@dataclass(frozen=True)
class Blocks:
    """Checked index sets. They may overlap, and differ in size."""

    sets: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, given: Iterable[Any], n_units: int) -> Self:
        blocks = cls(tuple(_checked(block, k, n_units) for k, block in enumerate(given)))
        if not blocks.sets:
            raise ValueError("blocks is empty. Give at least one set of columns, or None.")
        if blocks.n_states > MAX_STATES:
            raise ValueError(
                f"The blocks have {blocks.n_states:,} states in all, and at most {MAX_STATES:,} "
                "can be enumerated for each row. Use smaller windows, or a larger stride."
            )
        return blocks

    def __len__(self) -> int:
        return len(self.sets)

    def __iter__(self) -> Iterator[list[int]]:
        return map(list, self.sets)

    @cached_property
    def n_states(self) -> int:
        return sum(1 << len(block) for block in self.sets)

    @cached_property
    def units(self) -> NDArray[np.uint32]:
        return np.array([unit for block in self.sets for unit in block], np.uint32)

    @cached_property
    def starts(self) -> NDArray[np.uint32]:
        return np.cumsum([0, *map(len, self.sets)], dtype=np.uint32)


def _is_index(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _checked(block: Any, number: int, n_units: int) -> tuple[int, ...]:
    units = list(block) if isinstance(block, Iterable) else []
    if not (units and all(map(_is_index, units))):
        raise ValueError(
            f"Block {number} is {block!r}. Make each block a list of column numbers, as in "
            "blocks=[[0, 1], [1, 2, 3]]."
        )
    if outside := [unit for unit in units if not 0 <= unit < n_units]:
        raise ValueError(
            f"Block {number} names column {outside[0]}, but X has {n_units} columns. Use numbers "
            f"from 0 to {n_units - 1}."
        )
    if len(set(units)) < len(units):
        raise ValueError(f"Block {number} names a column twice. Name each once.")
    if len(units) > MAX_BLOCK_SIZE:
        raise ValueError(
            f"Block {number} has {len(units)} variables, and at most {MAX_BLOCK_SIZE} can be "
            "enumerated. Use smaller windows."
        )
    return tuple(sorted(map(int, units)))


def image_windows(
    shape: Sequence[int], window: int | Sequence[int], *, stride: int | Sequence[int] = 1
) -> list[list[int]]:
    """Local windows of images that are flattened row by row, for ``RBM(blocks=...)``.

    Parameters
    ----------
    shape : sequence of int
        The shape of one image, with any number of axes.
    window, stride : int or sequence of int
        The size of a window and the step between two, for all axes or for each. Where the steps
        do not come out even, a last window ends at the image's edge.

    Examples
    --------
    >>> image_windows((2, 3), 2)
    [[0, 1, 3, 4], [1, 2, 4, 5]]
    >>> len(image_windows((28, 28), (2, 2), stride=2))
    196
    """
    lengths = _per_axis("shape", shape, np.size(shape))
    sizes, steps = (
        _per_axis(*given, len(lengths)) for given in [("window", window), ("stride", stride)]
    )
    if any(size > length for size, length in zip(sizes, lengths, strict=True)):
        raise ValueError(f"A window of {window} does not fit an image of {shape}. Make it smaller.")
    spans = [
        [slice(start, start + size) for start in [*range(0, length - size, step), length - size]]
        for length, size, step in zip(lengths, sizes, steps, strict=True)
    ]
    pixels = np.arange(np.prod(lengths)).reshape(lengths)
    return [pixels[place].ravel().tolist() for place in product(*spans)]


def _per_axis(name: str, value: Any, n_axes: int) -> list[int]:
    values = list(value) if isinstance(value, Iterable) else [value] * n_axes
    if not (0 < len(values) == n_axes and all(_is_index(n) and n > 0 for n in values)):
        raise ValueError(
            f"{name} is {value!r}. Give a positive integer for each axis of the image."
        )
    return values
