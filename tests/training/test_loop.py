"""What the one loop gives to every estimator."""

import re
import warnings
from inspect import signature

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from rbmkit import DBM, DBN, RBM, BoltzmannMachine, RBMClassifier, RBMImputer, load
from rbmkit.core.advice import Advice
from rbmkit.core.arguments import RULES
from rbmkit.models.boltzmann.model import PairwiseModel
from tests.persistence.test_checkpoints import Killed, disk  # noqa: F401
from tests.potts_truth import PottsTruth

MACHINES = [
    BoltzmannMachine(),
    BoltzmannMachine(l1=0.01),
    BoltzmannMachine(l1="ebic"),
    BoltzmannMachine("sml", n_iter=10),
    BoltzmannMachine("cd", n_iter=10, l1=0.01),
    BoltzmannMachine(n_components=3, n_iter=15),
]
ESTIMATORS = [
    *MACHINES,
    RBM(5, n_iter=10),
    RBM(5, n_iter=10, sampler="trajectory"),
    RBMClassifier(5, n_iter=10),
    RBMImputer(5, n_iter=10),
    DBM((5, 4), n_iter=10),
    DBN((5, 4), n_iter=10),
]
pytestmark = pytest.mark.filterwarnings("ignore:Hidden layer 2 has gone unused")


@pytest.fixture(scope="module")
def rows():
    true = PottsTruth((1,) * 7, 2.0)
    return true.states[np.random.default_rng(0).choice(len(true.p), 400, p=true.p)].astype(float)


def with_holes(rows):
    return np.where(np.random.default_rng(1).random(rows.shape) < 0.1, np.nan, rows)


def fit(estimator, rows, **settings):
    return estimator.set_params(random_state=0, **settings).fit(rows, rows[:, 0] > 0)


@pytest.mark.slow
@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("machine", MACHINES, ids=repr)
def test_a_machine_stopped_in_any_stage_resumes_to_the_same_bits(
    machine, has_missing, rows, tmp_path, disk  # noqa: F811
):  # fmt: skip
    rows = with_holes(rows) if has_missing else rows
    whole, resumed = fit(clone(machine), rows), clone(machine)
    n_stops = 0
    while not hasattr(resumed, "couplings_"):
        disk.n_saves_left = 3 + n_stops
        try:
            fit(resumed, rows, checkpoint=tmp_path / "c")
        except Killed:
            n_stops += 1
            assert load(tmp_path / "c").couplings_.shape == (7, 7)
    assert n_stops > 1
    assert_array_equal(resumed.couplings_, whole.couplings_)
    assert (resumed.n_iter_, resumed.l1_) == (whole.n_iter_, whole.l1_)


@pytest.mark.parametrize("machine", MACHINES, ids=repr)
def test_ctrl_c_keeps_a_machine_that_has_learned(machine, rows, tmp_path, ctrl_c_when):
    n_reports = iter(range(10**6))
    machine = clone(machine)
    with ctrl_c_when(lambda learner: next(n_reports) >= (40 if machine.l1 == "ebic" else 5)):
        fit(machine, rows, checkpoint=tmp_path / "c")
    assert machine.score(rows) > BoltzmannMachine(n_iter=0).fit(rows).score(rows) + 0.01


@pytest.mark.parametrize("n_iter", [1, 2, 5])
@pytest.mark.parametrize("l1", [0, 0.01, "ebic"])
def test_n_iter_limits_all_fits_of_the_pseudolikelihood_together(l1, n_iter, rows):
    with pytest.warns(ConvergenceWarning, match="Raise n_iter"):
        machine = fit(BoltzmannMachine(l1=l1, n_iter=n_iter), with_holes(rows))
    assert machine.n_iter_ == len(machine.history_["updates"]) == n_iter


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_the_progress_bar_only_rises_and_ends_full(estimator, rows, monkeypatch, capsys):
    shown, update = [], tqdm.update
    monkeypatch.setattr("rbmkit.training.loop.REPORT_SECONDS", 0)
    monkeypatch.setattr(tqdm, "update", lambda bar, n: (update(bar, n), shown.append((bar, bar.n))))
    fit(clone(estimator), rows, verbose=1)
    bars, shares = zip(*shown, strict=True)
    assert len(set(map(id, bars))) == 1
    assert (np.diff(shares) >= 0).all()
    assert shares[-1] == pytest.approx(1)
    assert len({round(share, 2) for share in shares}) > 4
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_max_time_is_that_of_the_whole_fit(estimator, rows, monkeypatch):
    """Here each look at the clock takes a millisecond."""
    ticks = iter(range(10**6))
    monkeypatch.setattr("time.perf_counter", lambda: next(ticks) / 1000)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit(clone(estimator), rows, n_iter="auto", max_time=0.5)
    converges = estimator in MACHINES[:3]
    assert (0 if converges else 400) < next(ticks) < 550


