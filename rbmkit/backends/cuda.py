"""Finding a GPU, and refusing what it cannot do. This needs neither PyTorch nor Triton."""

from collections.abc import Collection, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, NoReturn

from rbmkit.core.messages import warn
from rbmkit.units import Layer

if TYPE_CHECKING:
    from rbmkit.backends.gpu.device import Gpu

# The kernels rely on the tensor cores and the asynchronous copies of Ampere.
MIN_CAPABILITY = (8, 0)
# Annealing runs so many chains each way. Fewer would leave most of a large GPU idle.
ANNEALED_CHAINS = 1024


class NoGpuError(RuntimeError):
    """This machine has no GPU that the back end can use."""


def find_gpu() -> "Gpu":
    """PyTorch's current device."""
    for package in "torch", "triton":
        if not find_spec(package):
            _give_up(f"{package} is not installed")
    import torch

    if not torch.cuda.is_available() or torch.version.hip:
        _give_up("PyTorch finds no NVIDIA GPU")
    if torch.cuda.get_device_capability() < MIN_CAPABILITY:
        _give_up(f"the {torch.cuda.get_device_name()} is too old")
    from rbmkit.backends.gpu.device import Gpu

    return Gpu("cuda")


def gpu_for_chains() -> "Gpu | None":
    """A fitted model may have come from another machine, and must work here too."""
    try:
        return find_gpu()
    except NoGpuError as error:
        warn(f"The chains of this model run on the processor. {error}")
        return None


def _give_up(reason: str) -> NoReturn:
    raise NoGpuError(
        f"device='cuda' cannot be used: {reason}. Set device='cpu'; or install rbmkit[cuda] on a "
        "machine with an NVIDIA GPU of compute capability 8.0 or more."
    )


def refuse(what: str, cure: str = "") -> NoReturn:
    """``cure`` is any other than to use the processor."""
    cures = f"{cure}, or set" if cure else "Set"
    raise ValueError(f"device='cuda' does not take {what}. {cures} device='cpu'.")


def check_arguments(given: Mapping[str, object], taken: Mapping[str, Collection[object]]) -> None:
    """``taken`` has the values that a GPU takes, for each argument that it restricts."""
    for name, values in taken.items():
        if given[name] not in values:
            refuse(f"{name}={given[name]!r}", f"Use {name}={' or '.join(map(repr, values))}")


def check_columns(layer: Layer) -> None:
    if layer.has_continuous:
        number = int(layer.columns_of("gaussian").argmax())
        refuse(f"Gaussian columns, such as column {number}", "Make them 'ordinal' in visible")
