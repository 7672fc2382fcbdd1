"""The fully visible Boltzmann machine: the Ising model for bits, and that of Potts for labels."""
