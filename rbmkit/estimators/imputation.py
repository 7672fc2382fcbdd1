"""Filling in a table's holes, and drawing rows around values that are given."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.sums import Query
from rbmkit.core.keys import Key
from rbmkit.data import decoding
from rbmkit.data.dataset import Reader
from rbmkit.data.schema import Schema, place_of
from rbmkit.estimators import holes
from rbmkit.inference.cache import Inference


def impute(
    inference: Inference, schema: Schema, reader: Reader, X: Any, n_draws: int, key: Key
) -> list[Any]:
    """Copies of X: one for each draw or, with none, one with the likeliest values."""
    query = Query(n_draws=n_draws, key=key) if n_draws else Query("visible")
    found: list[Any] = [
        (np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros((0, max(n_draws, 1))))
    ]
    for part, own, _, answer in holes.answers(inference.posterior(), reader, query):
        codes = decoding.codes_of(schema.units, answer.draws if n_draws else answer.means[:, None])
        rows, columns = np.nonzero(reader.gaps(part)[own])
        found.append((part.start + own[rows], columns, codes[rows, :, columns]))
    rows, columns, codes = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(columns, kind="stable")
    numbers, starts = np.unique(columns[order], return_index=True)
    cells = dict(zip(numbers.tolist(), np.split(order, starts[1:]), strict=False))
    return [
        decoding.filled(
            X, {k: (rows[at], schema.column(k).values(own[at])) for k, at in cells.items()}
        )
        for own in codes.T
    ]


def sample_given(
    inference: Inference,
    schema: Schema,
    given: Mapping[Any, Any],
    n_samples: int,
    kernels: Kernels,
    key: Key,
) -> Any:
    places = {place_of(k, schema.names, schema.n_columns, "given"): v for k, v in given.items()}
    cells = np.full((1, schema.n_columns), None)
    for number, value in places.items():
        if np.ndim(value):
            raise ValueError(f"given holds {value!r:.40}. Give one value for each column it names.")
        cells[0, number] = value
    # A frame, so that messages name the columns.
    row = schema.frame.build(list(cells.T), {}) if schema.frame else cells
    reader = schema.read(schema.open(row, kernels, "given"))
    answer = inference.posterior().ask(
        schema.units.unpack(reader.scoring_states(slice(None))), Query(n_draws=n_samples, key=key)
    )
    holes.check_doubts(int(answer.is_unreliable[0]))
    is_seen = ~reader.gaps(slice(None))[0]
    exact = {k: v for k, v in places.items() if schema.column(k).kind == "gaussian" and is_seen[k]}
    return decoding.table_of(schema, answer.draws[0], exact)
