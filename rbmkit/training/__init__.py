"""The configuration of a fit, its loop, the optimisers and the monitor."""
