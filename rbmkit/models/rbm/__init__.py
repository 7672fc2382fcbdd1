"""The restricted Boltzmann machine, also as a classifier and as an imputer."""