@pytest.mark.parametrize("method", ["", "sml", "cd"])
@pytest.mark.parametrize("kind", [RBM, RBMClassifier, RBMImputer, BoltzmannMachine, DBM, DBN])
def test_advice_on_modes_names_only_parameters_that_the_estimator_has(kind, method):
    own = set(signature(kind).parameters)
    named = set(re.findall(r"\w+", Advice(own, method, True).for_modes)) & set(RULES)
    assert named
    assert named <= own


@pytest.mark.parametrize(
    "estimator",
    [DBM((5, 4)), DBN((5, 4)), BoltzmannMachine("sml"), RBMImputer(5, method="sml")],
    ids=repr,
)
def test_so_do_the_warnings_of_a_failed_fit(estimator, rows):
    with pytest.warns(ConvergenceWarning) as warned:
        fit(clone(estimator), rows, learning_rate=30.0, weight_decay=0, n_iter=20)
    words = re.findall(r"\w+", " ".join(str(warning.message) for warning in warned))
    assert "learning_rate" in words
    assert set(words) & set(RULES) - {"hidden"} <= set(estimator.get_params())


@pytest.mark.parametrize(
    "estimator", [*MACHINES, BoltzmannMachine("mean_field", l1="ebic")], ids=repr
)
def test_a_finished_runs_checkpoint_holds_the_fitted_machine(estimator, rows, tmp_path):
    machine = fit(clone(estimator), rows, checkpoint=tmp_path / "c")
    assert machine.couplings_.any()
    assert_array_equal(load(tmp_path / "c").couplings_, machine.couplings_)
    assert_array_equal(clone(machine).fit(rows).couplings_, machine.couplings_)


def test_it_holds_the_model_that_early_stopping_has_kept(digits, tmp_path):
    rbm = RBM(16, n_iter=1500, weight_decay=0, gibbs_steps=1, learning_rate=0.03, random_state=0)
    rbm.set_params(checkpoint=tmp_path / "c").fit(digits.train[:100], X_val=digits.valid)
    assert rbm.n_updates_ < rbm.history_["updates"][-1]
    assert_array_equal(load(tmp_path / "c").components_, rbm.components_)
    assert_array_equal(
        clone(rbm).fit(digits.train[:100], X_val=digits.valid).components_, rbm.components_
    )


@pytest.mark.filterwarnings("ignore:The pseudolikelihood had not converged")
@pytest.mark.parametrize("n_iter", [0, 5, "auto"])
def test_a_warm_search_for_a_graph_keeps_the_old_one_until_it_has_a_better(n_iter, rows):
    machine = fit(BoltzmannMachine(l1="ebic"), rows)
    before = machine.couplings_
    fit(machine, rows, warm_start=True, n_iter=n_iter)
    assert before.any()
    np.testing.assert_allclose(machine.couplings_, before, atol=0.02)


def test_drawing_missing_values_keeps_to_max_time(rows, monkeypatch):
    """Here a row takes a millisecond to complete, and nothing else takes time."""
    seconds, complete = [0.0], PairwiseModel.completed

    def timed(model, rows, *others):
        seconds[0] += len(rows) / 1000
        return complete(model, rows, *others)

    monkeypatch.setattr(PairwiseModel, "completed", timed)
    monkeypatch.setattr("time.perf_counter", lambda: seconds[0])
    with pytest.warns(ConvergenceWarning, match="only some rows"):
        machine = fit(BoltzmannMachine(max_time=8), with_holes(rows.repeat(25, axis=0)))
    assert seconds[0] < 8
    assert machine.score(rows) > BoltzmannMachine().fit(rows).score(rows) - 0.1
