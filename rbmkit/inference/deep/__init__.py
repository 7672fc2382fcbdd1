"""Inference on deep models: sums over their hidden layers given a row, bounds, and samples."""
