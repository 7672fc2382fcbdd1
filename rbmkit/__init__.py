"""Fast restricted Boltzmann machines with a log-likelihood that you can trust.

The names here, in `rbmkit.datasets`, `rbmkit.objectives`, `rbmkit.plot` and `rbmkit.words` are the
public interface. Other modules may change.
"""

from rbmkit import datasets, objectives, plot, words
from rbmkit.core.blocks import image_windows
from rbmkit.estimators.bernoulli import BernoulliRBM
from rbmkit.estimators.classifier import RBMClassifier
from rbmkit.estimators.comparison import Comparison, compare
from rbmkit.estimators.imputer import RBMImputer
from rbmkit.estimators.ising import Ising, Qubo
from rbmkit.estimators.loading import load
from rbmkit.estimators.rbm import RBM
from rbmkit.inference.log_z.estimate import LogZ
from rbmkit.inference.mixing import Mixing
from rbmkit.versions import __version__, show_versions

__all__ = [
    "RBM",
    "BernoulliRBM",
    "Comparison",
    "Ising",
    "LogZ",
    "Mixing",
    "Qubo",
    "RBMClassifier",
    "RBMImputer",
    "__version__",
    "compare",
    "datasets",
    "image_windows",
    "load",
    "objectives",
    "plot",
    "show_versions",
    "words",
]
