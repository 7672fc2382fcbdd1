"""Samples in which some columns are held at a value, within a range, or among a set of values."""

from collections.abc import Mapping, Set
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.sums import Query
from rbmkit.core.keys import Key, fold
from rbmkit.core.messages import warn
from rbmkit.core.params import Floats, Indices
from rbmkit.data import decoding
from rbmkit.data.ordinal.column import OrdinalColumn
from rbmkit.data.schema import Schema, column_number
from rbmkit.data.series import Series, is_missing
from rbmkit.data.table import Table
from rbmkit.estimators.imputation import inputs_for, warn_if_unreliable

# The weight of a level that is ruled out. It is finite, so that chains can anneal.
RULED_OUT = 1e-30
# A range stands for so many evenly spaced quantiles of its part of each bin.
N_QUANTILES = 1024


@dataclass(frozen=True, eq=False)
class Choices:
    """The values that a column may take, each with its level and its probability within that."""

    values: NDArray[Any]
    levels: Indices
    chances: Floats

    def draw(self, levels: Indices, rng: np.random.Generator) -> NDArray[Any]:
        """A value at each of these levels, or else at the nearest that has any."""
        known = np.unique(self.levels)
        levels = known[abs(levels[:, None] - known).argmin(axis=1)]
        chosen = np.empty(len(levels), np.intp)
        for level in known:
            own = np.flatnonzero(self.levels == level)
            chances = self.chances[own] / self.chances[own].sum()
            chosen[levels == level] = rng.choice(own, np.count_nonzero(levels == level), p=chances)
        return self.values[chosen]


def _series(schema: Schema, number: int, values: list[Any]) -> Series:
    return Series(f"{schema.title(number)} of given", np.fromiter(values, object))


def _require_possible(schema: Schema, number: int, values: list[Any], codes: Floats) -> None:
    column = schema.column(number)
    is_possible = np.ones(len(codes), bool)
    if isinstance(column, OrdinalColumn):
        is_possible = column.is_possible(codes)
    elif column.encoding:
        is_possible = column.encoding.is_possible(codes)
    if not is_possible.all():
        raise ValueError(
            f"{schema.title(number)} cannot be {values[is_possible.argmin()]!r}, as given asks. "
            f"Its values are: {column.describe()}."
        )


def _of_set(schema: Schema, number: int, values: list[Any]) -> Choices:
    if any(map(is_missing, values)):
        raise ValueError(f"{schema.title(number)} has a missing value in its set. Leave that out.")
    if column := schema.binned.get(number):
        codes = column.encode(_series(schema, number, values))
        _require_possible(schema, number, values, codes)
        codes = np.unique(codes)
        chances = np.exp(column.log_within(codes, schema.title(number)))
        return Choices(column.decode_unrounded(codes), column.index(codes), chances)
    own = schema.column(number)
    if own.encoding:
        _require_possible(schema, number, values, _series(schema, number, values).numbers())
    codes = np.unique(np.rint(own.encode(_series(schema, number, values))))
    return Choices(own.decode(codes), codes.astype(np.intp), np.ones(len(codes)))


def _of_range(schema: Schema, number: int, ends: list[Any]) -> Choices | None:
    """Both ends belong to it. An end of None is open."""
    column = schema.column(number)
    ends = [None if x == side else x for x, side in zip(ends, (-np.inf, np.inf), strict=True)]
    if isinstance(column, OrdinalColumn):
        low, high = column.encode(_series(schema, number, ends))
        low = np.nan_to_num(low, nan=-np.inf)
        high = np.nan_to_num(high, nan=np.inf)
        codes, chances = column.quantiles(low, high, N_QUANTILES)
        if not len(codes) and low <= high:
            # The bins leave out a few extreme values. The range's nearer end stands for those.
            codes = np.clip([column.bins.means[0]], low, high)
            codes = codes[column.is_possible(codes)]
            chances = np.ones(len(codes))
        return Choices(column.decode_unrounded(codes), column.index(codes), chances)
    if column.kind == "ordinal":
        first, last = column.encode(_series(schema, number, ends)).tolist()
        labels = column.labels[max(first, 0) : last + 1 or None]
        return _of_set(schema, number, [*labels]) if labels else None
    raise ValueError(
        f"{schema.title(number)} has no order, and so no range. Give it a set of values."
    )


