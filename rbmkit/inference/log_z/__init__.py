"""Estimators of log Z, one to a file, and the parts that they share."""
