import shlex

import pytest

from rbmkit.cli import main


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys, in_scratch_folder):
    """Gives stdout and stderr. A fit is made as short as can be, unless it names its output."""

    def run(line, status=0):
        line += " -o m --epochs 1 --hidden 2 -q" * (line.startswith("fit") and " -o " not in line)
        capsys.readouterr()
        found = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert found == status, err
        return out, err

    return run
