"""Layers and Gibbs chains in the form that the kernels take. `kernels/kernels.h` has the C side."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.backends._kernels import PADDING_BIAS
from rbmkit.backends.padded import padded_rows, padded_vector
from rbmkit.core import bits
from rbmkit.core.bits import Bits, Rows
from rbmkit.core.params import Floats
from rbmkit.units import Layer

# The C struct `column`, whose fields are in the order of those below.
COLUMN = np.dtype("u4, u4, u4, u4, f4")


def column_records(layer: Layer, n_levels: Any = 0, first_values: Any = 0) -> NDArray[Any]:
    records = np.empty(len(layer.sizes), COLUMN)
    fields = layer.type_numbers, layer.starts, layer.sizes, n_levels, first_values
    for k, field in enumerate(fields):
        records[f"f{k}"] = field
    return records


def drelu_shapes(layer: Layer) -> Floats | None:
    """The parameters of a layer of dReLU units as the kernels take them, or None for any other."""
    if "drelu" not in layer.types:
        return None
    gammas, thetas = np.split(layer.types["drelu"].extras, 2)
    return padded_rows(np.vstack([gammas**-0.5, thetas]), padding=1)


def type_table(layer: Layer) -> Any:
    """A layer's columns sorted by type, masks of its Bernoulli and continuous units, and shapes.

    It is None for a Bernoulli layer, which the kernels run without a table.
    """
    if layer.is_binary:
        return None
    bernoulli, continuous = bits.pack(np.stack([layer.units_of("bernoulli"), layer.is_continuous]))
    order = np.argsort(layer.type_numbers, kind="stable")
    return column_records(layer)[order], bernoulli[None], continuous[None], drelu_shapes(layer)


def layer_states(
    layer: Layer, types: Any, start: Rows | int, base: Floats | None
) -> tuple[Any, ...]:
    """One layer of some chains: the bits, the continuous inputs or None, ``types``, and the base.

    ``start`` is the chains' rows, or their number if this layer is drawn first. ``base`` has the
    fields at β = 0: one row for all chains, or a matrix with a row for each.
    """
    values = None
    if layer.has_continuous:
        rows = np.zeros((start, layer.n_units), np.float32) if isinstance(start, int) else start
        values = (layer.inputs(rows) * layer.is_continuous).astype(np.float32, "C")
        start = bits.pack((rows != 0) & ~layer.is_continuous)
    if base is not None:
        base = padded_vector(base) if base.ndim == 1 else padded_rows(base, PADDING_BIAS)
    states = bits.zeros(start, layer.n_units) if isinstance(start, int) else start.copy()
    return states, values, types, base


def rows_of(layer: Layer, states: Bits, values: Floats | None) -> Rows:
    """The inverse of `layer_states`."""
    return states if values is None else layer.values(values) + layer.unpack(states)
