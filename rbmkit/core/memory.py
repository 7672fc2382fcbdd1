"""Refuses a model that cannot fit in memory, before any of it is allocated.

Linux and macOS grant more memory than they have, and kill the process once it is used.
"""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

# A container's limit, in version 2 and version 1 of Linux's control groups.
LIMIT_FILES = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


@cache
def total_memory() -> float:
    """In bytes. It is infinite on Windows, where an allocation that is too large fails at once."""
    limits = [float("inf")]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in LIMIT_FILES:
        with suppress(ValueError, OSError):
            limits.append(int(Path(name).read_text()))
    return min(limit for limit in limits if limit > 0)


def require_memory(n_bytes: int, cure: str) -> None:
    if n_bytes > (total := total_memory()):
        raise MemoryError(
            f"Training this model needs at least {n_bytes / 2**30:,.1f} GiB of memory, and there "
            f"are {total / 2**30:,.1f} GiB. {cure}."
        )
