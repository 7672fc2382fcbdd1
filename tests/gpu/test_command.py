"""The command's ``--device``."""

import json

import numpy as np
import pytest

from rbmkit import DBM, RBM, load
from rbmkit.backends import cuda
from rbmkit.cli import main

BITS = np.random.default_rng(0).integers(2, size=(40, 3))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    pytest.importorskip("openpyxl", reason="the command needs it")
    monkeypatch.chdir(tmp_path)
    np.save("bits.npy", BITS)


def test_fit_trains_on_the_gpu_and_score_needs_none(gpu, capsys, monkeypatch):
    monkeypatch.setattr("rbmkit.inference.sampling.KEPT_CHAIN_SWEEPS", (2, 2))
    fit = ["fit", "bits.npy", "--model", "bm", "-o", "m", "--holdout", "0", "--json"]
    assert main([*fit, "--device", "cuda"]) == 0
    assert gpu.counts["condition"]
    assert load("m").device == "cuda"
    capsys.readouterr()
    fitted = load("m").score(BITS)
    monkeypatch.delattr(cuda, "find_gpu")
    assert main(["score", "m", "bits.npy", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["log_likelihood"] == pytest.approx(fitted)


def test_each_command_says_why_it_cannot_use_a_gpu(capsys, monkeypatch):
    monkeypatch.setattr(cuda, "find_spec", lambda name: None)
    np.save("wide.npy", np.tile(BITS, 14))
    # Too large for an exact log Z, so that its score needs chains.
    RBM(40, n_iter=0).fit(np.load("wide.npy")).save("rbm")
    DBM((2, 2), n_iter=0).fit(BITS).save("dbm")
    for line, cause in [
        ("fit bits.npy -o m", "torch is not installed"),
        ("score rbm wide.npy", "torch is not installed"),
        ("sample rbm", "torch is not installed"),
        ("fit bits.npy -o m --method nce", "does not take method='nce'"),
        ("fit bits.npy -o m --model dbm", "--model dbm takes no --device"),
        ("sample dbm", "A DBM takes no --device"),
    ]:
        assert main([*line.split(), "--device", "cuda"]) != 0
        assert cause in capsys.readouterr().err
