"""The native loop makes the updates that the readable objectives and optimisers make."""

import copy
import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

from rbmkit import DBN, RBM, BoltzmannMachine
from rbmkit.backends._kernels import Kernels
from rbmkit.backends.padded import PaddedParams
from rbmkit.backends.training import ContrastiveRun, Jumps, TrainingPlan
from rbmkit.backends.weights import KernelWeights
from rbmkit.core import bits
from rbmkit.core.keys import fold
from rbmkit.core.params import Params
from rbmkit.models.boltzmann.general import general_params, machine_of
from rbmkit.models.boltzmann.model import PairwiseModel
from rbmkit.models.rbm.native import NativeModel
from rbmkit.training.completion import Completion
from rbmkit.training.native import NativeUpdater
from rbmkit.training.updates import Updater
from rbmkit.units import Layer

SETTINGS = [
    {"method": method, "optimizer": optimizer, "gibbs_steps": n_steps, "batch_size": batch_size}
    for method in ("sml", "cd")
    for optimizer in ("adam", "sgd")
    # Dot products, tables, and flips.
    for n_steps, batch_size in [(1, 3), (1, 70), (3, 20)]
]
each_setting = pytest.mark.parametrize("settings", SETTINGS, ids=lambda s: str([*s.values()]))


def table(mix, n_rows=143):
    """Related columns of bits, categories and ordinal numbers."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(n_rows, 1)) + rng.normal(size=(n_rows, len(mix)))
    makers = {
        "b": lambda x, k: np.where(x > 0, "yes", "no"),
        "c": lambda x, k: np.array(list("pqrst"))[x.argsort().argsort() * (3 + k % 3) // n_rows],
        "o": lambda x, k: x,
    }
    return pd.DataFrame({f"{m}{k}": makers[m](values[:, k], k) for k, m in enumerate(mix)})


@pytest.fixture
def checked_updates(monkeypatch, instruction_set):
    """Every other native update is also made in Python, and must agree. Lists their errors."""
    errors, natively = [], NativeUpdater._update_natively

    def update(updater, rows, edges, key):
        state = updater.state
        if state.n_updates % 2:
            return natively(updater, rows, edges[:2], key)
        before = state.model.params.map(np.copy)
        twin = Updater(copy.copy(state), updater.settings, updater.batches)
        for name in "model", "optimizer_state":
            setattr(twin.state, name, copy.deepcopy(getattr(state, name)))
        twin.fraction_done = updater.fraction_done
        twin.update(rows[edges[0] : edges[1]], fold(key, state.n_updates))
        if not natively(updater, rows, edges[:2], key):
            return 0
        chains = [own.objective_state for own in (state, twin.state)]
        assert_array_equal(*(x[0] if isinstance(x, tuple) else x for x in chains))
        # Adam's first steps have the same size whatever the gradient, and magnify any rounding.
        if state.n_updates > 4 or state.optimizer_state is None:
            errors.append(error_of(before, state.model.params, twin.state.model.params))
            assert error_of(before, state.result(), twin.state.result()) < 0.05
        return 1

    monkeypatch.setenv("RBMKIT_ISA", instruction_set)
    # Under small weights, the hidden means hardly differ by more than their rounding.
    monkeypatch.setattr("rbmkit.models.rbm.starting.MAX_INITIAL_WEIGHT", 0.6)
    monkeypatch.setattr("rbmkit.training.monitor.WORSE_NATS", np.inf)
    monkeypatch.setattr("rbmkit.models.rbm.native.pays_to_round", lambda run, _: run.approximate)
    for module in "contrast", "updates":
        # The two kinds of jumps have different random numbers.
        monkeypatch.setattr(f"rbmkit.models.boltzmann.{module}.MIN_JUMP_RATE", 2)
    monkeypatch.setattr("rbmkit.training.native.can_keep", lambda *_: False)
    monkeypatch.setattr(NativeUpdater, "_update_natively", update)
    return errors


def error_of(before, native, readable):
    """The largest error of a step in W, b and c, as a share of that step."""
    return max(
        np.linalg.norm(own - other) / (np.linalg.norm(other - old) + 1e-4)
        for old, own, other in zip(before.arrays, native.arrays, readable.arrays, strict=True)
    )


def assert_agree(errors):
    """The gradient's terms are rounded at random, to 1 part in 126 or finer."""
    assert errors
    assert max(errors) < 0.05


