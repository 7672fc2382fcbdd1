"""The array work, twice: plain NumPy as the reference, and native kernels for speed."""
