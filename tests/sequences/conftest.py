"""A small family of proteins whose focus has gaps, insertions and a range in its name."""

import numpy as np
import pytest

from rbmkit import BoltzmannMachine
from rbmkit.sequences import read_alignment

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
# Its residues are M101 K102, V103 to W108, g109 s110, and H111 to N118. Column 4 is a gap.
FOCUS = "mkVLA-DEWgsHPYFQRCN"
RESIDUES = "MKVLADEWGSHPYFQRCN"
COLUMNS = "VLA-DEWHPYFQRCN"


def family_text():
    """Columns 2 and 12, which are L104 and Q115, vary together."""
    rng = np.random.default_rng(0)
    rows = np.tile(list(COLUMNS), (400, 1))
    varies = rng.random(rows.shape) < 0.15
    rows[varies] = rng.choice(list(AMINO_ACIDS), varies.sum())
    rows[:, [1, 11]] = np.array([list("LQ"), list("KD"), list("DK")])[rng.integers(3, size=400)]
    others = "".join(f">s{k}\n{''.join(row)}\n" for k, row in enumerate(rows))
    return f">P1/101-118 a title\n{FOCUS}\n>P2/7-21\nVKAGDEWHPYFDRCN\n{others}"


@pytest.fixture(scope="package")
def family_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("family") / "family.a3m"
    path.write_text(family_text())
    return path


@pytest.fixture(scope="package")
def potts(family_file):
    return BoltzmannMachine().fit(read_alignment(family_file))
