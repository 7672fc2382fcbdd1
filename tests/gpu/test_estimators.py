"""Whole fits, scores and samples with ``device="cuda"``."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from rbmkit import RBM, BoltzmannMachine, load
from rbmkit.backends import cuda
from rbmkit.core.keys import row_keys
from rbmkit.inference import sampling
from rbmkit.inference.clamping import anneal_missing
from rbmkit.inference.log_z import exact, modes
from rbmkit.inference.mixing import Mixing
from rbmkit.training.descent import Descent
from rbmkit.training.updates import Updater
from tests import truth
from tests.gpu.models import on_gpu
from tests.potts_truth import PottsTruth
from tests.random_models import estimator, params_of

SOURCE = truth.random_params(6, 2, scale=3)
ROWS = truth.exact_samples(SOURCE, 120)
POTTS = PottsTruth([3, 1, 2], scale=1.5)
SHORT = {"n_iter": 2, "batch_size": 40, "gibbs_steps": 1, "random_state": 0}


@pytest.fixture(autouse=True)
def few_chains(gpu, monkeypatch):
    """The interpreter is slow, and short chains take the same paths through the code."""
    monkeypatch.setattr(sampling, "KEPT_CHAIN_SWEEPS", (2, 2))
    monkeypatch.setattr(cuda, "ANNEALED_CHAINS", 64)
    for name, value in {"N_PROBES": 16, "PROBE_SWEEPS": 2, "CHECK_STEPS": 4}.items():
        monkeypatch.setattr(modes, name, value)


@pytest.fixture
def quick_annealing(monkeypatch):
    """`score` anneals, in passes of four steps."""
    monkeypatch.setattr(exact, "CHEAP_TERMS", 0)
    monkeypatch.setattr("rbmkit.inference.log_z.ais.FIRST_STEPS", 4)
    monkeypatch.setattr("rbmkit.inference.log_z.ais.CHEAP_WORK", 0)


@pytest.fixture
def known_to_mix(monkeypatch):
    def diagnosis(model, seeds, key, show):
        mixing = Mixing(autocorrelation_time=1, r_hat=1, mixed=True, n_steps=0)
        return mixing, model.varied_starts(64, key)

    monkeypatch.setattr("rbmkit.inference.cache.diagnose_mixing", diagnosis)
    monkeypatch.setattr("rbmkit.inference.samples.MIN_BURN_IN", 1)


@pytest.mark.slow
@pytest.mark.usefixtures("quick_annealing")
def test_an_rbm_learns_and_its_annealed_score_is_the_enumerated_one(gpu):
    settings = SHORT | {"n_iter": 12, "learning_rate": 0.2, "score_tol": 0.1}
    rbm = RBM(2, device="cuda", **settings).fit(ROWS)
    params = params_of(rbm)
    true_score = np.log(truth.probabilities(params))[truth.state_numbers(ROWS)].mean()
    rates = ROWS.mean(axis=0)
    independent = np.sum(rates * np.log(rates) + (1 - rates) * np.log1p(-rates))
    assert true_score > independent + 0.1
    n_launches = gpu.counts["draw_hidden"]
    score = rbm.score(ROWS)
    log_z = rbm.log_partition()
    assert (log_z.method, log_z.reliable) == ("ais", True)
    assert gpu.counts["draw_hidden"] > n_launches
    assert abs(score - true_score) < 4 * log_z.stderr < 0.4


@pytest.mark.slow
@pytest.mark.usefixtures("quick_annealing")
def test_a_potts_model_is_that_of_the_processor_and_its_score_the_enumerated_one(gpu):
    X = POTTS.sample(120)
    settings = {"visible": ["categorical", "bernoulli", "categorical"], "random_state": 0}
    there, here = (BoltzmannMachine(device=d, **settings).fit(X) for d in ("cuda", "cpu"))
    assert gpu.counts["condition"] >= there.n_iter_ > 3
    assert_allclose(there.couplings_, here.couplings_, atol=5e-3)
    assert vars(there).keys() == vars(here).keys()
    true_score = np.mean(-there.free_energy(X)) - there.log_partition("exact").value
    score = there.score(X)
    assert gpu.counts["sweep"]
    assert abs(score - true_score) < 4 * there.log_partition().stderr < 0.4


def test_a_given_graph_and_an_l1_penalty_give_the_couplings_of_the_processor():
    settings = {"graph": [(0, 1), (2, 4)], "l1": 0.01, "random_state": 0}
    there, here = (BoltzmannMachine(device=d, **settings).fit(ROWS) for d in ("cuda", "cpu"))
    assert_allclose(there.couplings_, here.couplings_, atol=5e-3)
    assert 0 < np.count_nonzero(there.couplings_) <= 4


def test_a_sparse_graph_is_swept_as_a_dense_one(gpu):
    chain = BoltzmannMachine.from_ising({}, {(k, k + 1): -1.0 for k in range(19)})
    spins = chain.set_params(device="cuda").gibbs(np.ones((64, 20)), 2, random_state=0)
    assert gpu.counts["sweep"] == 1
    # In equilibrium, neighbours agree with the probability σ(2) = 0.88.
    assert 0.84 < np.mean(spins[:, 1:] == spins[:, :-1]) < 0.98


def test_missing_values_are_summed_out_and_drawn_by_clamped_chains(gpu):
    params = truth.random_params(6, 2, scale=2)
    model = on_gpu(params)
    row = np.float32([[1, np.nan, np.nan, 0, np.nan, 1]])
    chains = anneal_missing(model, row, np.full(6, 0.5), row_keys(0, 1), 128, 6)
    agrees = ((truth.all_states(6) == row) | np.isnan(row)).all(axis=1)
    ratios = np.exp(chains.log_weights - logsumexp(truth.log_scores(params)[agrees]))
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / np.sqrt(128) < 0.3
    rbm = estimator(params, ROWS).set_params(device="cuda")
    assert type(rbm._posterior().model) is type(model)


@pytest.mark.usefixtures("known_to_mix")
def test_samples_of_both_models_have_the_enumerated_means(gpu):
    params = truth.random_params(6, 2)
    drawn = estimator(params).set_params(device="cuda").sample(250, random_state=0)
    assert gpu.counts["draw_visible"] >= 5
    assert_allclose(
        drawn.mean(axis=0), truth.probabilities(params) @ truth.all_states(6), atol=0.13
    )
    spins = PottsTruth([1] * 3)
    machine = BoltzmannMachine.from_params(spins.J, spins.b).set_params(device="cuda")
    drawn = machine.sample(250, random_state=0)
    assert gpu.counts["sweep"]
    assert_allclose(drawn.mean(axis=0), spins.p @ spins.states, atol=0.13)


def test_nothing_is_copied_to_the_host_between_two_records(gpu, monkeypatch):
    spans = []
    record = Descent._record

    def recorded(descent, clock):
        spans.append(gpu.counts.copy())
        record(descent, clock)
        assert gpu.counts["reads"] > spans[-1]["reads"]
        gpu.counts.clear()

    monkeypatch.setattr(Descent, "_record", recorded)
    monkeypatch.setattr("rbmkit.models.rbm.gpu.updates.MAX_QUEUED", 2)
    with gpu.counting_reads():
        RBM(2, device="cuda", **SHORT | {"n_iter": 3, "batch_size": 30}).fit(ROWS)
    assert [span["reads"] for span in spans] == [0, 0, 0]
    assert [span["replays"] for span in spans] == [3, 4, 4]
    # After the capture, Python launches no kernel.
    assert {name for name, count in spans[-1].items() if count} == {"replays", "bytes sent"}


def test_a_resumed_run_ends_with_the_same_bits(tmp_path, ctrl_c_when, monkeypatch):
    monkeypatch.setattr("rbmkit.models.rbm.gpu.updates.MAX_QUEUED", 1)
    whole = RBM(2, device="cuda", **SHORT).fit(ROWS)
    rbm = RBM(2, device="cuda", checkpoint=tmp_path / "run", **SHORT)
    with ctrl_c_when(lambda learner: learner.state.n_updates == 4):
        rbm.fit(ROWS)
    assert rbm.n_updates_ == 4
    assert_array_equal(rbm.fit(ROWS).components_, whole.components_)


def test_a_model_has_the_attributes_of_the_processors_and_opens_without_pytorch(tmp_path):
    there, here = (RBM(2, device=d, **SHORT).fit(ROWS).partial_fit(ROWS) for d in ("cuda", "cpu"))
    assert {k: type(x) for k, x in vars(there).items()} == {
        k: type(x) for k, x in vars(here).items()
    }
    assert there.n_updates_ == here.n_updates_ == 9
    there.save(tmp_path / "model")
    (tmp_path / "pickle").write_bytes(pickle.dumps(there))
    program = """if True:
        import pickle, sys, rbmkit
        models = rbmkit.load(sys.argv[1]), pickle.load(open(sys.argv[2], "rb"))
        print([model.score([[1, 0, 0, 1, 1, 0]]) for model in models])
        assert "torch" not in sys.modules
    """
    command = [sys.executable, "-c", program, tmp_path / "model", tmp_path / "pickle"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    assert json.loads(printed) == [there.score([[1, 0, 0, 1, 1, 0]])] * 2
    moved = load(tmp_path / "model").set_params(device="cpu")
    assert moved.partial_fit(ROWS).n_updates_ == 12


def test_a_short_fit_of_weighted_labels_is_that_of_the_loop_in_python(monkeypatch):
    # The processor's native loop draws other random numbers.
    monkeypatch.setattr("rbmkit.models.rbm.devices.RbmUpdater", Updater)
    X = POTTS.sample(256)
    settings = {"visible": "categorical", "optimizer": "sgd", "n_iter": 1, "gibbs_steps": 1}
    there, here = (
        RBM(2, device=d, random_state=0, **settings).fit(X, sample_weight=0.5 + X[:, 0])
        for d in ("cuda", "cpu")
    )
    assert (there.batch_size_, there.n_chains_, there.n_updates_) == (100, 100, 3)
    assert_allclose(there.components_, here.components_, atol=1e-3)


@pytest.mark.parametrize(
    ("call", "cure"),
    [
        (lambda: RBM(2, device="cuda").fit(ROWS), "Lower n_components, batch_size or n_chains"),
        (lambda: estimator(SOURCE).set_params(device="cuda").gibbs(ROWS), "Use a smaller model"),
        (lambda: BoltzmannMachine(device="cuda").fit(ROWS), "Use fewer columns"),
    ],
    ids=["training", "chains", "pseudolikelihood"],
)
def test_running_out_of_memory_gives_a_cure(call, cure, gpu, monkeypatch):
    import torch

    def refuse(*shape, dtype=None):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(gpu, "zeros", refuse)
    with pytest.raises(MemoryError, match=f"too little free memory.*{cure}.*device='cpu'"):
        call()
