"""The rules that choose an encoder for each column of a training table."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from rbmkit.core.messages import warn
from rbmkit.data.columns import (
    MAX_CATEGORIES,
    MAX_CODES,
    MIN_IDENTIFIERS,
    Column,
    EmptyColumn,
    GaussianColumn,
    LabelColumn,
    ProbabilityColumn,
)
from rbmkit.data.encoding import Encoding, Extent
from rbmkit.data.ordinal.codes import are_few_and_repeated, find_codes
from rbmkit.data.ordinal.column import EXACT_BITS, OrdinalColumn
from rbmkit.data.ordinal.times import Clock, digit_layout, from_digits, parsed
from rbmkit.data.series import MISSING, Series

# From this many labels on, one column takes more time than all those of a usual table.
MIN_SLOW_LABELS = 1000
# Whole numbers are dates with some faults if fewer than this share of them are no dates.
MAX_NON_DATES = 0.1


def report_empty_column(title: str, is_allowed: bool) -> None:
    if not is_allowed:
        raise ValueError(f"{title} is empty: every cell is missing. Drop the column.")
    warn(
        f"{title} is empty, so nothing can be learned of it. If it is numeric, its missing cells "
        "are filled with 0, and otherwise they stay missing."
    )


def learn_columns(
    table: Sequence[Series], kinds: Sequence[str], binarize: float | str, allows_empty: bool
) -> tuple[Column, ...]:
    """The encoders for the columns of training data, whose ``kinds`` may be "auto".

    Rows of weight zero are held out. They add their labels, but shape no bin and no mean.
    """
    columns = []
    guessed = {}
    for number, (series, kind) in enumerate(zip(table, kinds, strict=True)):
        if not series.labels:
            report_empty_column(series.title, allows_empty)
        columns.append(column := _learn_column(series, kind, binarize))
        is_open = kind == "auto" and isinstance(column, OrdinalColumn) and not column.clock
        if is_open:
            guessed[number] = series
    for number in find_codes(table, guessed):
        columns[number] = _learn_codes(table[number])
    return _with_constants_as_bits(columns, kinds)


def _learn_codes(series: Series) -> Column:
    """Bins give a new code a finite score, but would round codes that float64 cannot tell apart."""
    labels = series.labels
    if labels[-1] - labels[0] >= 2**EXACT_BITS:
        return LabelColumn("categorical", tuple(labels))
    return OrdinalColumn.learn(series.trained_part(len(labels)), is_ordered=False)


def _with_constants_as_bits(columns: Sequence[Column], kinds: Sequence[str]) -> tuple[Column, ...]:
    """In a table of bits, a constant column is one too. It takes the labels of those like it."""
    pairs = Counter(column.labels for column in columns if len(column.labels) == 2)
    are_bits = all(column.n_units == 1 and not column.is_continuous for column in columns)

    def as_bit(column: Column, kind: str) -> Column:
        is_asked = kind == "bernoulli" or (kind == "auto" and are_bits)
        if len(column.labels) != 1:
            return column
        [label] = column.labels
        alike = [pair for pair, _ in pairs.most_common() if _is_among(label, pair) and is_asked]
        if not alike and kind in ("auto", "bernoulli") and label in (0, 1):
            alike = [(type(label)(0), type(label)(1))]
        if not (alike or is_asked):
            return column
        return LabelColumn("bernoulli", alike[0] if alike else column.labels, column.is_declared)

    return tuple(map(as_bit, columns, kinds))


def _is_among(label: Any, labels: Sequence[Any]) -> bool:
    """True is not among 0 and 1."""
    return any(label == other and type(label) is type(other) for other in labels)


def _learn_column(series: Series, kind: str, binarize: float | str) -> Column:
    if not series.labels:
        return EmptyColumn(series.is_numeric)
    if not series.text_labels:
        series.numbers()  # This refuses infinity, whatever the type.
    labels = list(series.declared or series.labels)
    is_guess = kind == "auto"
    n_cells = int(np.count_nonzero(series.factorized[1] != MISSING))
    may_be_times = kind in ("auto", "ordinal") and not series.declared
    clock = _learn_clock(series, is_guess) if may_be_times else None
    if is_guess:
        kind = "ordinal" if clock and len(labels) > 2 else _guess_kind(series, n_cells, binarize)
    if kind == "ordinal":
        return _learn_ordinal(series, clock)
    if kind == "gaussian":
        return GaussianColumn.learn(series.trained_part(2))
    if kind == "bernoulli" and len(labels) > 2:
        if series.text_labels:
            raise ValueError(
                f"{series.title} has {len(labels)} values, and a Bernoulli column has two. Make it "
                "'categorical' in visible."
            )
        extent = Extent.of(series.numbers())
        return ProbabilityColumn(Encoding.learn(extent, binarize, series.title))
    if len(labels) > 2:
        _check_categories(series, n_cells, is_guess)
    kind = kind if len(labels) == 2 else "categorical"
    return LabelColumn(kind, tuple(labels), series.declared is not None)


def _learn_clock(series: Series, is_guess: bool) -> Clock | None:
    """Times are objects, ISO 8601 text, or whole numbers such as 20240306."""
    labels = series.labels
    if series.text_labels:
        return Clock.learn(labels)
    layout = digit_layout(labels[len(labels) // 2])
    # A few numbers that repeat are filled by one of themselves, whatever they stand for.
    if not layout or len(labels) <= 2 or are_few_and_repeated(series):
        return None
    others = [label for label in labels if from_digits(label, layout) is None]
    if (
        others
        and is_guess
        and len(labels) > MAX_CODES
        and len(others) < MAX_NON_DATES * len(labels)
    ):
        raise ValueError(
            f"{series.title} holds dates such as {labels[len(labels) // 2]}, beside {others[0]}. "
            "Correct that, or mark it as missing; or if they are no dates, make the column "
            "'ordinal'."
        )
    return None if others else Clock.learn(labels, layout)


def _learn_ordinal(series: Series, clock: Clock | None) -> Column:
    if series.declared:
        _check_categories(series, len(series.values), is_guess=False)
        return LabelColumn("ordinal", series.declared, is_declared=True)
    if series.text_labels and not clock:
        raise ValueError(
            f"{series.title} has {series.text_labels[0]!r}, and an ordinal column holds numbers "
            "or times of one kind. To give labels an order, make it an ordered categorical."
        )
    return OrdinalColumn.learn(series.trained_part(1), clock)


def _guess_kind(series: Series, n_cells: int, binarize: float | str) -> str:
    if len(labels := series.declared or series.labels) <= 2:
        return "bernoulli"
    if series.declared or series.text_labels:
        return "ordinal" if series.is_ordered else "categorical"
    if not isinstance(binarize, str):
        return "bernoulli"
    if not all(isinstance(label, int) for label in labels):
        return "ordinal"
    if len(labels) == n_cells >= 2 * MIN_IDENTIFIERS and labels[-1] - labels[0] < 2 * n_cells:
        warn(
            f"{series.title} looks like an identifier: it numbers the rows. It is modelled as a "
            "quantity. Drop it, or name its type in visible."
        )
    return "ordinal"


def _is_number(label: Any) -> bool:
    try:
        float(label)
    except (TypeError, ValueError):
        return False
    return True


def _check_categories(series: Series, n_cells: int, is_guess: bool) -> None:
    """Refuse or warn about labels that are more likely numbers or identifiers."""
    labels = series.labels
    n_labels = len(series.declared or labels)
    words = [label for label in labels if not _is_number(label)]
    if len(set(map(str, labels))) < len(labels):
        warn(f"{series.title} has some values both as numbers and as text. Convert it to one type.")
    if is_guess and not series.declared and MAX_CODES < len(labels) > 4 * len(words):
        raise ValueError(
            f"{series.title} holds numbers as text"
            + (f", beside {words[0]!r}" if words else "")
            + ". Convert it to numbers, with NaN for missing values; or "
            "make it 'categorical' in visible."
        )
    others = [label for label in labels if parsed(label) is None]
    if is_guess and not series.declared and MAX_CODES < len(labels) > 4 * len(others):
        raise ValueError(
            f"{series.title} holds dates or times, beside "
            + (repr(others[0]) if others else "some of another kind or with no time zone")
            + ". Convert it to one type, with NaT for missing values; or make it 'categorical' in "
            "visible."
        )
    # A short alignment may have nearly as many letters in a column as it has rows.
    are_letters = all(isinstance(label, str) and len(label) == 1 for label in labels)
    seldom_repeats = MIN_IDENTIFIERS <= len(labels) > n_cells / 2 and not are_letters
    if n_labels > MAX_CATEGORIES or seldom_repeats:
        fact = f"{series.title} looks like an identifier: {n_labels:,} values in {n_cells:,} cells."
        if n_labels > MAX_CATEGORIES:
            raise ValueError(f"{fact} Drop it, or pool its values into at most {MAX_CATEGORIES:,}.")
        if is_guess:
            raise ValueError(f"{fact} Drop it, or make it 'categorical' in visible.")
        warn(f"{fact} The model can learn little from it, and new rows will have new values.")
    elif n_labels >= MIN_SLOW_LABELS:
        warn(
            f"{series.title} has {n_labels:,} labels. Each is a unit with weights of its own, "
            "which makes the fit slow. Pool the rare labels into one, or drop the column."
        )
