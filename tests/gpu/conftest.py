"""These tests run on a GPU if there is one, and else under Triton's interpreter."""

import os
import warnings

import pytest

from rbmkit.backends import cuda

MISSING = "needs PyTorch and Triton: run `make test-extras`"
# The search for doctests would import these, and with them Triton.
collect_ignore = ["compiling.py", "devices.py"]


@pytest.fixture(scope="session")
def has_gpu():
    is_there = pytest.importorskip("torch", reason=MISSING).cuda.is_available()
    if not is_there:
        # Triton reads this when it is first imported.
        os.environ["TRITON_INTERPRET"] = "1"
    pytest.importorskip("triton", reason=MISSING)
    return is_there


@pytest.fixture
def gpu(has_gpu, monkeypatch):
    from tests.gpu.devices import Interpreter, WatchedGpu

    device = WatchedGpu("cuda") if has_gpu else Interpreter("cpu")
    if has_gpu:
        cuda.find_gpu()
    # The interpreter of Triton 3.6 does this with the bound of each loop.
    warnings.filterwarnings("ignore", "Conversion of an array with ndim > 0", DeprecationWarning)
    monkeypatch.setattr(cuda, "find_gpu", lambda: device)
    return device


@pytest.fixture
def large_tiles(gpu, monkeypatch):
    """Wherever the sizes allow them."""
    monkeypatch.setattr("rbmkit.backends.gpu.layout.MIN_LARGE_TILES", 1)
