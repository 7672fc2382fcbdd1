"""Reads aligned FASTA, A2M, A3M, Stockholm and Clustal, and files of one sequence a line.

It remembers where each residue stands in the file, so that one can be replaced and all else kept.
"""

import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.messages import warn
from rbmkit.io.sources import Source, require_columns

Letters = NDArray[np.uint8]

FASTA_ENDINGS = (".fasta", ".fa", ".fas", ".faa", ".fna", ".afa", ".mfa", ".a2m", ".a3m")
OTHER_ENDINGS = (".sto", ".stk", ".sth", ".stockholm", ".aln", ".clw", ".clustal")
# HH-suite stores these annotations as if they were sequences.
ANNOTATIONS = ("ss_dssp", "sa_dssp", "ss_pred", "ss_conf", "aa_pred", "aa_conf")
INSERTIONS = string.ascii_lowercase + "."
SYMBOLS = set(string.ascii_letters + "-.~*?")
SNIFFED_LINES = 20
MAX_ODD_SHARE = 0.02
# MMseqs2 ends each alignment with a zero byte.
_WORD = re.compile(r"[^\s\0]+")
_CLUSTAL = re.compile(r"CLUSTAL |(MUSCLE|PROBCONS|MSAPROBS|Kalign) .*alignment")


@dataclass
class Record:
    """A sequence. Each of its ``pieces`` is some text, after the place where that begins."""

    title: str
    pieces: list[tuple[int, str]] = field(default_factory=list)

    @property
    def name(self) -> str:
        return (self.title.split() or [""])[0]

    @property
    def text(self) -> str:
        return "".join(text for _, text in self.pieces)

    @property
    def places(self) -> list[int]:
        return [start + k for start, text in self.pieces for k in range(len(text))]


def alignment_format(source: Source, is_expected: bool) -> str | None:
    """The format that the first lines show. A file that is not expected to be one must be clear."""
    head = list(islice(filter(None, map(str.strip, source.lines())), SNIFFED_LINES))
    if head and head[0].startswith("# STOCKHOLM"):
        return "stockholm"
    if head and _CLUSTAL.match(head[0]):
        return "clustal"
    body = [line for line in head if not line.startswith(("#", ";"))]
    rows = [line for line in body if not line.startswith(">")]
    are_letters = bool(rows) and all(SYMBOLS.issuperset(row.strip("\0")) for row in rows)
    if len(rows) < len(body):
        return "fasta" if is_expected or (are_letters and body[0].startswith(">")) else None
    is_even = len(rows) > 1 and all(len(row) == len(rows[0]) >= 10 for row in rows)
    is_clear = is_even and _is_like_residues("".join(rows))
    return "lines" if are_letters and (is_expected or is_clear) else None


def _is_like_residues(letters: str) -> bool:
    """Words have both cases, or else the letters that are all but absent from sequences."""
    has_one_case = letters.isupper() or set(letters) <= set("acgtun-")
    return has_one_case and sum(map(letters.count, "BJOZ")) <= MAX_ODD_SHARE * len(letters)


