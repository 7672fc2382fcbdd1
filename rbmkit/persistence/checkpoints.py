"""Saves a fit as it goes, and resumes it. A checkpoint is a model file that also holds the run."""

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
from rbmkit.io.files import FilePath
from rbmkit.persistence.model_files import schema_tree
from rbmkit.persistence.saving import plain_setting
from rbmkit.persistence.snapshots import restore, snapshot
from rbmkit.training.clock import Clock
from rbmkit.training.job import TrainingData
from rbmkit.training.loop import Learner, Recipe

# Raise this with any change to what the state of a recipe or a learner holds or means. The model of
# an older checkpoint still loads.
RUN_VERSION = 2
# A run is saved again after this share of its age, within these seconds; but only so often that
# saving takes this share of the time.
AGE_SHARE = 0.1
PAUSES = (0.5, 60.0)
TIME_SHARE = 0.03
# These arguments cannot change the result, so they may differ when a run is resumed.
_NO_EFFECT = ("checkpoint", "n_threads", "score_tol", "verbose", "warm_start")


class Checkpoint:
    """The file at ``path``. One of another run is refused.

    ``model_tree`` gives the content of a model file of a recipe's model so far. ``key`` is the
    random key of the run in the file, if there is one.
    """

    def __init__(
        self,
        path: FilePath,
        saved_as: str,
        arguments: Mapping[str, object],
        data: TrainingData,
        start: Params | None,
        model_tree: Callable[[Recipe], dict[str, Any]],
    ) -> None:
        self._path = path
        self._model_tree = model_tree
        self._due = 0.0
        self._identity: dict[str, Any] = {
            "version": RUN_VERSION,
            "settings": {k: _stamp(v) for k, v in arguments.items() if k not in _NO_EFFECT},
            "data": _digest_of(data),
            "start": digest(start).hex() if start else None,
        }
        self._saved: Mapping[str, Any] | None = None
        self.key: Key | None = None
        if os.path.exists(path):
            tree = archive.read(path)
            with archive.checking(path):
                self._check(tree, saved_as)
                self._saved = tree["run"]
                self.key = tree["run"]["key"]

    def _check(self, tree: Mapping[str, Any], saved_as: str) -> None:
        run = tree.get("run")
        own = self._identity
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
        elif run["start"] != own["start"]:
            fault = "is from a run that began at another model"
        else:
            return
        raise archive.RefusedFile(
            f"The checkpoint {self._path} {fault}. Delete it to start afresh, or name another "
            "file. rbmkit.load opens its model, and an estimator that has warm_start can train on "
            "from there with warm_start=True and checkpoint=None, or a new file."
        )

    def resume_recipe(self, recipe: Recipe, clock: Clock) -> None:
        if self._saved:
            with archive.checking(self._path):
                recipe.restore_state(restore(self._saved["recipe"]))
                clock.restore_state(self._saved["clock"])

    def resume_stage(self, learner: Learner, clock: Clock) -> None:
        saved = self._saved
        self._saved = None
        if saved:
            with archive.checking(self._path):
                model = learner.model
                state = restore(saved["learner"], model, model.visible, learner.users_part)
                learner.restore_state(state)
                clock.restore_state(saved["clock"])

    def save_if_due(self, recipe: Recipe, learner: Learner, clock: Clock) -> None:
        if time.perf_counter() >= self._due and learner.model.params.is_in_range():
            self.save(recipe, learner, clock)

    def save(self, recipe: Recipe, learner: Learner | None, clock: Clock) -> None:
        """A failure of the first save is an error. A later one warns, and training goes on."""
        began = time.perf_counter()
        run = self._identity | {
            "key": recipe.fitted_state.key,
            "recipe": snapshot(recipe.saved_state()),
            "learner": learner and snapshot(learner.saved_state(), learner.users_part),
            "clock": clock.saved_state(),
        }
        try:
            archive.write(self._path, self._model_tree(recipe) | {"run": run})
        except OSError as error:
            if not self._due:
                raise
            warn(f"The checkpoint could not be renewed, and training goes on: {error}.")
        now = time.perf_counter()
        pause = float(np.clip(AGE_SHARE * clock.seconds, *PAUSES))
        self._due = now + max(pause, (now - began) / TIME_SHARE)


def _stamp(setting: object) -> str:
    return str(getattr(setting, "digest", b"").hex() or json.dumps(plain_setting(setting)))


def _digest_of(data: TrainingData) -> str:
    schema = dict(schema_tree(data.schema))
    # The dtypes do not affect training.
    schema["frame"] = schema["frame"] and schema["frame"] | {"dtypes": None}
    summary = hashlib.sha256(json.dumps(schema).encode())
    for rows in filter(None, [data.batches, data.validation, data.unlabeled]):
        summary.update(rows.digest())
    return summary.hexdigest()
