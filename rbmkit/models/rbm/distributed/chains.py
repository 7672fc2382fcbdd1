"""Chains that are dealt out to workers. Each keeps its number, and so its random numbers."""

from itertools import pairwise
from typing import Any

import numpy as np

from rbmkit.backends.native import choose_kernels
from rbmkit.backends.protocols import ChainJob
from rbmkit.core.bits import Rows
from rbmkit.core.params import Floats
from rbmkit.models.rbm.distributed.client import current_client, gather, start_workers
from rbmkit.models.rbm.native import NativeModel

# Fewer chains than these do not repay fetching the weights.
MIN_CHAINS = 16


def _advance(
    model: NativeModel, job: ChainJob, start: Rows, first_chain: int
) -> tuple[Rows, Floats]:
    own = model.viewing(model.params)
    own.kernels = choose_kernels(1)
    own.first_chain = first_chain
    return job(own, start)


def _task_workers(n_threads: dict[str, int]) -> list[str]:
    """A worker for each task. Left to itself, Dask queues two on one worker while another idles."""
    turns = range(max(n_threads.values(), default=0))
    return [worker for turn in turns for worker, n in n_threads.items() if turn < n]


class ChainDealer:
    """Runs a job on chains as one task for each thread of the cluster."""

    def __init__(self, model: NativeModel) -> None:
        self._model = model.viewing(model.params)
        self._client = current_client()
        self._shared: Any = None

    def __call__(self, job: ChainJob, start: Rows) -> tuple[Rows, Floats]:
        client = self._client

        def submit(is_retry: bool) -> list[Any]:
            if is_retry or self._shared is None:
                self._first_task = start_workers(client)
                # Workers fetch it as they need it. Dask's default replica policy would drop the
                # copies of a broadcast, and its manual says not to combine the two.
                self._shared = client.scatter(self._model, hash=False)
                self._workers = _task_workers(client.nthreads())
            n_tasks = max(min(len(self._workers), len(start) // MIN_CHAINS), 1)
            edges = [len(start) * task // n_tasks for task in range(n_tasks + 1)]
            return [
                client.submit(
                    _advance, self._shared, job, start[first:end], first,
                    pure=False, workers=self._workers[task : task + 1], allow_other_workers=True,
                )
                for task, (first, end) in enumerate(pairwise(edges))
            ]  # fmt: skip

        states, terms = zip(*gather(client, submit), strict=True)
        return np.concatenate(states), np.concatenate(terms, axis=-1)
