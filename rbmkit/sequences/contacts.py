"""The coupled pairs of a focus's residues, as a table and in the files of other programs."""

from textwrap import wrap
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.core.arguments import FLAG, NONE, integer, one_of
from rbmkit.core.messages import warn
from rbmkit.core.params import Floats
from rbmkit.data.focus import Placement
from rbmkit.estimators.density import ShallowModel
from rbmkit.estimators.inspection import schema_of
from rbmkit.inference.couplings import strongest_pairs
from rbmkit.io.files import FilePath, replacing_by_name

FORMATS = ("evcouplings", "casp")
# CASP's contact is between 0 and 8 Å, and it takes so many residues a line.
CONTACT_RANGE = "0 8"
CASP_LINE = 50


def _focus_of(model: Any) -> Placement:
    if not isinstance(model, ShallowModel):
        raise TypeError(f"model is a {type(model).__name__}. Pass a BoltzmannMachine or an RBM.")
    if not (focus := schema_of(model).focus):
        raise ValueError(
            "The model has no focus sequence to number its residues. Fit it on an alignment's "
            "file, or on the frame that read_alignment gives, and keep its columns' numbers."
        )
    return focus


def coupled_residues(
    model: Any, *, top: int | None = None, min_separation: int = 1, corrected: bool = True
) -> pd.DataFrame:
    """The pairs of the focus's residues by their ``coupling_strengths``, the strongest first.

    Parameters
    ----------
    model : BoltzmannMachine or RBM
        Fitted on an alignment. Columns in which its focus has a gap are left out.
    top : int, optional
        The number of pairs. By default, all that are coupled.
    min_separation : int, default=1
        The least difference of a pair's residue numbers. Contacts usually take 5.
    corrected : bool, default=True
        Whether to subtract the average product.

    Returns
    -------
    DataFrame
        The residues' numbers ``i`` and ``j``, their ``strength``, their letters ``A_i`` and
        ``A_j``, and the alignment's ``column_i`` and ``column_j``.
    """
    (integer(1) | NONE).check("top", top)
    integer(1).check("min_separation", min_separation)
    FLAG.check("corrected", corrected)
    focus = _focus_of(model)
    if focus.doubt:
        warn(focus.doubt)
    own = np.ix_(focus.columns, focus.columns)
    matrix = model.coupling_strengths(corrected=corrected)[own]
    i, j, strengths = strongest_pairs(matrix, focus.numbers, min_separation)
    residues = pd.DataFrame({"A": focus.letters, "column": schema_of(model).names})
    first, second = (residues.iloc[focus.columns[ends[:top]]] for ends in (i, j))
    return pd.DataFrame(
        {
            "i": focus.numbers[i[:top]],
            "j": focus.numbers[j[:top]],
            "strength": np.float32(strengths[:top]),
            "A_i": first.A.to_numpy(),
            "A_j": second.A.to_numpy(),
            "column_i": first.column.to_numpy(),
            "column_j": second.column.to_numpy(),
        }
    )


def _evcouplings_lines(model: ShallowModel, pairs: pd.DataFrame) -> list[str]:
    """The columns i, A_i, j, A_j, fn and cn: the norm of the couplings, and the corrected one."""
    columns = pd.Index(schema_of(model).names)
    ends = columns.get_indexer(pairs.column_i), columns.get_indexer(pairs.column_j)
    norms: Floats = model.coupling_strengths(corrected=False)[ends]
    return [
        f"{i} {a} {j} {b} {norm:.6f} {strength:.6f}"
        for i, a, j, b, norm, strength in zip(
            pairs.i, pairs.A_i, pairs.j, pairs.A_j, norms, pairs.strength, strict=True
        )
    ]


def _casp_lines(focus: Placement, pairs: pd.DataFrame) -> list[str]:
    """CASP counts from 1 in the sequence that the file holds, and wants scores from 0 to 1."""
    pairs = pairs[pairs.strength > 0]
    shift = focus.start - 1
    shares = pairs.strength / pairs.strength.max()
    return [
        "PFRMAT RR",
        f"TARGET {focus.name}",
        "AUTHOR rbmkit",
        f"REMARK Residue 1 here is residue {focus.start} of the protein.",
        "METHOD Couplings of a Boltzmann machine, as shares of the strongest.",
        "MODEL 1",
        *wrap(focus.sequence, CASP_LINE),
        *(
            f"{i - shift} {j - shift} {CONTACT_RANGE} {share:.6f}"
            for i, j, share in zip(pairs.i, pairs.j, shares, strict=True)
        ),
        "END",
    ]


def couplings_text(model: ShallowModel, pairs: pd.DataFrame, format: str) -> str:
    """The file of some `coupled_residues`."""
    is_casp = format == "casp"
    lines = _casp_lines(_focus_of(model), pairs) if is_casp else _evcouplings_lines(model, pairs)
    return "".join(f"{line}\n" for line in lines)


def write_couplings(
    model: Any, path: FilePath, format: str, *, top: int | None = None, min_separation: int = 1
) -> None:
    """Write `coupled_residues` for another program.

    Parameters
    ----------
    format : {"evcouplings", "casp"}
        The first is the list that plmc writes, and that EVcouplings' ``read_raw_ec_file`` opens.
        The second is CASP's RR format. It counts the focus's residues from 1, and has each positive
        strength as a share of the largest, which is no calibrated probability.
    """
    one_of(*FORMATS).check("format", format)
    pairs = coupled_residues(model, top=top, min_separation=min_separation)
    with replacing_by_name(path) as file:
        file.write(couplings_text(model, pairs, format).encode())
