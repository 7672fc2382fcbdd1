"""Checkpoints that the release wrote in the middle of a run still load, and train on."""

import shutil

import pytest

from rbmkit import load
from tests.release.inputs import BITS, FILES, FRAME, WEIGHTS, tiny, with_missing
from tests.release.results import assert_as_recorded, recorded

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# Each run was stopped after this many updates, which is within an epoch if that has several.
N_UPDATES = 61
# For each run: its settings, and the arguments of fit.
RUNS = {
    "held-out": ({"early_stopping": True}, {"X": BITS}),
    "past-its-best": (
        {"n_iter": 400, "learning_rate": 0.1, "weight_decay": 0},
        {"X": BITS[:20], "X_val": BITS[200:]},
    ),
    "tempered": ({"n_temperatures": 3}, {"X": BITS}),
    "nce": ({"method": "nce"}, {"X": BITS}),
    "frame": ({"visible": "auto"}, {"X": with_missing(FRAME), "sample_weight": WEIGHTS}),
}
each_run = pytest.mark.parametrize("run", RUNS)


def fit(run, checkpoint):
    settings, arguments = RUNS[run]
    usual = {"n_iter": 40, "learning_rate": "auto", "checkpoint": checkpoint}
    return tiny(**usual | settings).fit(**arguments)


def resume(run, folder):
    return fit(run, shutil.copy(FILES / "checkpoints" / f"{run}.rbm", folder))


def fit_with_zero_weights(checkpoint, X=FRAME):
    """The command holds rows out by giving them a weight of zero."""
    return tiny(visible="auto", checkpoint=checkpoint).fit(X, sample_weight=WEIGHTS * (WEIGHTS > 1))


def answers(run):
    rbm = load(FILES / "checkpoints" / f"{run}.rbm")
    return {"n_updates_": rbm.n_updates_, "transform": rbm.transform(RUNS[run][1]["X"][:4])}


@each_run
def test_a_checkpoint_loads_as_the_model_so_far(run):
    assert_as_recorded(answers(run), recorded("checkpoints.json")[run])


@each_run
def test_a_run_of_the_release_says_that_it_cannot_resume(run, tmp_path):
    with pytest.raises(ValueError, match=r"another version of rbmkit.*warm_start"):
        resume(run, tmp_path)


def test_its_model_trains_on(tmp_path):
    path = shutil.copy(FILES / "checkpoints" / "zero-weights.rbm", tmp_path)
    rbm = load(path).set_params(checkpoint=None, warm_start=True)
    n_epochs = rbm.n_iter_
    assert rbm.fit(FRAME).n_iter_ == n_epochs + rbm.n_iter
