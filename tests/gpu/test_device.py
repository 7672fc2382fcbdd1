"""What the back end asks of CUDA itself."""

import pytest


@pytest.mark.parametrize("source", ["CUDA error", "Triton Error [CUDA]"])
def test_memory_that_the_driver_lacks_gives_a_cure_and_other_errors_pass(source, gpu):
    with pytest.raises(MemoryError, match="end other programs"), gpu.explaining_memory("it", "Do"):
        raise RuntimeError(f"{source}: out of memory")
    with pytest.raises(RuntimeError, match="misaligned"), gpu.explaining_memory("it", "Do"):
        raise RuntimeError(f"{source}: misaligned address")


def test_a_graph_is_captured_on_the_current_device(gpu):
    import torch

    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    for number in range(2):
        with torch.cuda.device(number):
            count = gpu.zeros(1)
            count.add_(1)
            replay = gpu.capture(lambda count=count: count.add_(1))
            replay()
            replay()
            assert gpu.fetch(count) == 3
