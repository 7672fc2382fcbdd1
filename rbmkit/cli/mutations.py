"""``rbmkit mutations``: the predicted effects of all single mutants, or of those in a table."""

import os
import re
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from rbmkit.cli import console
from rbmkit.cli.commands import check_table_output, load_model, write_table
from rbmkit.cli.tables.reading import TableFile
from rbmkit.cli.tables.records import ReadOptions
from rbmkit.core.messages import warn
from rbmkit.data.alphabets import GAP
from rbmkit.data.focus import Focus, Placement
from rbmkit.estimators.density import ShallowModel
from rbmkit.io.alignments import Alignment
from rbmkit.io.sources import Source
from rbmkit.sequences.mutants import MUTANT_COLUMN, named_scores, residue_scores, wild_type_of
from rbmkit.sequences.names import is_name

SCORE_COLUMN = "score"
_LETTERS = re.compile(r"[A-Za-z-]+\*?")


@click.command()
@console.model_argument
@click.argument("table", type=console.FILE, metavar="[TABLE]", required=False)
@click.option("--column", metavar="NAME", help="The column of the names. By default, mutant.")
@click.option(
    "--sequence", metavar="FASTA|LETTERS",
    help="The wild type, with or without gaps. By default, the model's focus.",
)  # fmt: skip
@click.option("--start", type=int, help="The number of the wild type's first residue.")
@console.table_output
@console.reading_options
def mutations(
    model: Path, table: Path | None, path: Path | None, reading: ReadOptions, **given: Any
) -> None:
    """Score all single mutants, or those that TABLE names as A24G or A24G:L30P.

    A score is log p(mutant) - log p(wild type), so a lower one predicts more harm. TABLE comes
    back with one more column.
    """
    sequence = given["sequence"]
    is_file = sequence and (os.path.isfile(sequence) or not _LETTERS.fullmatch(sequence))
    file = Path(sequence) if is_file else None
    check_table_output(path, model, *filter(None, [table, file]))
    if given["column"] and not table:
        raise click.UsageError("--column is for a TABLE of names. Give one, or leave it out.")
    start = given["start"]
    if file:
        sequence, named_start = _read_wild_type(file)
        start = named_start if start is None else start
    rows = _read_table(table, reading) if table else None
    fitted = load_model(model, ShallowModel)
    wild_type = wild_type_of(fitted, sequence, start)
    if rows is None:
        rows = _all_single(fitted, wild_type)
    else:
        scores = named_scores(fitted, wild_type, _names(rows, given["column"], table))
        rows[_new_heading(rows)] = scores.astype(np.float32)
    write_table(rows, path, given["as_json"])


def _new_heading(rows: pd.DataFrame) -> str:
    """The table may have measured scores, and those of other models."""
    own = f"rbmkit_{SCORE_COLUMN}"
    headings = chain([SCORE_COLUMN, own], (f"{own}_{k}" for k in count(2)))
    return next(heading for heading in headings if heading not in rows)


def _read_wild_type(path: Path) -> tuple[str, int | None]:
    """The first sequence of a file, and its start if its name has a range."""
    alignment = Alignment(Source(path, shows_guess=False))
    first = Focus.named(alignment.records[0].name, alignment.with_insertions(0))
    if first.doubt:
        warn(first.doubt)
    return first.row, first.start if first.has_range else None


def _read_table(path: Path, reading: ReadOptions) -> pd.DataFrame:
    """A mere list has no header, so its first row is a name too."""
    document = TableFile(path, reading, is_label=is_name).document
    if reading.header is None and any(map(is_name, document.names or ())):
        document = TableFile(path, replace(reading, header=False)).document
    rows = document.whole({}).dropna(how="all")
    is_list = not document.names and rows.shape[1] == 1
    return rows.set_axis([MUTANT_COLUMN], axis=1) if is_list else rows


def _names(rows: pd.DataFrame, column: str | None, path: Path | None) -> pd.Series:
    """Without a ``column``, it is ProteinGym's, or else the only one that holds names."""
    titles = list(map(str, rows.columns))
    found = [k for k, title in enumerate(titles) if title == (column or MUTANT_COLUMN)]
    if not (found or column):
        found = [k for k in range(len(titles)) if rows.iloc[:, k].map(is_name).any()]
    if len(found) != 1:
        kind = f"named {column!r}" if column else "of names such as A24G"
        fault = f"{path} has {len(found) or 'no'} columns {kind}"
        raise ValueError(f"{fault}. Give --column one of {titles!r:.300}.")
    return rows.iloc[:, found[0]]


def _all_single(model: ShallowModel, wild_type: Placement) -> pd.DataFrame:
    scores = residue_scores(model, wild_type).drop(columns=GAP, errors="ignore")
    letters = np.array(wild_type.letters)[wild_type.columns]
    rows = [
        (f"{old}{number}{new}", number, old, new, score)
        for old, (number, own) in zip(letters, scores.iterrows(), strict=True)
        for new, score in own.items()
        if new != old
    ]
    headings = [MUTANT_COLUMN, "residue", "from", "to", SCORE_COLUMN]
    return pd.DataFrame(rows, columns=headings).astype({SCORE_COLUMN: np.float32})
