"""CSV and other delimited text. A fill replaces the characters of its own cell, and no others."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, islice
from typing import IO

from rbmkit.cli.tables.cells import escaped
from rbmkit.cli.tables.records import Fill, ReadOptions, Structure
from rbmkit.io.notation import is_number
from rbmkit.io.sources import MAX_COLUMNS, Edit, Source

# The first wins a tie. The comma is last, since only it may also be a decimal mark.
DELIMITERS = "\t;|,"
SNIFFED_LINES = 200
SNIFFED_CHARACTERS = 2**20
MAX_CELL = 2**20
# Bits, genotypes, or too many digits for one number, with no delimiter between them.
_PACKED_DIGITS = re.compile(r"[01?]{4,}|[012?]{8,}|[0-9?]{20,}")
# Without a function, a link or a reference to another file, a formula can run nothing.
_HARMLESS = re.compile(r"[+@-][^(|!\[]*")


class DelimitedText:
    """The `Records` of a text file. With "" for a delimiter, each character is a cell."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        csv.field_size_limit(MAX_CELL)
        self._source = source
        self.structure = Structure()
        self.delimiter = options.delimiter or _find_delimiter(source, options)

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        last_line = 0
        try:
            for line, cells in _split(self._source.lines(), self.delimiter, is_strict=True):
                yield last_line + 1, cells
                last_line = line
        except csv.Error as error:
            fault = f"a broken quotation ({error}). Correct it, or name the --delimiter"
            if "field limit" in str(error):
                fault = f"a cell of more than {MAX_CELL:,} characters, which is the limit. Shorten "
                fault += "it; or if it begins with a quotation mark, close that"
            raise ValueError(f"Line {last_line + 1} of {self._source.path} has {fault}.") from error

    def write_back(self, fills: Sequence[Fill], file: IO[bytes]) -> None:
        starts = [0, *accumulate(map(len, self._source.lines()))]
        content = "".join(self._source.lines())
        pattern = _cell_pattern(self.delimiter)
        width = max((fill.column + 1 for fill in fills), default=0)

        @lru_cache(MAX_COLUMNS // max(width, 1) + 1)
        def cells_of(line: int) -> list[re.Match[str]]:
            return list(islice(pattern.finditer(content, starts[line - 1]), width))

        @lru_cache(None)
        def spelling(line: int, column: int) -> str:
            return cells_of(line)[column][1]

        edits = []
        for fill in sorted(fills, key=lambda fill: fill.line):
            if fill.twin and (escaped(fill.text) == fill.text or _HARMLESS.fullmatch(fill.text)):
                text = spelling(fill.twin, fill.column)
            else:
                is_quoted = any(spelling(x, fill.column).startswith('"') for x in fill.peers[:1])
                text = self._quoted(escaped(fill.text), is_quoted)
            edits.append(Edit(*cells_of(fill.line)[fill.column].span(1), text))
        self._source.write_edited(edits, file)

    def _quoted(self, text: str, is_asked: bool) -> str:
        if not self.delimiter and len(text) != 1:
            raise ValueError(f"The fill {text} is more than one character. Write to a .csv file.")
        is_needed = is_asked or set(text) & {self.delimiter, '"', "\r", "\n"}
        return '"{}"'.format(text.replace('"', '""')) if is_needed else text


def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    """Its first group is a cell as `_split` parts them, with any quotation marks."""
    if not delimiter:
        return re.compile(r"(\S)")
    if delimiter == " ":
        return re.compile(r'("(?:\\"|""|[^"])*+"|[^ \r\n]+)')
    ends = re.escape(delimiter) + r"\r\n"
    return re.compile(rf'("(?:""|[^"])*+"|[^{ends}]*)(?:[{ends}]|\Z)')


def _split(
    lines: Iterable[str], delimiter: str, is_strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """For each record, its last line and its cells."""
    if not delimiter:
        yield from enumerate((list("".join(line.split())) for line in lines), 1)
        return
    if is_space := delimiter == " ":
        # R's write.table puts a backslash before a quotation mark, where CSV doubles it.
        lines = (line.strip(" \r\n").replace('\\"', '""') + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_space, strict=is_strict)
    try:
        yield from ((reader.line_num, cells) for cells in reader)
    except csv.Error:
        if is_strict:
            raise


def _is_spaced(lines: list[str]) -> bool:
    """Whether spaces part columns, as NumPy and R write them, and not words or thousands."""
    rows = [row for _, row in _split(lines, " ") if not "".join(row).startswith("#")]
    if len(widths := set(map(len, rows[1:]))) != 1 or (width := widths.pop()) == 1:
        return False
    is_quoted = all('" ' in line for line in lines[1:])
    has_numbers = any(2 * sum(map(is_number, c)) > len(c) for c in zip(*rows[1:], strict=True))
    # R writes no heading above its row names.
    may_lack_a_name = width > 2 or is_quoted
    has_width = len(rows[0]) == width or (may_lack_a_name and len(rows[0]) == width - 1)
    return (has_numbers or is_quoted) and has_width


def _has_other_numbers(lines: list[str]) -> bool:
    """Whether a line is a number, as 1050 is, that packed digits would not be."""
    return any(is_number(line) and not _PACKED_DIGITS.fullmatch(line) for line in lines[:-1])


def _head(source: Source, n_skipped: int) -> Iterator[str]:
    n_characters = 0
    for count, line in enumerate(filter(str.strip, islice(source.lines(), n_skipped, None))):
        if count == SNIFFED_LINES or (count > 2 and n_characters > SNIFFED_CHARACTERS):
            return
        n_characters += len(line)
        yield line


def _find_delimiter(source: Source, options: ReadOptions) -> str:
    """The delimiter under which most lines have the same number of cells, and more than one."""
    # Excel names the delimiter in a first line such as "sep=;".
    if stated := re.match(r"(?i)sep=([^\r\n])", next(source.lines(), "")):
        return stated[1]
    lines = list(_head(source, options.skip))
    bare = [line.strip() for line in lines]
    lengths = Counter(len(line) for line in bare if _PACKED_DIGITS.fullmatch(line))
    if 2 * max(lengths.values(), default=0) > len(bare) and not _has_other_numbers(bare):
        return ""
    scores = {}
    for delimiter in DELIMITERS:
        widths = Counter(len(row) for _, row in _split(lines, delimiter) if row)
        width, n_rows = max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))
        scores[delimiter] = n_rows / widths.total() if width > 1 else 0
    if (best := max(scores.values())) < 1 and _is_spaced(lines):
        return " "
    threshold = best if best == 1 else 0.75 * best
    delimiter = next(d for d in DELIMITERS if scores[d] >= threshold) if best else ","
    if delimiter == "," and bare[1:] and all(map(is_number, bare[1:])):
        if options.decimal == ",":
            return ";"
        if "," not in bare[0] and any("," in line for line in bare):
            fault = (
                f"{source.path} could be one column with decimal commas, or several under a title"
            )
            raise ValueError(f'{fault}. Pass --decimal "," or --delimiter ",".')
    return delimiter
