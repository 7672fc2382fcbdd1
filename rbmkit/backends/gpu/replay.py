"""Launches that are replayed as CUDA graphs: a small kernel ends sooner than Python launches it.

A graph repeats the addresses and the scalars with which it was captured. So all that changes
between replays, such as keys and rates, is read from the device's memory.
"""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from rbmkit.backends.gpu.device import Gpu
from rbmkit.core.bits import slices

# Triton compiles a kernel again for a pointer that is not a multiple of this.
ALIGNMENT = 16
# Lines are sent so many at a time. That waits for the device, and so lets Ctrl-C through.
PAGE_LINES = 64


class Graphs:
    """A series of launches runs as it is the first time, and as a graph from then on."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._has_run: set[Hashable] = set()
        self._replays: dict[Hashable, Callable[[], None]] = {}

    def run(self, name: Hashable, launches: Callable[[], None]) -> None:
        """Calls with the same ``name`` must make the same launches."""
        if name not in self._has_run:
            launches()
            self._has_run.add(name)
            return
        if name not in self._replays:
            self._replays[name] = self._gpu.capture(launches)
        self._replays[name]()


class Script:
    """A line of numbers for each replay. The present line is always at the same address.

    Each of ``fields`` gives the type and the length of one part of a line.
    """

    def __init__(self, gpu: Gpu, **fields: tuple[DTypeLike, int]) -> None:
        self._gpu = gpu
        self._types = {name: np.dtype(dtype) for name, (dtype, _) in fields.items()}
        self._places = {}
        n_bytes = 0
        for name, (_, length) in fields.items():
            size = self._types[name].itemsize * length
            self._places[name] = slice(n_bytes, n_bytes + size)
            n_bytes += size + -size % ALIGNMENT
        self._line = gpu.zeros(n_bytes, dtype=torch.uint8)
        self._views = {
            name: self._line[place].view(torch.float32 if self._is_float(name) else torch.int64)
            for name, place in self._places.items()
        }

    def _is_float(self, name: str) -> bool:
        return self._types[name] == np.float32

    def __getitem__(self, name: str) -> Tensor:
        return self._views[name]

    def play(self, n_lines: int, **fields: NDArray[Any]) -> Iterator[int]:
        """Make each line in turn the present one, and yield its number."""
        for page in slices(n_lines, PAGE_LINES):
            lines = np.zeros((page.stop - page.start, len(self._line)), np.uint8)
            for name, values in fields.items():
                own = np.ascontiguousarray(values[page], self._types[name])
                lines[:, self._places[name]] = own.reshape(len(lines), -1).view(np.uint8)
            for number, line in enumerate(self._gpu.send(lines).unbind(), page.start):
                self._line.copy_(line)
                yield number
