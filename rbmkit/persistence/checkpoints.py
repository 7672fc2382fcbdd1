"""Saving a run as it goes, and taking it up again. A checkpoint is a model file with more in it."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

import numpy as np

from rbmkit.core.keys import Key
from rbmkit.core.messages import warn
from rbmkit.core.params import Params, digest
from rbmkit.estimators.intake import Intake
from rbmkit.io import archive
from rbmkit.io.archive import FilePath
from rbmkit.persistence.format1 import schema_tree
from rbmkit.persistence.saving import plain_setting
from rbmkit.training.loop import Cursor, TrainState
from rbmkit.training.monitor import Monitor
from rbmkit.training.snapshots import fixed_noise, restore, snapshot

# Raise this with any change to what a run's state holds or means. Its model still loads.
RUN_VERSION = 1
# A run is saved again after this share of its age, within these seconds; but only so often that
# saving takes this share of the time.
AGE_SHARE, PAUSES, TIME_SHARE = 0.1, (0.5, 60.0), 0.03
_NO_EFFECT = ("checkpoint", "n_threads", "score_tol", "verbose", "warm_start")


class Checkpoint:
    """``key`` is the seed of the run in the file, if there is one."""

    def __init__(self, given: Mapping[str, Any], rows: Intake, start: Params | None) -> None:
        self._path: FilePath = given["checkpoint"]
        self._settings = {k: _stamp(v) for k, v in given.items() if k not in _NO_EFFECT}
        self._data = _digest_of(rows)
        self._start = digest(start).hex() if start else None
        self._due, self._saved = 0.0, None
        self.key: Key | None = None
        if os.path.exists(self._path):
            tree = archive.read(self._path)
            with archive.checking(self._path):
                self._check(tree.get("run"))
                self._saved, self.key = tree["run"], tree["key"]

    def _check(self, run: Any) -> None:
        if run is None:
            fault = "holds a model and no run"
        elif run["version"] != RUN_VERSION:
            fault = "is from another version of rbmkit, though rbmkit.load opens its model"
        elif changed := [k for k, v in self._settings.items() if run["settings"].get(k, v) != v]:
            fault = f"is from a run with another {changed[0]}"
        elif run["data"] != self._data:
            fault = "is from a run on other data"
        elif run["start"] != self._start:
            fault = "is from a run that began at another model"
        else:
            return
        raise archive.RefusedFile(
            f"The checkpoint {self._path} {fault}. Delete it to start afresh, or name another file."
        )

    def resume(self, progress: TrainState, monitor: Monitor, cursor: Cursor) -> Cursor:
        if self._saved is None:
            return cursor
        with archive.checking(self._path):
            state = restore(self._saved["state"], progress.model, fixed_noise(progress))
            for owner, parts in [(progress, state["progress"]), (monitor, state["tracker"])]:
                vars(owner).update(parts)
            return Cursor(**vars(state["cursor"]))

    def save_if_due(
        self,
        progress: TrainState,
        monitor: Monitor,
        cursor: Cursor,
        model: Callable[[], dict[str, Any]],
    ) -> None:
        """Only the first failure is an error. Later, the run is worth more than its copy."""
        start, is_first = perf_counter(), not self._due
        if (start < self._due and not cursor.is_over) or not progress.result().is_in_range():
            return
        state = {
            "progress": {k: v for k, v in vars(progress).items() if k not in ("plan", "key")},
            "tracker": {k: getattr(monitor, k) for k in ("marks", "best", "n_trained", "n_rows")},
            "cursor": cursor,
        }
        run = {
            "version": RUN_VERSION,
            "settings": self._settings,
            "data": self._data,
            "start": self._start,
            "state": snapshot(state, fixed_noise(progress)),
        }
        try:
            archive.write(self._path, model() | {"run": run})
        except OSError as error:
            if is_first:
                raise
            warn(f"The checkpoint could not be renewed, and training goes on: {error}.")
        now = perf_counter()
        pause = float(np.clip(AGE_SHARE * cursor.seconds, *PAUSES))
        self._due = now + max(pause, (now - start) / TIME_SHARE)


def _stamp(setting: Any) -> str:
    return str(getattr(setting, "digest", b"").hex() or json.dumps(plain_setting(setting)))


def _digest_of(rows: Intake) -> str:
    summary = hashlib.sha256(json.dumps(schema_tree(rows.schema)).encode())
    summary.update(b"" if rows.weights is None else rows.weights.tobytes())
    for reader in filter(None, [rows.reader, rows.validation]):
        summary.update(reader.digest())
    return summary.hexdigest()
