"""The package installs and runs as the README says, from a clone and from a source archive."""

import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
import tarfile
import venv
from pathlib import Path

import pytest

import rbmkit
from rbmkit.backends import _kernels
from tests.test_manual import ROOT, examples_of

PROGRAM = """
import rbmkit
digits = rbmkit.datasets.load_binarized_digits()
print(rbmkit.__file__)
print(rbmkit.RBM(8, n_iter=50, random_state=0).fit(digits.train).score(digits.test))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def clone(tmp_path):
    """A folder with the files that the checkout would commit, and so with nothing compiled."""
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs git and a checkout")
    folder = tmp_path / "clone"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


@pytest.fixture
def python(tmp_path, monkeypatch):
    """The Python of a new environment, which borrows this one's libraries and compiles quickly."""
    venv.create(tmp_path / "venv", symlinks=True)
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    # Optimising takes most of a build's time. The last -O counts, and CFLAGS would come too early.
    compiler = tmp_path / "cc"
    real = os.environ.get("CC") or sysconfig.get_config_var("CC")
    compiler.write_text(f'#!/bin/sh\nexec {real} "$@" -O0\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    # A checkout on this path would be imported in place of the installed package.
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return tmp_path / "venv" / "bin" / "python"


def test_an_unbuilt_source_tree_says_how_to_build_it(clone):
    command = [sys.executable, "-c", "import rbmkit"]
    done = subprocess.run(command, cwd=clone, capture_output=True, text=True)
    assert re.match(r"ImportError: .*not compiled.*pip install -e \.", done.stderr.splitlines()[-1])


@pytest.mark.slow
def test_the_readme_s_example_runs_in_the_clone_after_the_readme_s_install(clone, python):
    [install] = re.findall(r"^pip install[^#\n]*", (clone / "README.md").read_text("utf-8"), re.M)
    run(python, "-m", *shlex.split(install), cwd=clone)
    # Unoptimised, the example takes minutes, so the checkout's build of the same sources stands in.
    [built] = clone.glob("rbmkit/backends/_kernels*.so")
    shutil.copy(_kernels.__file__, built)
    shown = run(python, "-c", examples_of(clone / "README.md")[0], cwd=clone)
    assert -20 < float(shown.split()[0]) < -15
    assert rbmkit.__version__ in run(python.with_name("rbmkit"), "--version")


@pytest.mark.slow
def test_the_source_archive_is_complete_and_its_wheel_runs(clone, python, tmp_path):
    files = {path.relative_to(clone) for path in clone.rglob("*") if path.is_file()}
    run(sys.executable, "-m", "build", clone)
    [archive], [wheel] = clone.glob("dist/*.tar.gz"), clone.glob("dist/*.whl")
    with tarfile.open(archive) as opened:
        packed = {Path(*Path(name).parts[1:]) for name in opened.getnames()}
    assert {path.parts[0] for path in files - packed} <= {".ci", ".github", ".gitignore"}

    run(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", wheel)
    shutil.rmtree(clone)
    path, score = run(python, "-c", PROGRAM, cwd=tmp_path).splitlines()
    assert Path(path).is_relative_to(python.parents[1])
    assert Path(path).with_name("py.typed").exists()
    assert python.with_name("rbmkit").exists()
    assert -23 < float(score) < -18


@pytest.fixture
def build_as_for_msvc(clone, tmp_path):
    """Runs setup.py with a gcc for some target, or with none. That gcc only prints its flags."""
    pytest.importorskip("Cython")
    pytest.importorskip("setuptools", minversion="77")
    folder = tmp_path / "bin"
    folder.mkdir()
    # Translating the real module would take most of the time.
    (clone / "rbmkit/backends/_kernels.pyx").write_text("")

    def build(target):
        if target:
            script = f'[ "$1" = -dumpmachine ] && echo {target} && exit\necho "gcc got $*"\nexit 1'
            (folder / "gcc").write_text(f"#!/bin/sh\n{script}\n")
            (folder / "gcc").chmod(0o755)
        command = [sys.executable, "setup.py", "build_ext", "--compiler=msvc"]
        done = subprocess.run(
            command, cwd=clone, env={"PATH": str(folder)}, capture_output=True, text=True
        )
        return done.stdout + done.stderr

    return build


def test_a_build_for_msvc_takes_mingw(build_as_for_msvc):
    assert re.search(r"gcc got .*-DMS_WIN64", build_as_for_msvc("x86_64-w64-mingw32"))


@pytest.mark.parametrize("target", [None, "x86_64-pc-cygwin", "i686-w64-mingw32"])
def test_a_build_for_msvc_without_mingw_says_what_to_install(build_as_for_msvc, target):
    message = build_as_for_msvc(target).splitlines()[-1]
    assert re.match(f"error: .*MSVC lacks.*{target or 'does not run'}.*Install MinGW-w64", message)


def test_public_names_are_listed_before_their_first_use_and_others_do_not_exist():
    assert set(rbmkit.__all__) <= set(
        run(sys.executable, "-c", "import rbmkit; print(*dir(rbmkit))").split()
    )
    assert not hasattr(rbmkit, "RBN")


def test_show_versions_names_the_kernels(capsys, monkeypatch):
    monkeypatch.setenv("RBMKIT_ISA", "baseline")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    rbmkit.show_versions()
    shown = capsys.readouterr().out
    assert f"rbmkit: {rbmkit.__version__}" in shown
    assert "kernels: baseline" in shown
    assert "threads: 1" in shown
