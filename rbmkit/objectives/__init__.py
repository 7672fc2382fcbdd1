"""The training methods, one to a file, and the names that an objective of your own needs.

The manual's page on writing an objective has an example. `ratio_matching.py` and `mpf.py` are
written in the same way.
"""

from rbmkit.core.keys import split
from rbmkit.objectives.custom import Objective, TrainingSet, free_energy, gibbs, weighted_gradient

__all__ = ["Objective", "TrainingSet", "free_energy", "gibbs", "split", "weighted_gradient"]
