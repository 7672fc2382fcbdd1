"""The XML of a worksheet (ECMA-376, part 1, §18.3): where its cells stand, and how to add some.

openpyxl would save a workbook without its formulas' results and without much of its drawings, so
a fill is put into the XML that the user's own program wrote.
"""

import re
from collections import defaultdict
from collections.abc import Container, Mapping
from itertools import product
from typing import NamedTuple
from xml.parsers import expat
from xml.sax.saxutils import escape

from openpyxl.utils import coordinate_to_tuple, get_column_letter, range_boundaries

from rbmkit.cli.tables.records import Structure

# A row from 1, and a column from 0.
Place = tuple[int, int]
# A cell or a range of the formula's own sheet. LOG10( is a function.
_REFERENCE = re.compile(r"(?<![\w!$:])\$?[A-Z]{1,3}\$?\d+(?::\$?[A-Z]{1,3}\$?\d+)?(?![\w(!])")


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
        self._xml = xml
        self._wanted = wanted
        self.rows: set[int] = set()
        self.width = 0
        self.structure = Structure()
        self.errors: set[Place] = set()
        self.cells: dict[int, list[Cell]] = defaultdict(list)
        self._ranges: dict[str, list[str]] = {"f": [], "mergeCell": []}
        self._row = 0
        self._column = -1
        self._prefix = ""
        # Each formula's text, in pieces; and the place of the first of those that share one.
        self._formulas: dict[Place, list[str]] = {}
        self._sources: dict[Place, Place] = {}
        self._shared: dict[str, Place] = {}
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.Parse(xml, True)
        self.merged = [self._places(area) for area in self._ranges["mergeCell"]]
        self.structure.locked.update(self._formulas, *self.merged)
        self.structure.locked.update(*map(self._places, self._ranges["f"]))
        for place in self._formulas:
            self._trace(place)

    def _trace(self, place: Place) -> None:
        """Note what a formula reads. One that is shared reads, from its place, as its source."""
        source = self._sources.get(place, place)
        row, column = source
        formula = "".join(self._formulas[source])
        inputs = self.structure.inputs[place] = set()
        for reference in _REFERENCE.findall(formula):
            left, top, right, bottom = (int(x or 0) for x in range_boundaries(reference))
            if top == bottom == row:
                shift = place[1] - column
                inputs.update(range(left - 1 + shift, min(right + shift, self.width)))
            elif top < bottom and left <= column + 1 <= right:
                self.structure.aggregates.add(place[0])
        # The total row of one of Excel's tables names its column.
        if re.match(r"SUBTOTAL\(\d+,\w*\[", formula):
            self.structure.aggregates.add(place[0])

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
            # A picture in a cell is stored as an error with metadata.
            if attributes.get("t") == "e" and "vm" not in attributes:
                self.errors.add((self._row, self._column))
        elif tag in ("v", "is", "f"):
            self.rows.add(self._row)
            self.width = max(self.width, self._column + 1)
        if tag == "f":
            self._start_formula((self._row, self._column), attributes.get("si"))
        # Only the first cell of an array formula's range holds that formula.
        if tag == "mergeCell" or (tag == "f" and attributes.get("t") in ("array", "dataTable")):
            self._ranges[tag].append(attributes["ref"])

    def _start_formula(self, place: Place, group: str | None) -> None:
        self._formulas[place] = []
        self._parser.CharacterDataHandler = self._formulas[place].append
        if group is not None:
            self._sources[place] = self._shared.setdefault(group, place)

    def _end(self, name: str) -> None:
        self._parser.CharacterDataHandler = None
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
        parts = []
        position = 0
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
