"""Saves a run as it goes, and resumes it. A checkpoint is a model file that also holds the run."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rbmkit.core.keys import Key
from rbmkit.core.messages import warn
from rbmkit.core.params import Params, digest
from rbmkit.io import archive
from rbmkit.persistence.model_files import schema_tree
from rbmkit.persistence.saving import plain_setting
from rbmkit.persistence.snapshots import from_stored_arrays, restore, snapshot, stored_arrays
from rbmkit.training.run import Run, TrainingData

# Raise this with any change to what a run's state holds or means. Its model still loads.
RUN_VERSION = 1
# A run is saved again after this share of its age, within these seconds; but only so often that
# saving takes this share of the time.
AGE_SHARE, PAUSES, TIME_SHARE = 0.1, (0.5, 60.0), 0.03
# These arguments cannot change the result, so they may differ when a run is resumed.
_NO_EFFECT = ("checkpoint", "n_threads", "score_tol", "verbose", "warm_start")
# The stored names of the parts of a run, and of the attributes that are saved of each.
_STATE: tuple[str, ...] = (
    "model",
    "objective_state",
    "optimizer_state",
    "n_epochs",
    "n_updates",
    "records",
)
_STATE += ("rates", "lower")
_MONITOR = {"marks": "recent", "best": "best", "n_trained": "n_trained", "n_rows": "n_scored_rows"}
_MONITOR |= {name: name for name in ("best_pool", "last_pool", "sound", "has_diverged")}
_MONITOR |= {name: name for name in ("n_pseudo_rows", "max_likelihood_rows", "best_lower")}
_PARTS = {"progress": dict(zip(_STATE, _STATE, strict=True)), "tracker": _MONITOR}


class Checkpoint:
    """The file that ``arguments["checkpoint"]`` names. One of another run is refused.

    ``key`` is the random key of the run in the file, if there is one. For a deep model,
    ``earlier`` has the results of the stages that it had finished.
    """

    def __init__(
        self, saved_as: str, arguments: Mapping[str, Any], data: TrainingData, start: Params | None
    ) -> None:
        self._path, self._due, self._saved = arguments["checkpoint"], 0.0, None
        self._identity: dict[str, Any] = {
            "version": RUN_VERSION,
            "settings": {k: _stamp(v) for k, v in arguments.items() if k not in _NO_EFFECT},
            "data": _digest_of(data),
            "start": digest(start).hex() if start else None,
        }
        self.key: Key | None = None
        self.earlier: list[Params] = []
        self._has_restarted = False
        if os.path.exists(self._path):
            tree = archive.read(self._path)
            with archive.checking(self._path):
                self._check(tree, saved_as)
                self._saved, self.key = tree["run"]["state"], tree.get("rbm", tree)["key"]
                self._has_restarted = tree["run"].get("has_restarted", False)
                self.earlier = [from_stored_arrays(*own) for own in tree["run"].get("earlier", [])]

    def _check(self, tree: Mapping[str, Any], saved_as: str) -> None:
        run, own = tree.get("run"), self._identity
        if (
            run
            and "sampler" not in run["settings"]
            and own["settings"].get("optimizer") == '"auto"'
        ):
            # Before there was a choice of samplers, the default optimiser was called "adam".
            own = own | {"settings": own["settings"] | {"optimizer": '"adam"'}}
        if run is None:
            fault = "holds a model and no run"
        elif tree["estimator"] != saved_as:
            fault = f"is from a run of {tree['estimator']}"
        elif run["version"] != RUN_VERSION:
            fault = "is from another version of rbmkit, whose runs this one cannot resume"
        elif changed := [k for k, v in own["settings"].items() if run["settings"].get(k, v) != v]:
            fault = f"is from a run with another {changed[0]}"
        elif run["data"] != own["data"]:
            fault = "is from a run on other data"
            if tree["format"] < archive.FORMAT:
                fault += ", or on this data as an older rbmkit read it"
        elif run["start"] != own["start"]:
            fault = "is from a run that began at another model"
        else:
            return
        raise archive.RefusedFile(
            f"The checkpoint {self._path} {fault}. Delete it to start afresh, or name another "
            "file. rbmkit.load opens its model, and an RBM, a DBM or a DBN can train on from "
            "there with warm_start=True."
        )

    def resume(self, run: Run) -> None:
        if self._saved is None or len(run.earlier) != len(self.earlier):
            return
        if self._has_restarted:
            run.restart()
        with archive.checking(self._path):
            model = run.state.model
            saved = restore(self._saved, model, model.visible, _fixed_noise(run))
            vars(run.cursor).update(vars(saved["cursor"]))
            for owner, (part, names) in zip([run.state, run.monitor], _PARTS.items(), strict=True):
                vars(owner).update({names[key]: value for key, value in saved[part].items()})

    def save_if_due(self, run: Run, tree: Callable[[], dict[str, Any]]) -> None:
        """A failure of the first save is an error. A later one warns, and training goes on."""
        start, is_first = time.perf_counter(), not self._due
        is_due = start >= self._due or run.cursor.is_finished
        if not is_due or not run.state.result().is_in_range():
            return
        parts = {
            part: {key: getattr(owner, name) for key, name in names.items()}
            for owner, (part, names) in zip([run.state, run.monitor], _PARTS.items(), strict=True)
        }
        state = snapshot(parts | {"cursor": run.cursor}, _fixed_noise(run))
        entry = self._identity | {"state": state, "has_restarted": run.cursor.has_restarted}
        entry["earlier"] = list(map(stored_arrays, run.earlier))
        try:
            archive.write(self._path, tree() | {"run": entry})
        except OSError as error:
            if is_first:
                raise
            warn(f"The checkpoint could not be renewed, and training goes on: {error}.")
        now = time.perf_counter()
        pause = float(np.clip(AGE_SHARE * run.cursor.seconds, *PAUSES))
        self._due = now + max(pause, (now - start) / TIME_SHARE)


def _fixed_noise(run: Run) -> Any:
    return getattr(run.state.objective, "fixed", None)


def _stamp(setting: Any) -> str:
    return str(getattr(setting, "digest", b"").hex() or json.dumps(plain_setting(setting)))


def _digest_of(data: TrainingData) -> str:
    schema = dict(schema_tree(data.schema))
    # The dtypes do not affect training, and the first release did not record them.
    schema["frame"] = schema["frame"] and {
        k: x for k, x in schema["frame"].items() if k != "dtypes"
    }
    summary = hashlib.sha256(json.dumps(schema).encode())
    for rows in filter(None, [data.batches, data.validation, data.unlabeled]):
        summary.update(rows.digest())
    return summary.hexdigest()
