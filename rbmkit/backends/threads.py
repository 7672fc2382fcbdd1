"""The number of threads and the random key, from an estimator's arguments and the environment."""

import os
from functools import lru_cache
from numbers import Integral

import joblib
import numpy as np
from sklearn.utils import check_random_state

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import choose_kernels
from rbmkit.core.keys import Key, fold

MAX_THREADS = 4096
Seed = int | np.random.RandomState | np.random.Generator | None


@lru_cache
def _usable_cores(affinity: frozenset[int] | None) -> int:
    # joblib reads container quotas from files, which is too slow for every call. The argument
    # makes a change of affinity miss the cache.
    return int(joblib.cpu_count())


def kernels_for(n_threads: int | None) -> Kernels:
    """By default every usable core, or fewer if OMP_NUM_THREADS says so, as in a joblib worker."""
    if n_threads is not None and n_threads > 0:
        return choose_kernels(min(n_threads, MAX_THREADS))
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = _usable_cores(frozenset(os.sched_getaffinity(0)) if has_affinity else None)
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return choose_kernels(min(cores, int(limit)) if limit.isdecimal() and int(limit) else cores)


def key_from(random_state: Seed) -> Key:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**63))
    if isinstance(random_state, Integral):
        return fold(int(random_state) % 2**64, 0)
    return int(check_random_state(random_state).randint(2**63, dtype=np.uint64))
