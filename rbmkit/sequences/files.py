"""Reads alignments into data frames, and writes rows as FASTA."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.backends.threads import kernels_for
from rbmkit.core.arguments import NONE, Rule, one_of
from rbmkit.data.alphabets import ALPHABETS, GAP
from rbmkit.data.letters import as_letters
from rbmkit.data.residues import NUCLEOTIDES, guess_alphabet, residues
from rbmkit.data.table import Table
from rbmkit.io.alignments import SYMBOLS, Alignment
from rbmkit.io.files import FilePath, replacing_by_name
from rbmkit.io.sources import Source


def read_alignment(
    path: FilePath, *, alphabet: str = "auto", ambiguous: str = "missing", focus: str | None = None
) -> pd.DataFrame:
    """Read aligned FASTA, A2M, A3M, Stockholm, Clustal or one sequence a line; compressed or not.

    Insertions are left out: in A2M and A3M the lower-case letters and dots; in Stockholm, the
    columns that its RF line marks or, with no such line, those in lower case.

    Parameters
    ----------
    path : path
    alphabet : {"auto", "protein", "rna", "dna"}, default="auto"
        ``"auto"`` goes by the letters. T and U are the same base.
    ambiguous : {"missing", "gap"}, default="missing"
        What becomes of letters outside the alphabet, such as X and B in a protein, or N in RNA.
    focus : str, optional
        The name of the sequence that numbers the residues, by default the first. Its range, as in
        ``RASH_HUMAN/5-165``, may be left out.

    Returns
    -------
    DataFrame
        A row for each sequence, indexed by the first word of its title. The columns are numbered
        from 1. Each is categorical over the whole alphabet, with the gap ``"-"`` first. Its
        ``attrs`` hold the focus, which passes to any part of it, and to a model fitted on that.
    """
    one_of("auto", *ALPHABETS).check("alphabet", alphabet)
    one_of("missing", "gap").check("ambiguous", ambiguous)
    (NONE | Rule(lambda x: isinstance(x, str), "the name of a sequence")).check("focus", focus)
    # Only the names can hold more than ASCII.
    alignment = Alignment(Source(Path(path), shows_guess=False))
    alphabet = guess_alphabet(alignment) if alphabet == "auto" else alphabet
    return residues(alignment, alphabet, ambiguous, focus)


def fasta_text(X: Any, names: Sequence[Any] | None = None) -> str:
    """The text that `write_fasta` writes."""
    table = Table(as_letters(X), kernels_for(1))
    if names is None:
        is_named = isinstance(X, pd.DataFrame) and not isinstance(X.index, pd.RangeIndex)
        names = list(X.index) if is_named else [f"sequence_{k + 1}" for k in range(table.shape[0])]
    if len(names) != table.shape[0]:
        raise ValueError(
            f"There are {len(names)} names for {table.shape[0]} rows. Give one for each."
        )
    columns = [table.column(k) for k in range(table.shape[1])]
    labels = {label for series in columns for label in series.declared or series.labels}
    if others := [x for x in labels if not (isinstance(x, str) and x in SYMBOLS)]:
        raise ValueError(f"X holds {others[0]!r}, which is no letter. FASTA takes only sequences.")
    unknown = "N" if labels <= set(NUCLEOTIDES + GAP) else "X"
    cells = np.array(
        [np.array([*own.factorized[0], unknown])[own.factorized[1]] for own in columns]
    )
    titles = (" ".join(str(name).split()) for name in names)
    return "".join(
        f">{title}\n{''.join(row)}\n" for title, row in zip(titles, cells.T.tolist(), strict=True)
    )


def write_fasta(X: Any, path: FilePath, *, names: Sequence[Any] | None = None) -> None:
    """Write rows of letters, such as a model's samples, as aligned FASTA.

    The file is gzipped if its name ends in ``.gz``. ``names`` default to the frame's index or, if
    that only counts the rows, to ``sequence_1`` and so on. A missing value becomes X, or N.
    """
    text = fasta_text(X, names)
    with replacing_by_name(path) as file:
        file.write(text.encode())
