"""The types of visible units, one to a file, and `Layer`, which lays a model's columns out.

A type gives a column's units v the probability exp(x·v − energy(v) − cumulant(x)) in the field x.
Only Gaussian units have an energy. Each function takes the units of all columns of its type, along
the last axis, and ``sizes`` counts those of each column. The samplers are in `backends/kernels`.
"""

from rbmkit.units.layer import KINDS, Layer, Levels

__all__ = ["KINDS", "Layer", "Levels"]