def _choices(schema: Schema, number: int, wanted: Any) -> Choices | None:
    """None for a single value."""
    column = schema.column(number)
    is_range = isinstance(wanted, tuple) and len(wanted) == 2 and wanted not in column.labels
    if not (is_range or isinstance(wanted, Set | list | range)):
        if np.ndim(wanted) and not isinstance(wanted, tuple):
            raise ValueError(
                f"given holds {wanted!r:.40}. Give a column one value, a set, or (lowest, highest)."
            )
        return None
    if column.is_continuous:
        raise ValueError(
            f"{schema.title(number)} is Gaussian, and takes only one value in given. For a range, "
            "make it 'ordinal' in visible."
        )
    choices = None
    if is_range or wanted:
        choices = (_of_range if is_range else _of_set)(schema, number, [*wanted])
    if not (choices and len(choices.values)):
        raise ValueError(
            f"{schema.title(number)} has no value in {wanted!r:.60}. Its values are: "
            f"{column.describe()}."
        )
    return choices


def _restricted(posterior: Any, schema: Schema, choices: Mapping[int, Choices]) -> Any:
    """The posterior of a model in which each level keeps only the mass of its allowed values."""
    params = posterior.model.params.map(copy)
    logs = np.zeros(params.n_visible)
    for number, own in choices.items():
        is_bit = schema.column(number).kind == "bernoulli"
        n_levels = schema.layer.sizes[number] + is_bit
        masses = np.bincount(own.levels, own.chances, n_levels)
        shares = np.log(np.maximum(masses / masses.max(), RULED_OUT))
        logs[schema.units(number)] = np.diff(shares) if is_bit else shares
    layer = posterior.model.visible
    rates = layer.means(layer.fields(posterior.rates) + logs).clip(RULED_OUT, 1 - 2**-24)
    model = posterior.model.with_params(replace(params, visible_bias=params.visible_bias + logs))
    return replace(
        posterior, model=model, rates=np.where(layer.is_continuous, posterior.rates, rates)
    )


def sample_given(
    posterior: Any,
    schema: Schema,
    given: Mapping[Any, Any],
    n_samples: int,
    kernels: Kernels,
    key: Key,
) -> Any:
    """Draws for one row, in which all but the columns that are ``given`` one value are missing."""
    wanted = {
        column_number(k, schema.names, schema.n_columns, "given"): v for k, v in given.items()
    }
    choices = {k: own for k, value in wanted.items() if (own := _choices(schema, k, value))}
    cells = np.full((1, schema.n_columns), None)
    fixed = {}
    for number in wanted.keys() - choices.keys():
        cells[0, number] = value = wanted[number]
        if is_missing(value):
            name = schema.names[number] if schema.names else number
            warn(
                f"given has {value!r} for the column {name!r}, so that column is drawn too. "
                "Give it a value, or leave it out."
            )
        else:
            fixed[number] = value
            if schema.column(number).encoding:
                _require_possible(
                    schema, number, [value], _series(schema, number, [value]).numbers()
                )
    # Make it a frame, so that messages name the columns.
    row = schema.frame.build(list(cells.T), {}) if schema.frame else cells
    dataset = schema.encode(Table(row, kernels, "given"))
    exact = {}
    for number, value in fixed.items():
        if column := schema.binned.get(number):
            _require_possible(schema, number, [value], dataset.numbers[number])
            exact[number] = column.decode_unrounded(dataset.numbers[number])
        elif schema.column(number).is_continuous:
            exact[number] = np.full(1, float(value))
    posterior = _restricted(posterior, schema, choices) if choices else posterior
    rows = schema.layer.unpack(inputs_for(posterior, schema, dataset).all_states())
    answer = posterior.ask(rows, Query(n_draws=n_samples, key=key))
    warn_if_unreliable(int(answer.is_unreliable[0]))
    levels = decoding.likeliest_codes(schema.layer, answer.draws[0]).astype(np.intp)
    for number, own in choices.items():
        exact[number] = own.draw(levels[:, number], np.random.default_rng(fold(key, number)))
    return decoding.to_table(schema, answer.draws[0], key, exact)
