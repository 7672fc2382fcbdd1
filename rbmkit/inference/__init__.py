"""Inference on a fixed model: samples, mixing diagnostics, conditionals and log Z.

Start at `cache.Inference`, through which the estimators reach the rest.
"""
