"""What the second release, d063fcc, stored: the model file, pickle and checkpoint of each model."""
