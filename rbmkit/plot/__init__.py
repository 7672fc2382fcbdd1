"""Pictures of fitted models. Each is a matplotlib figure, and needs ``rbmkit[plot]``."""

from rbmkit.plot.couplings import contact_map, coupling_network, edge_intervals
from rbmkit.plot.features import filters, logo
from rbmkit.plot.rows import components, samples
from rbmkit.plot.scores import annealing, comparison, learning_curve

__all__ = [
    "annealing",
    "comparison",
    "components",
    "contact_map",
    "coupling_network",
    "edge_intervals",
    "filters",
    "learning_curve",
    "logo",
    "samples",
]
