"""Triton's kernels. The NumPy references in `models` have the same as plain equations.

Offsets are int64, as a matrix may have more than 2³¹ entries. No kernel uses atomics, so a result
does not depend on the order in which programs run. An argument that is None is known to the
compiler, which leaves out the branches that need it.
"""