@each_setting
@pytest.mark.parametrize(
    ("columns", "n_hidden"), [("", 19), ("", 131), ("bc", 19), ("bcc", 259), ("obco", 37)]
)
def test_an_rbm_matches_the_loop_in_python(settings, columns, n_hidden, digits, checked_updates):
    n_rows = min(143, 5 * settings["batch_size"] - 1)
    X = table(columns)[:n_rows] if columns else digits.train[:n_rows]
    options = {"visible": "auto", "weight_decay": 0.01, "learning_rate": 0.005, "n_iter": 3}
    RBM(n_hidden, random_state=0, **options | settings).fit(X)
    assert_agree(checked_updates)


@pytest.mark.parametrize(("batch_size", "n_chains"), [(600, 600), (600, 7), (30, 700)])
def test_it_matches_with_many_rows_on_either_side(batch_size, n_chains, digits, checked_updates):
    sizes = {"batch_size": batch_size, "n_chains": n_chains}
    RBM(40, optimizer="sgd", n_iter=1, random_state=0, **sizes).fit(digits.train[: 2 * batch_size])
    assert_agree(checked_updates)


@pytest.mark.parametrize("columns", ["b" * 330, "bcb" * 70, "co" * 35])
def test_it_matches_on_strips_of_visible_units(columns, checked_updates):
    rbm = RBM(260, visible="auto", n_iter=2, batch_size=30, gibbs_steps=2, n_threads=2)
    rbm.fit(table(columns))
    assert_agree(checked_updates)


def test_it_matches_on_a_stream_and_with_records_inside_epochs(digits, checked_updates):
    rbm = RBM(9, n_iter=1, batch_size=30, n_chains=7, gibbs_steps=2, random_state=0)
    rbm.fit(digits.train, X_val=digits.valid).partial_fit(digits.test)
    assert_agree(checked_updates)


def test_it_restarts_the_same_chains_beside_missing_values(digits, checked_updates):
    X = np.where(np.eye(200, 64), np.nan, digits.train[:200])
    RBM(9, batch_size=20, random_state=0).partial_fit(X)
    assert_agree(checked_updates)


@pytest.mark.filterwarnings("ignore:.*(short|converged|too few)")
@pytest.mark.parametrize("method", ["sml", "cd"])
@pytest.mark.parametrize("n_hidden", [0, 21])
@pytest.mark.parametrize("columns", ["b" * 19, "bcbcc", "obcoo"])
def test_a_boltzmann_machine_matches_the_loop_in_python(columns, n_hidden, method, checked_updates):
    options = {"visible": "auto", "n_iter": 4, "batch_size": 40, "random_state": 0}
    BoltzmannMachine(n_components=n_hidden, method=method, **options).fit(table(columns))
    assert_agree(checked_updates)


def test_the_gains_of_linear_relations_match(checked_updates):
    X = table("obcoo").mask(np.eye(143, 5, dtype=bool))
    BoltzmannMachine(n_components=8, visible="auto", n_iter=6, batch_size=40).fit(X)
    assert_agree(checked_updates)


def test_kept_rows_give_the_result_of_fetched_ones(monkeypatch):
    rbm, X = RBM(20, visible="auto", n_iter=3, batch_size=30, random_state=0), table("obco")
    weights = np.arange(len(X)) % 3
    kept = rbm.fit(X, sample_weight=weights).components_
    monkeypatch.setattr("rbmkit.training.native.can_keep", lambda *_: False)
    assert_array_equal(rbm.fit(X, sample_weight=weights).components_, kept)


@pytest.mark.filterwarnings("ignore:Hidden layer")
def test_rows_that_are_drawn_are_not_kept(digits, monkeypatch):
    """Grey levels give the first layer new bits in each epoch, as that layer gives the second."""
    train, seen = KernelWeights.train, {64: set(), 30: set()}

    def recording(model, trainer, run):
        seen[model.visible.n_units].update(map(bytes, run.rows))
        train(model, trainer, run)

    monkeypatch.setattr(KernelWeights, "train", recording)
    DBN((30, 4), n_iter=3, random_state=0).fit(0.2 + 0.6 * digits.train[:50])
    assert min(map(len, seen.values())) > 50


@pytest.mark.filterwarnings("ignore:Training diverged")
def test_weights_that_outgrow_16_bits_are_trained_in_python(digits, monkeypatch):
    def fit():
        rbm = RBM(131, optimizer="sgd", n_iter=0, gibbs_steps=6, warm_start=True, random_state=0)
        rbm.fit(digits.train).components_[0, 30:32] = 600, -600
        return rbm.set_params(n_iter=1).fit(digits.train)

    native = fit()
    monkeypatch.setattr(NativeUpdater, "is_native", False)
    assert native.n_updates_ > 0
    assert_array_equal(native.components_, fit().components_)


def fitted_arrays(model, X):
    return model.fit(X)._state.training.result().arrays


