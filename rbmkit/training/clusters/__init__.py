"""What a fit needs among separated clusters: a start, a tame step, recovery and a last check."""
