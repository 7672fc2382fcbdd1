"""The package installs and runs outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rbmkit

ROOT = Path(__file__).parents[1]
PROGRAM = """
import rbmkit
digits = rbmkit.datasets.load_binarized_digits()
print(rbmkit.__file__, rbmkit.RBM(8, random_state=0).fit(digits.train).score(digits.test))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """A new repository with the files that the checkout would commit."""
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs git and a checkout")
    folder = tmp_path / "repository"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = "-c", "user.name=test", "-c", "user.email=test@example.org"
    for arguments in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Copy"]):
        run("git", *arguments, cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel from sdist", "git"])
def test_it_installs_and_runs(repository, tmp_path, source):
    requirement, target = f"git+{repository.as_uri()}", tmp_path / "installed"
    if source != "git":
        run(sys.executable, "-m", "build", repository)
        [requirement] = repository.glob("dist/*.whl")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", target, requirement)
    shutil.rmtree(repository)
    environment = {**os.environ, "PYTHONPATH": str(target)}
    path, score = run(sys.executable, "-c", PROGRAM, cwd=tmp_path, env=environment).rsplit(
        maxsplit=1
    )
    assert Path(path).is_relative_to(target)
    assert (target / "rbmkit" / "py.typed").exists()
    assert (target / "bin" / "rbmkit").exists()
    assert -22 < float(score) < -18


def test_show_versions_names_the_kernels(capsys, monkeypatch):
    monkeypatch.setenv("RBMKIT_ISA", "baseline")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    rbmkit.show_versions()
    shown = capsys.readouterr().out
    assert f"rbmkit: {rbmkit.__version__}" in shown
    assert "kernels: baseline" in shown
    assert "threads: 1" in shown