class Alignment:
    """``letters`` has a row for each of ``records``, and leaves out the insertions."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.path = source.path
        self.format = alignment_format(source, is_expected=True)
        self._reference = ""
        self.is_ragged = False
        self.records = (
            self._in_blocks() if self.format in ("stockholm", "clustal") else self._whole()
        )
        if not self.records:
            raise ValueError(
                f"{self.path} holds no sequences. Pass aligned FASTA, A2M, A3M, Stockholm or "
                "Clustal, or one sequence a line."
            )
        letters = self._aligned()
        self._columns = np.flatnonzero(self._are_matches(letters))
        self.letters = letters[:, self._columns]
        if not self.letters.size:
            raise ValueError(f"{self.path} has no aligned columns. Pass an alignment with some.")
        require_columns(len(self._columns), str(self.path))
        lost_lower_case = _in_case(letters, "az").any() and not _in_case(self.letters, "az").any()
        has_insertions = self.is_ragged or lost_lower_case
        if has_insertions and self.format != "stockholm" and not is_a3m(self.path):
            warn(
                f"In {self.path}, lower-case letters are taken for insertions, which leaves "
                f"{len(self._columns)} columns. If so, name the file .a2m or .a3m. If they are "
                "masked residues, put them in upper case."
            )

    def matches(self, number: int) -> NDArray[np.intp]:
        """For each column of `letters`, its place in the text of one record."""
        text = self.records[number].text
        places = [k for k, x in enumerate(text) if not (self.is_ragged and x in INSERTIONS)]
        return np.array(places)[self._columns]

    def find(self, name: str) -> int:
        """The number of the record that has this name, with or without its range of residues."""
        names = [record.name for record in self.records]
        wanted = Record(name.removeprefix(">")).name
        if wanted in names:
            return names.index(wanted)
        alike = [own for own in names if own.rpartition("/")[0] == wanted]
        if len(set(alike)) == 1:
            return names.index(alike[0])
        fault = f"{len(alike) or 'no'} sequences named {name!r}"
        examples = ", ".join((alike or [own for own in names if wanted in own] or names)[:5])
        raise ValueError(f"{self.path} has {fault}. Give one name for the focus, as in {examples}.")

    def with_insertions(self, number: int) -> str:
        """One record as in A3M: its columns in upper case, and its other residues in lower case."""
        text = self.records[number].text.replace("?", "X")
        row = [letter.lower() if letter.isalpha() else "" for letter in text]
        for place in self.matches(number):
            row[place] = text[place].upper() if text[place].isalpha() else "-"
        return "".join(row)

    def _lines(self) -> Iterator[tuple[int, str, list[tuple[int, str]]]]:
        """Each line's number, its text, and its words after their places in the file."""
        start = 0
        for number, line in enumerate(self.source.lines(), 1):
            yield number, line, [(start + word.start(), word[0]) for word in _WORD.finditer(line)]
            start += len(line)

    def _whole(self) -> list[Record]:
        """The records of FASTA, or of one sequence a line."""
        records: list[Record] = []
        for number, line, words in self._lines() if self.format else ():
            if not words or words[0][1].startswith(("#", ";")):
                continue
            if len(records) == 1 and (self.format == "lines" or line.startswith(">")):
                # Insertions are in lower case, so a file that is too wide shows it at once.
                require_columns(sum(map(str.isupper, records[0].text)), str(self.path))
            if self.format == "lines":
                records.append(Record(f"sequence_{len(records) + 1}", words))
            elif words[0][1].startswith(">"):
                records.append(Record(line.partition(">")[2].rstrip("\r\n")))
            elif records:
                records[-1].pieces += words
            else:
                fault = f"Line {number} of {self.path} stands before the first title"
                raise ValueError(f"{fault}. Give it a title that begins with >, or remove it.")
        return self._without_annotations(records)

    def _without_annotations(self, records: list[Record]) -> list[Record]:
        kept = [record for record in records if record.name not in ANNOTATIONS]
        # HH-suite puts one consensus first. Other programs give that name to real sequences.
        consensus = [record for record in kept if record.name.endswith("_consensus")]
        if is_a3m(self.path) and kept[1:] and consensus == kept[:1]:
            kept = kept[1:]
        if others := {record.name for record in records} - {record.name for record in kept}:
            warn(f"In {self.path}, HH-suite's annotations are left out: {sorted(others)}.")
        return kept

    def _in_blocks(self) -> list[Record]:
        """Each block has a line for each sequence, with its name and its next residues."""
        records: dict[str, Record] = {}
        in_block: set[str] = set()
        n_ends = 0
        is_open = False
        lines = self._lines()
        next(line for line in lines if line[2])
        for number, line, words in lines:
            texts = [text for _, text in words]
            if texts[:2] == ["#=GC", "RF"]:
                self._reference += "".join(texts[2:])
            elif not words or texts == ["//"] or (self.format == "clustal" and line[0].isspace()):
                in_block.clear()
                n_ends += texts == ["//"]
                is_open &= texts != ["//"]
            elif not line.startswith("#"):
                if texts[0] in in_block:
                    fault = f"Line {number} of {self.path} repeats the name {texts[0]!r}"
                    raise ValueError(f"{fault}. Give each sequence its own.")
                in_block.add(texts[0])
                is_open = True
                # Clustal may end a line with a count of residues.
                pieces = [word for word in words[1:] if not word[1].isdecimal()]
                records.setdefault(texts[0], Record(texts[0])).pieces += pieces
        if n_ends + is_open > 1:
            fault = f"{self.path} holds {n_ends + is_open} alignments"
            raise ValueError(f"{fault}. Save one of them by itself.")
        if self.format == "stockholm" and is_open:
            fault = f"{self.path} does not end in //, so it may be cut short"
            raise ValueError(f"{fault}. Export it again.")
        return list(records.values())

    def _aligned(self) -> Letters:
        rows = [record.text for record in self.records]
        if all(row.endswith("*") for row in rows):
            rows = [row[:-1] for row in rows]
        has_upper = any(row != row.lower() for row in rows)
        has_lower = any(row != row.upper() for row in rows)
        # Only A3M may be ragged, as its insertions have no columns of their own.
        may_be_ragged = is_a3m(self.path) or len(set(map(len, rows))) > 1
        self.is_ragged = self.format == "fasta" and may_be_ragged and has_upper and has_lower
        if self.is_ragged:
            without_insertions = str.maketrans("", "", INSERTIONS)
            rows = [row.translate(without_insertions) for row in rows]
        return _as_matrix(self.path, self.records, rows)

    def _are_matches(self, letters: Letters) -> NDArray[np.bool_]:
        """Columns in lower case are insertions, unless the case means something else here."""
        if self._reference and len(self._reference) != letters.shape[1]:
            raise ValueError(f"The RF line of {self.path} has another length. Export it again.")
        if self._reference:
            return np.array([symbol not in ".-~_" for symbol in self._reference])
        has_upper, has_lower = _in_case(letters, "AZ"), _in_case(letters, "az")
        if not has_upper.any() or (has_upper & has_lower).any():
            return np.ones(letters.shape[1], bool)
        return np.asarray(~(has_lower | (letters == ord(".")).all(axis=0)))


