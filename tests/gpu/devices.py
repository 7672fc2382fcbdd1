"""A GPU that counts what it is asked for, and a stand-in for one."""

from collections import Counter
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from rbmkit.backends.gpu.device import Gpu

# Every way in which the values of a tensor reach Python or NumPy.
READS = {"numpy", "item", "tolist", "cpu", "__array__", "__bool__", "__int__", "__float__"}
READS |= {"__index__", "__dlpack__", "nonzero"}


class _ReadCounter(TorchFunctionMode):
    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.counts["reads"] += function.__name__ in READS
        return function(*args, **(kwargs or {}))


class _OnlyViews(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function.is_view, f"{function} allocates, copies or computes within a capture"
        return function(*args, **(kwargs or {}))


class WatchedGpu(Gpu):
    """``counts`` has the launches of each kernel from Python, the replays and the bytes sent."""

    def __init__(self, name):
        super().__init__(name)
        self.counts = Counter()

    @contextmanager
    def counting_reads(self):
        """Within it, ``counts["reads"]`` rises with each copy to the host, by `fetch` or not."""
        with _ReadCounter(self.counts):
            yield

    def send(self, array):
        self.counts["bytes sent"] += array.nbytes
        return super().send(array)

    def launch(self, kernel, grid, *arguments, **named):
        self.counts[kernel.fn.__name__] += 1
        self._run(kernel, grid, *arguments, **named)

    def _run(self, kernel, grid, *arguments, **named):
        super().launch(kernel, grid, *arguments, **named)

    def capture(self, launches):
        replay = self._graph(launches)

        def counted():
            self.counts["replays"] += 1
            replay()

        return counted

    def _graph(self, launches):
        return super().capture(launches)


class Interpreter(WatchedGpu):
    """Tensors on the processor. Its graphs are as strict as CUDA's, or stricter.

    A capture runs nothing, and may only launch kernels. A replay has the captured arguments.
    """

    _captured = None

    def _run(self, kernel, grid, *arguments, **named):
        assert all(grid), "CUDA refuses an empty grid"
        if self._captured is None:
            super()._run(kernel, grid, *arguments, **named)
        else:
            self._captured.append((kernel, grid, arguments, named))

    def _graph(self, launches):
        self._captured = captured = []
        try:
            with _OnlyViews():
                launches()
        finally:
            self._captured = None

        def replay():
            for kernel, grid, arguments, named in captured:
                self._run(kernel, grid, *arguments, **named)

        return replay

    def zeros(self, *shape, dtype=torch.float32):
        assert self._captured is None
        return super().zeros(*shape, dtype=dtype)

    def has_room_for_rows(self, n_bytes):
        return True
