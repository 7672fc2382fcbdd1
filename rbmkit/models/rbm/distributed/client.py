"""The user's Dask client, and gathering results in spite of the loss of a worker."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from importlib import import_module
from typing import Any

N_TRIES = 4
RETRY_SECONDS = 0.5
WAITING_SECONDS = 120


def current_client() -> Any:
    try:
        return import_module("distributed").get_client()
    except (ImportError, ValueError) as error:
        raise RuntimeError(
            "device='dask' needs a Dask client. Install rbmkit[dask], and start one with "
            "distributed.Client(); or set device='cpu'."
        ) from error


def start_workers(client: Any) -> Any:
    """Wait for a worker if there is none. It is not retired while the result is held.

    An adaptive cluster starts workers only for tasks, so waiting alone would never end.
    """
    if client.nthreads():
        return None
    future = client.submit(int, pure=False)
    try:
        future.result(timeout=WAITING_SECONDS)
    except TimeoutError as error:
        raise TimeoutError(
            f"No Dask worker came in {WAITING_SECONDS} seconds. Start some, or set device='cpu'."
        ) from error
    return future


def usable_device(device: str) -> str:
    """A task that waited for tasks of its own could block the cluster, so it works alone."""
    if "distributed" not in sys.modules:
        return device
    try:
        import_module("distributed").get_worker()
    except ValueError:
        return device
    return "cpu"


def gather(client: Any, submit: Callable[[bool], list[Any]]) -> list[Any]:
    """Dask reruns a dead worker's tasks, but gives up on those whose scattered input died with it.

    Those are submitted again, as are those that were on their way to it.
    ``submit`` is told whether that is so.
    """
    for attempt in range(N_TRIES - 1):
        try:
            return list(client.gather(submit(attempt > 0)))
        except (CancelledError, OSError):
            time.sleep(RETRY_SECONDS)
    return list(client.gather(submit(True)))
