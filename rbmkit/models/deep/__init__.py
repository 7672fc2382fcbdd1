"""What the two deep models share: layers of parameters, which begin as a greedy stack of RBMs."""
