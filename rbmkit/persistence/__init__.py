"""What users store: model files, checkpoints and pickles."""
