"""The XML of a worksheet (ECMA-376, part 1, §18.3): where its cells stand, and how to add some.

openpyxl would save a workbook without its formulas' results and without much of its drawings, so
a fill is put into the XML that the user's own program wrote.
"""

from collections import defaultdict
from collections.abc import Container, Mapping
from itertools import product
from typing import NamedTuple
from xml.parsers import expat
from xml.sax.saxutils import escape

from openpyxl.utils import coordinate_to_tuple, get_column_letter, range_boundaries

# A row from 1, and a column from 0.
Place = tuple[int, int]


class Cell(NamedTuple):
    """A cell's element begins at ``start``. A row's end has a column beyond all others."""

    column: float
    start: int
    style: str = "0"
    kind: str = "n"

    @property
    def is_text(self) -> bool:
        return self.kind in ("s", "str", "inlineStr")


class Content(NamedTuple):
    """What is written into a cell. ``kind`` is "n" for a number, "b" for a Boolean, or "s"."""

    text: str
    kind: str
    style: str


class Worksheet:
    """``rows`` and ``width`` count only cells with content. ``cells`` has the ``wanted`` rows."""

    def __init__(self, xml: bytes, wanted: Container[int] = ()) -> None:
        self._xml, self._wanted = xml, wanted
        self.rows: set[int] = set()
        self.width = 0
        self.formulas: set[Place] = set()
        self.cells: dict[int, list[Cell]] = defaultdict(list)
        self._ranges: dict[str, list[str]] = {"f": [], "mergeCell": []}
        self._row, self._column, self._prefix = 0, -1, ""
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.Parse(xml, True)
        for area in self._ranges["f"]:
            self.formulas.update(self._places(area))
        self.merged = [self._places(area) for area in self._ranges["mergeCell"]]

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        tag = name.rpartition(":")[2]
        if tag == "sheetData":
            self._prefix = name.removesuffix(tag)
        elif name != self._prefix + tag:
            return
        elif tag == "row":
            self._row = int(attributes.get("r", self._row + 1))
            self._column = -1
        elif tag == "c":
            place = attributes.get("r")
            self._column = coordinate_to_tuple(place)[1] - 1 if place else self._column + 1
            self._note(self._column, attributes.get("s", "0"), attributes.get("t", "n"))
        elif tag in ("v", "is", "f"):
            self.rows.add(self._row)
            self.width = max(self.width, self._column + 1)
        if tag == "f":
            self.formulas.add((self._row, self._column))
        # Only the first cell of an array formula's range holds that formula.
        if tag == "mergeCell" or (tag == "f" and attributes.get("t") in ("array", "dataTable")):
            self._ranges[tag].append(attributes["ref"])

    def _end(self, name: str) -> None:
        if name == f"{self._prefix}row":
            self._note(float("inf"))

    def _note(self, column: float, *attributes: str) -> None:
        if self._row in self._wanted:
            self.cells[self._row].append(Cell(column, self._parser.CurrentByteIndex, *attributes))

    def _places(self, area: str) -> list[Place]:
        """The cells of a range, as far as the content reaches."""
        left, top, right, bottom = (int(x or 0) for x in range_boundaries(area))
        rows = filter(self.rows.__contains__, range(top, bottom + 1))
        return list(product(rows, range(left - 1, min(right, self.width))))

    def cell(self, row: int, column: int) -> Cell:
        """The cell there; or if it has no element, the one before which that belongs."""
        return next(cell for cell in self.cells[row] if cell.column >= column)

    def with_contents(self, contents: Mapping[Place, Content]) -> bytes:
        parts, position = [], 0
        for (row, column), content in sorted(contents.items()):
            parts.append(self._xml[position : self.cell(row, column).start])
            parts.append(self._element(f"{get_column_letter(column + 1)}{row}", content).encode())
            position = self.cell(row, column + 1).start
        return b"".join([*parts, self._xml[position:]])

    def _element(self, place: str, content: Content) -> str:
        text, kind, style = content
        x = self._prefix
        inner = f"<{x}v>{text}</{x}v>"
        if kind == "s":
            kind = "inlineStr"
            inner = f'<{x}is><{x}t xml:space="preserve">{escape(text)}</{x}t></{x}is>'
        return f'<{x}c r="{place}" s="{int(style)}" t="{kind}">{inner}</{x}c>'
