"""What a GPU does not take is refused by name. These tests need neither PyTorch nor Triton."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rbmkit import RBM, BoltzmannMachine, load
from rbmkit.backends import cuda

BITS = np.random.default_rng(0).integers(2, size=(30, 4))


@pytest.fixture
def idle_gpu(monkeypatch):
    """One that is found, and fails at any work."""
    monkeypatch.setattr(cuda, "find_gpu", object)


def refused(what):
    return pytest.raises(ValueError, match=f"device='cuda' does not take {what}.*device='cpu'")


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        *((RBM, "method", method) for method in ("nce", "pseudolikelihood", "mpf", "masked")),
        (RBM, "hidden", "drelu"),
        (RBM, "optimizer", "natural"),
        (RBM, "sampler", "trajectory"),
        (RBM, "n_temperatures", 3),
        (RBM, "l1", 0.1),
        (BoltzmannMachine, "method", "sml"),
        (BoltzmannMachine, "n_components", 4),
    ],
)
def test_an_argument_is_refused_before_the_rows_are_read(kind, name, value):
    with refused(f"{name}={value!r}. Use {name}="):
        kind(device="cuda", **{name: value}).fit("no rows")


@pytest.mark.parametrize("kind", [RBM, BoltzmannMachine])
@pytest.mark.parametrize("missing", ["torch", "triton"])
def test_a_missing_package_is_named_before_the_rows_are_read(kind, missing, monkeypatch):
    monkeypatch.setattr(cuda, "find_spec", lambda name: name != missing)
    with pytest.raises(RuntimeError, match=f"{missing} is not installed.*device='cpu'"):
        kind(device="cuda").fit("no rows")


@pytest.mark.parametrize(
    ("is_available", "hip", "reason"),
    [(False, None, "no NVIDIA GPU"), (True, "7.0", "no NVIDIA GPU"), (True, None, "T4 is too old")],
)
def test_a_gpu_that_is_absent_or_unsuitable_is_named(is_available, hip, reason, monkeypatch):
    device = SimpleNamespace(
        is_available=lambda: is_available,
        get_device_capability=lambda: (7, 5),
        get_device_name=lambda: "T4",
    )
    torch = SimpleNamespace(cuda=device, version=SimpleNamespace(hip=hip))
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr(cuda, "find_spec", lambda name: True)
    with pytest.raises(RuntimeError, match=f"{reason}.*device='cpu'"):
        cuda.find_gpu()


@pytest.mark.usefixtures("idle_gpu")
def test_columns_and_rows_are_refused_before_training(rng):
    with refused("Gaussian columns, such as column 0"):
        RBM(2, visible="gaussian", device="cuda").fit(rng.normal(size=(30, 2)))
    with refused("missing values"):
        RBM(2, device="cuda").fit(np.where(np.eye(30, 4), np.nan, BITS))
    labels = np.column_stack([np.arange(1290) % 2, np.arange(1290) % 129])
    with refused("a coupled column of over 128 labels, and column 1 has 129"):
        BoltzmannMachine(visible="categorical", device="cuda").fit(labels)
    with refused("a sparse graph of over 8,192 bits"):
        BoltzmannMachine(graph=[(0, 1)], device="cuda").fit(rng.integers(2, size=(20, 8193)))


@pytest.mark.parametrize("kind", [RBM, BoltzmannMachine])
def test_a_saved_model_runs_its_chains_on_the_processor_if_there_is_no_gpu(
    kind, tmp_path, monkeypatch
):
    model = kind(n_iter=0, random_state=0).fit(BITS)
    calls = [
        lambda model: model.sample(5, random_state=0),
        lambda model: model.gibbs(BITS, random_state=0),
        lambda model: model.log_partition("ais", n_steps=20, n_chains=64).value,
    ]
    model.set_params(device="cuda").save(tmp_path / "model")
    model.set_params(device="cpu")
    monkeypatch.setattr(cuda, "find_spec", lambda name: None)
    for call in calls:
        with pytest.warns(UserWarning, match="on the processor.*torch is not installed.*'cpu'"):
            result = call(load(tmp_path / "model"))
        assert_array_equal(result, call(model))


@pytest.mark.usefixtures("idle_gpu")
def test_the_chains_of_other_models_are_refused_and_their_exact_scores_are_not(rng):
    W = rng.normal(size=(2, 4)) / 4
    rbm = RBM.from_params(W, np.zeros(4), np.zeros(2), hidden="gaussian")
    score = rbm.score(BITS)
    assert rbm.set_params(device="cuda").score(BITS) == score
    with refused("hidden='gaussian'"):
        rbm.sample()
    code = -9 * (1 - np.eye(4))
    with refused("the chains of a one-hot code, such as units 0 to 3"):
        BoltzmannMachine.from_params(code, np.zeros(4)).set_params(device="cuda").sample()
    machine = BoltzmannMachine.from_params(0 * code, np.zeros(4), W, np.zeros(2))
    with refused("a BoltzmannMachine with hidden units"):
        machine.set_params(device="cuda").sample()


def test_a_boltzmann_machine_takes_no_cluster():
    with pytest.raises(ValueError, match=r"device.*'cuda'.*'dask'"):
        BoltzmannMachine(device="dask").fit(BITS)


@pytest.mark.usefixtures("idle_gpu")
def test_the_memory_guard_counts_the_couplings_and_the_gradient_that_cross(monkeypatch):
    def refuse(n_bytes, task, cure):
        raise MemoryError(n_bytes)

    def n_bytes_on(device):
        with pytest.raises(MemoryError) as caught:
            BoltzmannMachine(device=device).fit(BITS)
        return caught.value.args[0]

    monkeypatch.setattr("rbmkit.models.boltzmann.memory.require_memory", refuse)
    assert n_bytes_on("cuda") - n_bytes_on("cpu") == 2 * np.zeros((4, 4), np.float32).nbytes
