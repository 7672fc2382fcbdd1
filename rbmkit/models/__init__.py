"""Each model in a folder of its own: its mathematics, its defaults and its recipe for training."""
