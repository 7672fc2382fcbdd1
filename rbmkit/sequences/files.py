"""Reads alignments into data frames, and writes rows as FASTA. Biopython parses the files."""

import io
import string
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from Bio.AlignIO.StockholmIO import StockholmIterator
from Bio.SeqIO.FastaIO import SimpleFastaParser
from numpy.typing import NDArray

from rbmkit.backends.threads import kernels_for
from rbmkit.core.arguments import one_of
from rbmkit.core.messages import warn
from rbmkit.data.alphabets import ALPHABETS, GAP
from rbmkit.data.series import MISSING
from rbmkit.data.table import Table
from rbmkit.io.archive import FilePath
from rbmkit.io.files import reading_bytes, replacing_by_name
from rbmkit.sequences.rows import as_letters

Letters = NDArray[np.uint8]

# HH-suite stores these annotations as if they were sequences.
ANNOTATIONS = ("ss_dssp", "sa_dssp", "ss_pred", "ss_conf", "aa_pred", "aa_conf")
INSERTIONS = str.maketrans("", "", string.ascii_lowercase + ".")
SYMBOLS = set(string.ascii_letters + "-.~*?")
NUCLEOTIDES, MIN_NUCLEOTIDE_SHARE = "ACGTUN", 0.9
# More ambiguous letters than this share suggest the wrong alphabet.
MAX_AMBIGUOUS_SHARE = 0.1


def read_alignment(
    path: FilePath, *, alphabet: str = "auto", ambiguous: str = "missing"
) -> pd.DataFrame:
    """Read aligned FASTA, A2M, A3M or Stockholm, which may be gzipped.

    Insertions are left out: in A2M and A3M the lower-case letters and dots; in Stockholm, the
    columns that its RF line marks or, with no such line, those in lower case.

    Parameters
    ----------
    path : path
    alphabet : {"auto", "protein", "rna", "dna"}, default="auto"
        ``"auto"`` goes by the letters. T and U are the same base.
    ambiguous : {"missing", "gap"}, default="missing"
        What becomes of letters outside the alphabet, such as X and B in a protein, or N in RNA.

    Returns
    -------
    DataFrame
        A row for each sequence, indexed by the first word of its title. The columns are numbered
        from 1. Each is categorical over the whole alphabet, with the gap ``"-"`` first.
    """
    one_of("auto", *ALPHABETS).check("alphabet", alphabet)
    one_of("missing", "gap").check("ambiguous", ambiguous)
    with reading_bytes(path := Path(path)) as file:
        # Only names can hold more than ASCII.
        text = io.StringIO(file.read().decode("utf-8-sig", "replace").lstrip(), newline=None)
    is_stockholm = text.getvalue().startswith("# STOCKHOLM")
    names, letters = _read_stockholm(path, text) if is_stockholm else _read_fasta(path, text)
    if not letters.size:
        raise ValueError(f"{path} has no aligned columns. Pass an alignment with some.")
    counts = np.bincount(letters.ravel(), minlength=256)
    labels = ALPHABETS[_guess_alphabet(counts) if alphabet == "auto" else alphabet]
    table = _codes_of(labels)
    if (share := counts[table == MISSING].sum() / letters.size) > MAX_AMBIGUOUS_SHARE:
        warn(f"In {path}, {share:.0%} of the letters are not among {labels}. Check the alphabet.")
    codes = (table if ambiguous == "missing" else np.maximum(table, 0))[letters]
    dtype = pd.CategoricalDtype(list(labels))
    columns = {k + 1: pd.Categorical.from_codes(own, dtype=dtype) for k, own in enumerate(codes.T)}
    return pd.DataFrame(columns, index=pd.Index(names, name="name"))