def wide_rows(kind):
    if kind == "bits":
        return np.random.default_rng(0).random((210, 300)) < 0.3
    X = table("bcb" * 70 if kind == "table" else "oc" * 35, 210)
    return X.mask(np.random.default_rng(0).random(X.shape) < 0.2 * (kind == "missing"))


@pytest.mark.parametrize("kind", ["bits", "table", "missing"])
@pytest.mark.parametrize("settings", SETTINGS[2::2], ids=lambda s: str([*s.values()]))
def test_neither_threads_nor_the_length_of_calls_change_the_result(settings, kind, monkeypatch):
    X = wide_rows(kind)[: 7 * settings["batch_size"]]
    rbm = RBM(400, visible="auto", n_iter=1, n_threads=1, random_state=0, **settings)
    alone = fitted_arrays(rbm, X)
    monkeypatch.setattr("rbmkit.training.native.GROWTH", 1)
    for n_threads in 2, 6:
        together = fitted_arrays(rbm.set_params(n_threads=n_threads), X)
        assert all(map(np.array_equal, alone, together))


@pytest.mark.parametrize("kind", ["bits", "missing"])
def test_nor_do_they_for_a_boltzmann_machine(kind, monkeypatch):
    X = pd.DataFrame(wide_rows(kind)).iloc[:, :24]
    machine = BoltzmannMachine(n_components=200, visible="auto", n_iter=3, random_state=0)
    alone = machine.set_params(n_threads=1).fit(X).components_
    monkeypatch.setattr("rbmkit.training.native.GROWTH", 1)
    assert_array_equal(machine.set_params(n_threads=3).fit(X).components_, alone)


def run_of(rows, n_updates, batch_size, **options):
    """Plain SGD, on the rows in turn. With no learning rate, only chains and draws change."""
    defaults = {"free": None, "learning_rate": 0, "key": 0}
    return ContrastiveRun(
        rows=rows,
        order=np.arange(n_updates * batch_size, dtype=np.uintp) % len(rows),
        edges=np.arange(n_updates + 1, dtype=np.uintp) * batch_size,
        fractions_done=np.zeros(n_updates),
        is_streaming=False,
        batch_size=batch_size,
        n_updates=0,
        weight_decay=0,
        adam=None,
        restart_share=0,
        **defaults | options,
    )


def test_a_rare_hidden_unit_has_an_unbiased_gradient(instruction_set):
    """Its mean is a twentieth of what a term resolves, and would always round to 0."""
    params = Params(np.zeros((1, 4000)), np.array([-30.0]), np.full(4000, -8.0))
    model = NativeModel(PaddedParams.copy_of(params), Kernels(instruction_set, 1))
    plan = TrainingPlan(max_batch=256, n_chains=0, n_steps=1, n_completing=0)
    model.train(model.trainer(plan), run_of(bits.pack(np.ones((256, 1))), 1, 256, learning_rate=1))
    assert_allclose(model.params.weights.mean(), expit(-8), rtol=0.03)


# Three bits, a group of three levels, and another bit.
LAYER = Layer(["bernoulli"] * 3 + ["categorical", "bernoulli"], [1, 1, 1, 3, 1])
STATES = np.array(
    [
        [a, b, c, *np.eye(3)[level], d]
        for a, b, c, d, level in itertools.product(*[range(2)] * 4, range(3))
    ]
)


def small_model(kind, instruction_set, rng):
    """A model, and the probability of each of the `STATES`."""
    n_hidden = 0 if kind == "visible" else 3
    W, b, c = rng.normal(size=(7, n_hidden)), rng.normal(size=7) / 2, rng.normal(size=n_hidden)
    J = np.triu(rng.normal(size=(7, 7)), 1) * (kind != "rbm")
    J[3:6, 3:6] = 0
    logs = STATES @ b + np.sum(STATES @ J * STATES, 1) + np.logaddexp(0, STATES @ W + c).sum(1)
    kernels = Kernels(instruction_set, 2)
    if kind == "rbm":
        return NativeModel(PaddedParams.copy_of(Params(W, b, c)), kernels, LAYER), softmax(logs)
    return machine_of(general_params(J + J.T, b, W, c), kernels, LAYER), softmax(logs)


def assert_drawn_from(rows, probabilities):
    shares = (bits.unpack(rows, 7)[:, None] == STATES).all(axis=2).mean(axis=0)
    assert shares.sum() == pytest.approx(1)
    errors = np.sqrt(probabilities / len(rows)) + 1 / len(rows)
    assert np.all(abs(shares - probabilities) < 5 * errors)


