"""Low-level files: atomic writes, gzip and idx input, and the archive that holds a saved model."""
