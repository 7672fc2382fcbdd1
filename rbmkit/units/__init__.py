"""Unit types, one to a file, and `Layer`, which lays columns of any types side by side.

A type is the same in a visible and in a hidden layer. To add one, subclass `protocol.UnitType` in
a file here and list it in `layer.UNIT_TYPES`. Then write its sampler and cumulant function in a
header in `backends/kernels/units`, and list that, in the same order, in `types.h` there.
"""

from rbmkit.units.layer import HIDDEN_KINDS, KINDS, VISIBLE_KINDS, Layer

__all__ = ["HIDDEN_KINDS", "KINDS", "VISIBLE_KINDS", "Layer"]