def is_a3m(path: Path) -> bool:
    return bool({".a2m", ".a3m"} & set(Path(path.name.lower()).suffixes))


def _in_case(letters: Letters, ends: str) -> NDArray[np.bool_]:
    """For each column, whether it has a letter between these two."""
    return np.asarray(((letters >= ord(ends[0])) & (letters <= ord(ends[1]))).any(axis=0))


def _as_matrix(path: Path, records: Sequence[Record], rows: Sequence[str]) -> Letters:
    """The rows as bytes, after checking their lengths and their symbols."""
    length = Counter(map(len, rows)).most_common(1)[0][0]
    for number, (record, row) in enumerate(zip(records, rows, strict=True), 1):
        if not SYMBOLS.issuperset(row):
            symbol = next(symbol for symbol in row if symbol not in SYMBOLS)
            raise ValueError(
                f"In {path}, sequence {number} ({record.name!r}) has {symbol!r}, which is neither "
                "a letter nor a gap. Correct it, or remove the sequence."
            )
        if len(row) != length:
            raise ValueError(
                f"In {path}, sequence {number} ({record.name!r}) has {len(row)} aligned columns, "
                f"where others have {length}. Align the sequences first, or remove this one."
            )
    return np.frombuffer("".join(rows).encode(), np.uint8).reshape(len(rows), length)
