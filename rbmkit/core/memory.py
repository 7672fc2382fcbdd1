"""Refuses a model or a table that cannot fit in memory, before any of it is allocated.

Linux and macOS grant more memory than they have, and kill the process once it is used.
"""

import os
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

# A container's limit, in version 2 and version 1 of Linux's control groups.
LIMIT_FILES = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
# Training holds at least this many float32 arrays of the size of the weights.
WEIGHT_COPIES = {"sgd": 3, "natural": 4, "lbfgs": 4, "adam": 7, "auto": 7}


@cache
def total_memory() -> float:
    """In bytes. It is infinite on Windows, where an allocation that is too large fails at once."""
    limits = [float("inf")]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(ImportError):
        resource = import_module("resource")
        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for name in LIMIT_FILES:
        with suppress(ValueError, OSError):
            limits.append(int(Path(name).read_text()))
    return min(limit for limit in limits if limit > 0)


def require_memory(n_bytes: int, task: str, cure: str) -> None:
    if n_bytes > (total := total_memory()):
        raise MemoryError(
            f"{task} needs at least {n_bytes / 2**30:,.1f} GiB of memory, and there are "
            f"{total / 2**30:,.1f} GiB. {cure}."
        )


def require_training_memory(n_weights: int, has_hidden: bool, optimizer: str = "adam") -> None:
    parts = "hidden units, " * has_hidden + "columns or labels"
    n_bytes = 4 * WEIGHT_COPIES[optimizer] * n_weights
    require_memory(n_bytes, "Training this model", f"Use fewer {parts}")
