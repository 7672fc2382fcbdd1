"""Finding a GPU. No other module imports CuPy or PyTorch."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from rbmkit.backends.device import Device


def torch_device(device: str) -> Device:
    xp = import_module("array_api_compat.torch")
    return Device(xp, device, xp.float32, lambda tensor: np.asarray(tensor.cpu().numpy()))


def find_gpu() -> Device:
    """The current device of PyTorch or, failing that, of CuPy."""
    reason = "neither PyTorch nor CuPy is installed"
    if not find_spec("array_api_compat"):
        reason = "array-api-compat is not installed"
    elif (has_torch := find_spec("torch")) and import_module("torch").cuda.is_available():
        return torch_device("cuda")
    elif (has_cupy := find_spec("cupy")) and (cupy := import_module("cupy")).is_available():
        xp: Any = import_module("array_api_compat.cupy")
        return Device(xp, cupy.cuda.Device(), xp.float32, cupy.asnumpy)
    elif has_torch or has_cupy:
        reason = "no GPU was found"
    raise RuntimeError(
        f"device='cuda' cannot be used: {reason}. Set device='cpu'; or on a machine with an NVIDIA "
        "GPU, install rbmkit[cuda], and CuPy or a CUDA build of PyTorch."
    )
