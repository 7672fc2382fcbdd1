"""A run that is stopped goes on to the same bits, and no failure damages a file."""

import errno
import os
import signal
import time
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from rbmkit import RBM, RBMClassifier, RBMImputer, load
from tests.typed_truth import table, with_missing


class Killed(BaseException):
    pass


class Disk:
    """A clock on which everything takes hours, so that every update is saved.

    After ``n_saves_left`` more saves, each further one raises ``failure``.
    """

    def __init__(self):
        self.hours = 0
        self.n_saves_left = np.inf
        self.failure = Killed

    def perf_counter(self):
        self.hours += 1
        return 3600.0 * self.hours

    def fsync(self, descriptor):
        self.n_saves_left -= 1
        if self.n_saves_left < 0:
            raise self.failure


@pytest.fixture
def disk(monkeypatch):
    disk = Disk()
    monkeypatch.setattr(time, "perf_counter", disk.perf_counter)
    monkeypatch.setattr(os, "fsync", disk.fsync)
    monkeypatch.setattr("rbmkit.persistence.checkpoints.TIME_SHARE", np.inf)
    return disk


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
def test_a_stopped_run_resumes_to_the_same_bits(settings, digits, tmp_path, disk):
    X = with_missing(table("gbc"), 0.1) if "visible" in settings else digits.train[:300]
    whole, n_updates = RBM(7, n_iter=8, random_state=0, **settings).fit(X), 0
    rbm = clone(whole).set_params(checkpoint=tmp_path / "c")
    for n_more in (0, 5, 1, 7):
        # Each call saves once before its first update.
        disk.n_saves_left, n_updates = n_more + 1, n_updates + n_more
        with pytest.raises(Killed):
            rbm.fit(X)
        assert load(tmp_path / "c").n_updates_ == n_updates
    disk.n_saves_left = np.inf
    assert_array_equal(rbm.fit(X).components_, whole.components_)
    assert_array_equal(rbm.history_["log_likelihood"], whole.history_["log_likelihood"])
    assert (rbm.n_iter_, rbm.score(X)) == (whole.n_iter_, whole.score(X))


@pytest.mark.parametrize("early_stopping", [False, True])
@pytest.mark.parametrize("kind", [RBMClassifier, RBMImputer])
def test_the_classifier_and_the_imputer_resume_too(kind, early_stopping, digits, tmp_path, disk):
    X, y = digits.train[:300].astype(float), digits.train_labels[:300]
    X[::7, ::5] = np.nan
    whole = kind(7, n_iter=8, early_stopping=early_stopping, random_state=0).fit(X, y)
    stopped, disk.n_saves_left = clone(whole).set_params(checkpoint=tmp_path / "c"), 11
    with pytest.raises(Killed):
        stopped.fit(X, y)
    assert type(so_far := load(tmp_path / "c")) is kind
    assert so_far.n_iter_ == 4
    # A run from the start would need 26 saves.
    disk.n_saves_left = 16
    resumed, expected = (getattr(m, "rbm_", m) for m in (stopped.fit(X, y), whole))
    assert_array_equal(resumed.components_, expected.components_)
    with pytest.raises(ValueError, match=f"a run of {kind.__name__}"):
        RBM(7, n_iter=8, checkpoint=tmp_path / "c").fit(X)


def test_a_classifiers_checkpoint_belongs_to_its_labels(digits, tmp_path):
    classifier = RBMClassifier(4, n_iter=1, checkpoint=tmp_path / "c")
    classifier.fit(digits.train, digits.train_labels)
    with pytest.raises(ValueError, match="other data"):
        classifier.fit(digits.train, digits.train_labels[::-1])


def test_a_run_of_another_version_names_warm_start_which_works(digits, tmp_path):
    rbm = RBM(4, n_iter=1, checkpoint=tmp_path / "c").fit(digits.train)
    with zipfile.ZipFile(tmp_path / "c") as file:
        members = {name: file.read(name) for name in file.namelist()}
    with zipfile.ZipFile(tmp_path / "c", "w") as file:
        for name, content in members.items():
            file.writestr(name, content.replace(b'"run":{"version":', b'"run":{"version":9'))
    with pytest.raises(ValueError, match=r"cannot resume.*warm_start=True"):
        rbm.fit(digits.train)
    so_far = load(tmp_path / "c").set_params(warm_start=True, checkpoint=None)
    assert so_far.fit(digits.train).n_iter_ == 2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
def test_twenty_kills_damage_nothing(digits, tmp_path, disk, rng, monkeypatch):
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
    monkeypatch.undo()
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


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_disk_or_a_read_only_folder_loses_nothing(code, digits, tmp_path, disk, monkeypatch):
    rbm, failure = RBM(4, n_iter=1, checkpoint=tmp_path / "c"), OSError(code, "Refused")
    disk.n_saves_left, disk.failure = 1, failure

    def read_only_after_one_save(path, mode="r", *options, open=open, **named):
        if code == errno.EROFS and "x" in mode and not disk.n_saves_left:
            raise failure
        return open(path, mode, *options, **named)

    monkeypatch.setattr("builtins.open", read_only_after_one_save)
    with pytest.warns(UserWarning, match="could not be renewed, and training goes on"):
        assert rbm.fit(digits.train).n_updates_ == 12
    with pytest.raises(OSError, match="Refused"):
        rbm.save(tmp_path / "c")
    assert load(tmp_path / "c").n_updates_ == 0
    assert os.listdir(tmp_path) == ["c"]


def test_the_model_in_an_imputers_checkpoint_has_the_settings_that_it_trained_by(digits, tmp_path):
    imputer = RBMImputer(3, n_iter=2, checkpoint=tmp_path / "c").fit(digits.train[:100])
    assert imputer.rbm_.method == "pseudolikelihood"
    assert load(tmp_path / "c").rbm_.get_params() == imputer.rbm_.get_params()
