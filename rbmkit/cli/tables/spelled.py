"""A table whose values are spelled as text: a delimited file, or a sheet of a workbook."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import starmap
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rbmkit.cli import log
from rbmkit.cli.tables import cells
from rbmkit.cli.tables.documents import Document
from rbmkit.cli.tables.parsing import Meaning, Parser, as_array
from rbmkit.cli.tables.records import NO_NUMBERS, Fill
from rbmkit.cli.tables.sheet import Sheet, listed
from rbmkit.data.frames import Fills

if TYPE_CHECKING:
    from rbmkit.data.schema import Schema

N_PEERS = 10

LabelTest = Callable[[str], bool]


class SpelledTable(Document):
    """``is_label`` tells texts that belong in the rows, and so in no header."""

    def __init__(
        self, sheet: Sheet, format: str, schema: "Schema | None", is_label: LabelTest | None = None
    ) -> None:
        self.format = format
        self._sheet = sheet
        names = [cells.normalize(str(name)) for name in schema.names] if schema else []
        columns = schema.columns if schema else ()
        labels = {cells.normalize(str(x)) for c in columns for x in c.labels}
        labels.update(filter(is_label, sheet.texts) if is_label else ())
        sheet.take_header(names, labels)
        sheet.skip_idle_formulas()
        sheet.skip_summaries()
        self.delimiter = sheet.records.delimiter
        self.names = sheet.names
        self.width = sheet.cells.shape[1]
        self.fillers = sheet.fillers()
        self._locked = defaultdict(list)
        for line, column in sheet.records.structure.locked:
            self._locked[column].append(line)

    def read(self, positions: list[int], schema: "Schema | None", types: Mapping[str, str]) -> Any:
        sheet = self._sheet
        self._parser = Parser(sheet, positions)
        self._meanings: dict[int, Meaning] = {}
        columns = {}
        for own, k in enumerate(positions):
            kind = types.get(sheet.title(k), types.get("", "auto"))
            meaning = self._parser.meaning(k, schema.column(own) if schema else None, kind)
            codes, inverse = np.unique(sheet.current_cells(k), return_inverse=True)
            values = list(map(meaning.values.get, sheet.texts[codes]))
            columns[k] = as_array(values, None if schema else meaning.declared)[inverse]
            self._meanings[k] = meaning
            self._tell_of_locked(k, pd.isna(columns[k]))
        layouts = {sheet.title(k): meaning.layout for k, meaning in self._meanings.items()}
        self.date_layouts = tuple((name, layout) for name, layout in layouts.items() if layout)
        if 0 in self.fillers and 0 not in positions and any(sheet.first_rows(0)):
            log("The first column numbers or names the rows, and is left out.")
        return pd.DataFrame(columns).rename(columns=sheet.title)

    def require_sure(self, positions: list[int]) -> None:
        for k in positions:
            if doubt := self._meanings[k].doubt:
                raise ValueError(doubt)

    def _tell_of_locked(self, k: int, is_unknown: Any) -> None:
        lines = np.intersect1d(self._sheet.lines[is_unknown], self._locked[k])
        if len(lines):
            log(
                f"In column {self._sheet.title(k)!r}, {listed(lines)} has a merged cell, a "
                "picture, or a formula with no valid result. It is kept, and the model does not "
                "see it."
            )

    def _missing_texts(self, k: int) -> set[str]:
        if k in self._meanings:
            return self._meanings[k].missing
        options = self._sheet.options
        texts = self._sheet.first_rows(k)
        return {text for text in texts if options.is_missing(text, self._sheet.title(k))}

    def missing_rows(self, number: int) -> Any:
        sheet = self._sheet
        missing = self._missing_texts(number)
        codes = [code for code in np.unique(sheet.cells[:, number]) if sheet.texts[code] in missing]
        is_locked = np.isin(sheet.lines, self._locked.get(number, []))
        return np.flatnonzero(np.isin(sheet.cells[:, number], codes) & ~is_locked)

    def places(self, rows: Any) -> tuple[str, Any]:
        return "line", self._sheet.lines[rows]

    def _spelled(self, k: int, rows: Any, values: Any) -> Iterator[Fill]:
        sheet = self._sheet
        meaning = self._meanings[k]
        values = pd.Series(values).tolist()
        seen = {text: row for text, row in self._parser.rows[k].items() if text in meaning.values}
        peers = sheet.lines[list(seen.values())[:N_PEERS]].tolist()
        texts = self._parser.spell(k, meaning, values)
        for line, value, text in zip(sheet.lines[rows].tolist(), values, texts, strict=True):
            if text in seen:
                raw = cells.unescaped(sheet.raw[sheet.cells[seen[text], k]])
                yield Fill(line, k, value, raw, int(sheet.lines[seen[text]]), peers)
            else:
                yield Fill(line, k, value, text, None, peers)

    def _fills(self, fills: Fills) -> list[Fill]:
        return [fill for k, own in fills.items() for fill in self._spelled(k, *own)]

    def write_back(self, fills: Fills, file: IO[bytes]) -> None:
        self._sheet.records.write_back(self._fills(fills), file)
        self._tell_of_formulas(fills, "Excel computes them anew, and LibreOffice on Ctrl+Shift+F9.")

    def _tell_of_formulas(
        self, fills: Fills, cure: str = "To update them, write a workbook."
    ) -> None:
        if fills and self._sheet.records.structure.inputs:
            log(f"Formulas have their results from before the fills. {cure}")

    def records(self, fills: Fills) -> Iterator[list[str]]:
        """All records as text for a CSV file, with titles and totals. Only new text is escaped."""
        self._tell_of_formulas(fills)
        texts = {(fill.line, fill.column): cells.escaped(fill.text) for fill in self._fills(fills)}
        for line, record in self._sheet.records:
            if line == 1 and record[:1] == ["sep="]:
                continue
            record = record if self.format == "text" else list(map(cells.escaped, record))
            yield [texts.get((line, k), text) for k, text in enumerate(record)]

    def whole(self, fills: Fills) -> pd.DataFrame:
        self._tell_of_formulas(fills)
        columns = {k: self._typed(k, fills) for k in range(self.width)}
        return pd.DataFrame(columns).rename(columns=self._sheet.title)

    def _typed(self, k: int, fills: Fills) -> Any:
        """A column as numbers or dates, if that changes none of its cells; and else as text."""
        sheet = self._sheet
        missing = self._missing_texts(k)
        meaning = self._meanings.get(k) or Meaning(cells.plain_numbers(sheet.first_rows(k)))
        rows, new = fills.get(k, (np.zeros(0, int), []))
        own = list(self._spelled(k, rows, new)) if len(rows) else []
        if k not in self._meanings and meaning.values:
            missing |= {text for text in sheet.first_rows(k) if text.lower() in NO_NUMBERS}
        present = {text: meaning.values.get(text) for text in sheet.first_rows(k).keys() - missing}
        is_typed = "%y" not in meaning.layout and all(starmap(cells.is_exact, present.items()))
        # As numbers, 1.1 and 1.10 would be one.
        is_typed &= len(set(present.values())) == len({x.removesuffix(".0") for x in present})
        codes, inverse = np.unique(sheet.cells[:, k], return_inverse=True)
        values = [
            present.get(text) if is_typed or not text else cells.unescaped(raw)
            for text, raw in zip(sheet.texts[codes], sheet.raw[codes], strict=True)
        ]
        inverse[rows] = len(values) + np.arange(len(rows))
        values += [fill.value if is_typed else fill.text for fill in own]
        used, inverse = np.unique(inverse, return_inverse=True)
        array = as_array([values[code] for code in used], None)
        is_narrow = array.dtype in (np.int8, np.int16, np.int32)
        return (array.astype(np.int64) if is_narrow else array)[inverse]
