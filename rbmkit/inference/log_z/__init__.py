"""Estimators of the log partition function, log Z.

`exact`, `importance`, `bridge` and `ais` are the estimators, and each returns an `estimate.LogZ`.
AIS is built from `paths`, `pooling` and `modes`. `quick` is a cheap AIS for use during training,
and `ratio` compares two models.
"""
