"""Atomic writes, the archive that holds a saved model, and the idx format."""
