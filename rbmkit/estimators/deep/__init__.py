"""The deep Boltzmann machine and the deep belief net."""