def _read_fasta(path: Path, text: io.StringIO) -> tuple[list[str], Letters]:
    records = [((title.split() or [""])[0], row) for title, row in SimpleFastaParser(text)]
    records = [
        (name, "".join(row.split()))
        for name, row in records
        if name not in ANNOTATIONS and not name.endswith("_consensus")
    ]
    if not records:
        raise ValueError(
            f"{path} holds no sequences. Pass aligned FASTA, A2M, A3M or Stockholm, in UTF-8."
        )
    names, rows = (list(own) for own in zip(*records, strict=True))
    if all(row.endswith("*") for row in rows):
        rows = [row[:-1] for row in rows]
    is_named_so = bool({".a2m", ".a3m"} & set(Path(path.name.lower()).suffixes))
    has_upper, has_lower = (
        any(row != case(row) for row in rows) for case in (str.lower, str.upper)
    )
    # Only A3M may be ragged, as its insertions have no columns of their own.
    has_insertions = has_upper and has_lower and (is_named_so or len(set(map(len, rows))) > 1)
    matches = [row.translate(INSERTIONS) for row in rows] if has_insertions else rows
    letters = _match_columns(_letters(path, names, matches))
    if has_lower and not is_named_so and letters.size < sum(map(len, rows)):
        warn(
            f"In {path}, lower-case letters are taken for insertions, which leaves "
            f"{letters.shape[1]} columns. If so, name the file .a2m or .a3m. If they are masked "
            "residues, put them in upper case."
        )
    return names, letters


def _read_stockholm(path: Path, text: io.StringIO) -> tuple[list[str], Letters]:
    reader = StockholmIterator(text)
    try:
        alignment, *others = reader
    except (ValueError, AssertionError) as error:
        if found := getattr(reader, "sequences", None):
            _letters(path, list(found), list(found.values()))
        raise ValueError(
            f"{path} is not a whole Stockholm alignment ({error}). Export it again."
        ) from error
    if not text.getvalue().rstrip().endswith("//"):
        raise ValueError(f"{path} does not end in //, so it may be cut short. Export it again.")
    if others:
        raise ValueError(f"{path} holds {len(others) + 1} alignments. Save one of them by itself.")
    names = [record.id for record in alignment]
    letters = _letters(path, names, [str(record.seq) for record in alignment])
    if reference := alignment.column_annotations.get("reference_annotation"):
        return names, letters[:, [symbol not in ".-~_" for symbol in reference]]
    return names, _match_columns(letters)


def _letters(path: Path, names: Sequence[str], rows: Sequence[str]) -> Letters:
    """The rows as a matrix of bytes, after checking their lengths and their symbols."""
    length = Counter(map(len, rows)).most_common(1)[0][0]
    for number, (name, row) in enumerate(zip(names, rows, strict=True), 1):
        if not SYMBOLS.issuperset(row):
            symbol = next(symbol for symbol in row if symbol not in SYMBOLS)
            raise ValueError(
                f"In {path}, sequence {number} ({name!r}) has {symbol!r}, which is neither a "
                "letter nor a gap. Correct it, or remove the sequence."
            )
        if len(row) != length:
            raise ValueError(
                f"In {path}, sequence {number} ({name!r}) has {len(row)} aligned columns, where "
                f"others have {length}. Align the sequences first, or remove this one."
            )
    return np.frombuffer("".join(rows).encode(), np.uint8).reshape(len(rows), length)


def _match_columns(letters: Letters) -> Letters:
    """Leave out the columns in lower case, unless the case means something else in this file."""
    has_upper, has_lower = (
        ((letters >= ord(a)) & (letters <= ord(z))).any(axis=0) for a, z in ("AZ", "az")
    )
    if not has_upper.any() or (has_upper & has_lower).any():
        return letters
    return letters[:, ~(has_lower | (letters == ord(".")).all(axis=0))]


def _guess_alphabet(counts: NDArray[np.intp]) -> str:
    def count(letters: str) -> int:
        return int(counts[list((letters + letters.lower()).encode())].sum())

    if count(NUCLEOTIDES) < MIN_NUCLEOTIDE_SHARE * count(string.ascii_uppercase):
        return "protein"
    return "rna" if count("U") > count("T") else "dna"


def _codes_of(labels: str) -> NDArray[np.int8]:
    """For each byte, its place among the labels, or `MISSING`."""
    table = np.full(256, MISSING, np.int8)
    for code, label in enumerate(labels):
        is_base = label in "TU" and labels != ALPHABETS["protein"]
        spellings = "-.~" if label == GAP else "TU" if is_base else label
        table[list((spellings + spellings.lower()).encode())] = code
    return table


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
