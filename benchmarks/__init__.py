"""The sources of every figure in the docs. Run each as ``python -m benchmarks.NAME``."""
