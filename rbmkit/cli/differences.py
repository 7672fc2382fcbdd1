"""Says in words where a model's samples differ from real rows, by more than chance explains."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from rbmkit.cli.fill_quality import is_number, values_of
from rbmkit.core.params import Floats
from rbmkit.data.columns import Column
from rbmkit.data.ordinal.column import OrdinalColumn
from rbmkit.estimators.density import DensityModel
from rbmkit.estimators.inspection import schema_of, table_of

N_SAMPLES = 1000
MAX_SENTENCES = 10
# A difference is told if it is this large, and chance would make one so large anywhere this seldom.
MIN_SHARE = 0.03
MIN_CORRELATION = 0.1
CHANCE = 0.01
# Pairs are taken of this many numbers and common labels.
MAX_FEATURES = 200
MIN_LABEL_SHARE = 0.05
MIN_PAIRED_ROWS = 10


def differences(model: DensityModel, X: Any) -> list[str]:
    """The largest differences in single columns, and then in the correlations of pairs."""
    schema = schema_of(model)
    tables = (model.sample(N_SAMPLES, random_state=0), X)
    columns = [schema.column(k) for k in range(schema.n_columns)]
    names = [repr(str(name)) for name in schema.names or range(1, schema.n_columns + 1)]
    drawn, real = (
        [values_of(column, table.column(k)) for k, column in enumerate(columns)]
        for table in (table_of(model, own) for own in tables)
    )
    singles = [
        found
        for own in zip(names, columns, drawn, real, strict=True)
        for found in _in_column(*own, CHANCE / len(columns))
    ]
    pairs = list(_in_pairs(names, columns, drawn, real))
    return [text for own in (singles, pairs) for _, text in sorted(own)[::-1][:MAX_SENTENCES]]


def _text(column: Column, value: float) -> str:
    if isinstance(column, OrdinalColumn):
        return column.texts([value * 1e6 / column.clock.unit if column.clock else value])[0]
    return f"{value:.4g}" if column.is_continuous else str(column.decode(np.array([value]))[0])


def _in_column(
    name: str, column: Column, drawn: Floats, real: Floats, chance: float
) -> Iterator[tuple[float, str]]:
    """The cut of a number, or the label, at which the two shares differ most."""
    if not len(real := real[~np.isnan(real)]):
        return
    if is_number(column):
        test = stats.ks_2samp(drawn, real, method="asymp")
        value = test.statistic_location
        p_value = test.pvalue
        verb = "is at most"
        shares = np.mean(drawn <= value), np.mean(real <= value)
    else:
        values = np.union1d(drawn, real)
        counts = [np.bincount(values.searchsorted(x), minlength=len(values)) for x in (drawn, real)]
        worst = int(abs(counts[0] / len(drawn) - counts[1] / len(real)).argmax())
        cells = [[own[worst], own.sum() - own[worst]] for own in counts]
        value = values[worst]
        p_value = stats.fisher_exact(cells).pvalue * len(values)
        verb = "is"
        shares = np.mean(drawn == value), np.mean(real == value)
    if (gap := float(abs(shares[0] - shares[1]))) > MIN_SHARE and p_value < chance:
        fact = f"Column {name} {verb} {_text(column, value)} in {shares[0]:.0%} of the samples"
        yield gap, f"{fact}, but in {shares[1]:.0%} of the rows."


def _in_pairs(
    names: list[str], columns: list[Column], drawn: Sequence[Floats], real: Sequence[Floats]
) -> Iterator[tuple[float, str]]:
    """For each pair of columns, the rank correlation that differs most."""
    features: list[tuple[int, float | None]] = []
    for k, column in enumerate(columns):
        values, counts = np.unique(drawn[k], return_counts=True)
        common = values[counts > MIN_LABEL_SHARE * N_SAMPLES].tolist()
        features += (
            [(k, None)] if is_number(column) else [(k, x) for x in common[len(values) < 3 :]]
        )
    if len(features := features[:MAX_FEATURES]) < 2:
        return

    def ranks(table: Sequence[Floats]) -> Any:
        parts = (
            table[k] if x is None else np.where(np.isnan(table[k]), np.nan, table[k] == x)
            for k, x in features
        )
        return pd.DataFrame(dict(enumerate(parts))).rank()

    ours, theirs = (ranks(x).corr(min_periods=MIN_PAIRED_ROWS).to_numpy() for x in (drawn, real))
    is_seen = ranks(real).notna().to_numpy(float)
    # Take the widest error of a correlation, as rare labels defy the usual formula.
    errors = np.sqrt(1 / np.maximum(is_seen.T @ is_seen - 1, 1) + 1 / N_SAMPLES)
    limit = stats.norm.isf(CHANCE / len(features) ** 2) * errors
    gaps = np.triu(np.nan_to_num(abs(ours - theirs)))
    told = set()
    found = np.argwhere(gaps > np.maximum(limit, MIN_CORRELATION)).tolist()
    for i, j in sorted(found, key=lambda pair: -gaps[*pair]):
        if (pair := (features[i][0], features[j][0])) not in told and pair[0] != pair[1]:
            told.add(pair)
            a, b = (
                names[k] if x is None else f"{names[k]} being {_text(columns[k], x)}"
                for k, x in (features[i], features[j])
            )
            fact = f"The rank correlation of {a} with {b} is {ours[i, j]:.2f} in the samples"
            yield float(gaps[i, j]), f"{fact}, but {theirs[i, j]:.2f} in the rows."
