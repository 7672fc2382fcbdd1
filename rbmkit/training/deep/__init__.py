"""The training of deep models: a greedy stack of RBMs, and then all layers together."""
