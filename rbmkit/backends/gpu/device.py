"""All that the back end asks of a GPU: memory, copies, launches and CUDA graphs."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# A process may capture one graph at a time.
_CAPTURING = threading.Lock()
# Rows stay on the device if they take at most this share of its free memory.
ROWS_SHARE = 0.5


class Gpu:
    """Work is queued on PyTorch's current stream. `send` and `fetch` wait until it is done."""

    def __init__(self, name: str) -> None:
        self._device = torch.device(name)

    def zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.zeros(shape, dtype=dtype, device=self._device)

    def send(self, array: NDArray[Any]) -> Tensor:
        """Keys and packed bits arrive as int64, as PyTorch has few operations for uint64."""
        own = np.array(array, order="C")
        own = own.view(np.int64) if own.dtype == np.uint64 else own
        return torch.from_numpy(own).to(self._device)

    def fetch(self, tensor: Tensor) -> NDArray[Any]:
        """The only way to the host."""
        return np.asarray(tensor.to("cpu", copy=True).numpy())

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **named: Any) -> None:
        # Triton warns of a change in its default.
        kernel[grid](*arguments, **named, enable_fp_fusion=True)

    def capture(self, launches: Callable[[], None]) -> Callable[[], None]:
        """A function that replays what ``launches`` would launch, with the very same arguments.

        The kernels must have run before, as loading one is not allowed within a capture.
        """
        graph = torch.cuda.CUDAGraph()
        # PyTorch's own stream for captures stays on the device of the first capture.
        stream = torch.cuda.Stream()
        capturing = torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")
        with _CAPTURING, _without_collection(), capturing:
            launches()
        replay: Callable[[], None] = graph.replay
        return replay

    def has_room_for_rows(self, n_bytes: int) -> bool:
        unclaimed, _ = torch.cuda.mem_get_info()
        cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return bool(n_bytes <= ROWS_SHARE * (unclaimed + cached))

    @contextmanager
    def explaining_memory(self, task: str, cure: str) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            # Only PyTorch's allocator has a class for this. A context, a graph and a kernel that
            # Triton loads need memory too.
            if not (isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)):
                raise
            raise MemoryError(
                f"The GPU has too little free memory for {task}. {cure}, end other programs that "
                "use the GPU, or set device='cpu'."
            ) from error


@contextmanager
def _without_collection() -> Iterator[None]:
    """The garbage collector might destroy an older graph, which would spoil a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
