"""The training of fully visible Boltzmann machines, whose losses are convex."""
