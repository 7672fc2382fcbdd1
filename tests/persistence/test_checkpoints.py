"""A run that is stopped goes on to the same bits, and no failure damages a file."""

import errno
import os
import signal
import time
from contextlib import suppress
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rbmkit import RBM, load
from rbmkit.persistence import checkpoints
from rbmkit.training import loop as training
from tests.typed_truth import table, with_holes


@pytest.fixture
def saves_always(monkeypatch):
    monkeypatch.setattr(training, "REPORT_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "PAUSES", (0, 0))
    monkeypatch.setattr(checkpoints, "TIME_SHARE", np.inf)


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    "settings",
    [
        *({"method": method} for method in ("sml", "cd", "nce", "pseudolikelihood", "mpf")),
        {"n_temperatures": 3},
        {"optimizer": "sgd"},
        {"early_stopping": True, "learning_rate": 0.3, "weight_decay": 0},
        {"visible": "auto", "method": "nce"},
    ],
    ids=str,
)
def test_a_stopped_run_goes_on_to_the_same_bits(
    settings, digits, tmp_path, saves_always, monkeypatch
):
    X = with_holes(table("gbc"), 0.1) if "visible" in settings else digits.train[:300]
    whole, step = RBM(7, n_iter=8, random_state=0, **settings).fit(X), training._step
    for last in (0, 5, 6, 13, None):

        def mortal(progress, *others, last=last):
            if progress.n_updates == last:
                raise Killed
            step(progress, *others)

        monkeypatch.setattr(training, "_step", mortal)
        with suppress(Killed):
            (rbm := RBM(**whole.get_params() | {"checkpoint": tmp_path / "c"})).fit(X)
        assert last is None or load(tmp_path / "c").n_updates_ == last
    assert_array_equal(rbm.components_, whole.components_)
    assert_array_equal(rbm.history_["log_likelihood"], whole.history_["log_likelihood"])
    assert (rbm.n_iter_, rbm.score(X)) == (whole.n_iter_, whole.score(X))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
def test_twenty_kills_damage_nothing(digits, tmp_path, saves_always, rng):
    whole = RBM(8, n_iter=150, early_stopping=False, random_state=0).fit(digits.train)
    whole.save(tmp_path / "model")
    rbm, reached = RBM(**whole.get_params() | {"checkpoint": tmp_path / "run"}), set()
    for turn in range(20):
        if not (child := os.fork()):
            try:
                while turn % 4 == 3:
                    whole.save(tmp_path / "model")
                rbm.fit(digits.train)
            finally:
                os._exit(0)
        time.sleep(rng.uniform(0.05, 0.2))
        while not (tmp_path / "run").exists():
            time.sleep(0.01)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        reached.add(load(tmp_path / "run").n_updates_)
        assert_array_equal(load(tmp_path / "model").components_, whole.components_)
    assert len(reached) > 1
    checkpoints.PAUSES = 9, 9
    assert_array_equal(rbm.fit(digits.train).components_, whole.components_)


def test_another_runs_checkpoint_is_refused_and_left_alone(digits, tmp_path):
    rbm = RBM(4, n_iter=1, checkpoint=tmp_path / "c").fit(digits.train)
    before = (tmp_path / "c").read_bytes()
    with pytest.raises(ValueError, match="other data"):
        rbm.fit(digits.train[::-1])
    with pytest.raises(ValueError, match="another n_iter"):
        rbm.set_params(n_iter=2).fit(digits.train)
    assert (tmp_path / "c").read_bytes() == before
    rbm.save(tmp_path / "c")
    with pytest.raises(ValueError, match="holds a model and no run"):
        rbm.fit(digits.train)


@pytest.mark.parametrize(
    ("call", "code"), [("os.fsync", errno.ENOSPC), ("rbmkit.io.files.open", errno.EROFS)]
)
def test_a_full_disk_or_a_read_only_folder_loses_nothing(
    call, code, digits, tmp_path, saves_always, monkeypatch
):
    rbm, step = RBM(4, n_iter=1, checkpoint=tmp_path / "c"), training._step

    def failing_from_now(*arguments):
        monkeypatch.setattr(call, Mock(side_effect=OSError(code, "Refused")), raising=False)
        step(*arguments)

    monkeypatch.setattr(training, "_step", failing_from_now)
    with pytest.warns(UserWarning, match="could not be renewed, and training goes on"):
        assert rbm.fit(digits.train).n_updates_ == 12
    with pytest.raises(OSError, match="Refused"):
        rbm.save(tmp_path / "c")
    assert load(tmp_path / "c").n_updates_ == 0
    assert os.listdir(tmp_path) == ["c"]