@pytest.mark.parametrize("kind", ["rbm", "visible", "general"])
def test_missing_values_are_drawn_given_the_observed_ones(kind, instruction_set, rng):
    model, probabilities = small_model(kind, instruction_set, rng)
    is_free = np.array([1, 0, 1, 1, 1, 1, 0], bool)
    rows = bits.pack(np.tile(STATES[-1], (8000, 1)))
    free = bits.pack(np.tile(is_free, (8000, 1)))
    plan = TrainingPlan(max_batch=400, n_chains=5, n_steps=1, n_completing=3)
    chains = bits.zeros(5, 3) if kind == "rbm" else rows[:5].copy()
    model.train(model.trainer(plan), run_of(rows, 160, 400, free=free, chains=chains))
    probabilities *= (STATES[-1] == STATES)[:, ~is_free].all(axis=1)
    assert_drawn_from(rows, probabilities / probabilities.sum())


@pytest.mark.parametrize("kind", ["visible", "general"])
def test_jumps_keep_the_distribution_and_cross_where_sweeps_cannot(kind, instruction_set, rng):
    model, probabilities = small_model(kind, instruction_set, rng)
    # The first three bits are tied so that no single one can flip.
    model.params.weights[:3, :3] += 40 * (1 - np.eye(3))
    model.params.visible_bias[:3] -= 40
    probabilities *= np.ptp(STATES[:, :3], axis=1) == 0
    rows = bits.pack(STATES[probabilities > 0])
    chains = np.tile(rows[0], (6000, 1))
    plan = TrainingPlan(
        max_batch=len(rows), n_chains=len(chains), n_steps=1, n_completing=0, n_anchors=100
    )
    jumps = Jumps(age=0, rate=1, min_rate=0, share=2)
    model.train(model.trainer(plan), run_of(rows, 60, len(rows), chains=chains, jumps=jumps))
    assert jumps.age == 60
    assert 0 < jumps.rate < 1
    assert_drawn_from(chains, probabilities / probabilities.sum())


@pytest.mark.parametrize("is_made", [False, True], ids=["before a call", "after a call"])
def test_ctrl_c_leaves_the_count_and_the_chains_of_the_weights(is_made, digits, monkeypatch):
    train, states, finished = KernelWeights.train, [], []

    def interrupted(model, trainer, run):
        if is_made or len(states) < 2:
            train(model, trainer, run)
            finished.append(len(run.edges) - 1)
        states.append(run.chains.copy())
        if len(states) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(KernelWeights, "train", interrupted)
    rbm = RBM(9, method="sml", batch_size=10, n_iter=5, early_stopping=False, random_state=0)
    with pytest.raises(KeyboardInterrupt):
        rbm.fit(digits.train)
    state = rbm._state.training
    assert rbm.n_updates_ == state.optimizer_state.n_steps == sum(finished)
    assert_array_equal(state.objective_state, states[-1])
    assert np.array_equal(states[-1], states[-2]) != is_made


def test_a_short_fit_anneals_only_the_rows_that_it_uses(digits, monkeypatch):
    X = np.where(np.eye(600, 64)[np.arange(600) % 64], np.nan, digits.train[:600])
    rbm = RBM(9, n_iter=1, batch_size=50, warm_start=True, early_stopping=False).fit(X)
    prepare, n_drawn = Completion.prepare, []

    def counting(completion, *arguments):
        n_batches = prepare(completion, *arguments)
        n_drawn.append(completion.is_drawn.sum())
        return n_batches

    monkeypatch.setattr(Completion, "prepare", counting)
    rbm.set_params(n_iter=2).fit(X)
    assert n_drawn[:12] == list(range(50, 601, 50))


def test_a_large_batch_of_a_boltzmann_machine_takes_memory_in_proportion(instruction_set, rng):
    """A score for each pair of 200,000 chains and rows would take 320 GB."""
    model, _ = small_model("visible", instruction_set, rng)
    rows = bits.pack(np.tile(STATES[0], (200_000, 1)))
    sizes = {"max_batch": len(rows), "n_chains": len(rows), "n_anchors": 4}
    jumps = Jumps(age=0, rate=1, min_rate=0, share=2)
    trainer = model.trainer(TrainingPlan(n_steps=1, n_completing=0, **sizes))
    model.train(trainer, run_of(rows, 1, len(rows), chains=rows.copy(), jumps=jumps))
    assert jumps.age == 1


def test_a_boltzmann_machine_sweeps_even_a_few_missing_values_three_times(monkeypatch):
    trainer, n_sweeps = PairwiseModel.trainer, set()

    def recording(model, plan):
        n_sweeps.add(plan.n_completing)
        return trainer(model, plan)

    monkeypatch.setattr(PairwiseModel, "trainer", recording)
    X = table("b" * 19).mask(np.eye(143, 19, dtype=bool))
    BoltzmannMachine(n_components=4, visible="auto", n_iter=2, random_state=0).fit(X)
    assert n_sweeps == {3}
