"""The memory that a call needs, beyond what the process holds already. Linux only."""

import re
from pathlib import Path


def _kibibytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def with_peak_memory(function):
    """The function's result, and by how many MiB the resident memory rose; NaN if unknown."""
    reset = Path("/proc/self/clear_refs")
    if not reset.exists():
        return function(), float("nan")
    reset.write_text("5")
    before = _kibibytes("VmRSS")
    result = function()
    return result, (_kibibytes("VmHWM") - before) / 1024
