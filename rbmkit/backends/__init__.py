"""The operations on a model, twice: as equations on any array library, and as native kernels."""
