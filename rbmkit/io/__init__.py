"""Low-level files: safe writes, bounded reads, and the archive that holds a saved model."""
