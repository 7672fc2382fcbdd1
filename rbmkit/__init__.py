"""Fast Boltzmann machines with a log-likelihood that you can trust.

The names here, in `rbmkit.datasets`, `rbmkit.objectives`, `rbmkit.plot`, `rbmkit.sequences` and
`rbmkit.words` are the public interface. Other modules may change. Each name is imported when it is
first used, so that ``rbmkit --help`` need not wait for scikit-learn.
"""

from importlib import import_module
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING

from rbmkit.persistence.legacy_pickles import install_import_hook as _install_import_hook
from rbmkit.versions import __version__, show_versions

if TYPE_CHECKING:
    from rbmkit import datasets, objectives, plot, sequences, words
    from rbmkit.core.blocks import image_windows
    from rbmkit.estimators.bernoulli import BernoulliRBM
    from rbmkit.estimators.boltzmann import BoltzmannMachine
    from rbmkit.estimators.classifier import RBMClassifier
    from rbmkit.estimators.comparison import Comparison, compare
    from rbmkit.estimators.deep.dbm import DBM
    from rbmkit.estimators.deep.dbn import DBN
    from rbmkit.estimators.imputer import RBMImputer
    from rbmkit.estimators.ising import Ising, Qubo
    from rbmkit.estimators.networks import GroupComparison
    from rbmkit.estimators.rbm import RBM
    from rbmkit.inference.fit_check import FitCheck
    from rbmkit.inference.log_z.estimate import LogZ
    from rbmkit.inference.mixing import Mixing
    from rbmkit.persistence.loading import load

__all__ = [
    "DBM",
    "DBN",
    "RBM",
    "BernoulliRBM",
    "BoltzmannMachine",
    "Comparison",
    "FitCheck",
    "GroupComparison",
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
    "sequences",
    "show_versions",
    "words",
]


# Where each name is defined. A name of `__all__` that is not listed here is a submodule.
_DEFINED_IN = {
    "BernoulliRBM": "estimators.bernoulli",
    "BoltzmannMachine": "estimators.boltzmann",
    "Comparison": "estimators.comparison",
    "DBM": "estimators.deep.dbm",
    "DBN": "estimators.deep.dbn",
    "FitCheck": "inference.fit_check",
    "GroupComparison": "estimators.networks",
    "Ising": "estimators.ising",
    "LogZ": "inference.log_z.estimate",
    "Mixing": "inference.mixing",
    "Qubo": "estimators.ising",
    "RBM": "estimators.rbm",
    "RBMClassifier": "estimators.classifier",
    "RBMImputer": "estimators.imputer",
    "compare": "estimators.comparison",
    "image_windows": "core.blocks",
    "load": "persistence.loading",
}

if PathFinder.find_spec("_kernels", [f"{__path__[0]}/backends"]) is None:
    raise ImportError(
        f"Python found rbmkit in {__path__[0]}, where its kernels are not compiled for this "
        "version of Python. Compile them with `pip install -e .` in the folder that holds "
        "pyproject.toml. To use a copy that is already installed, start Python in another folder."
    )

_install_import_hook()


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _DEFINED_IN:
            return getattr(import_module(f"rbmkit.{_DEFINED_IN[name]}"), name)
        if name in __all__:
            return import_module(f"rbmkit.{name}")
        raise AttributeError(f"module 'rbmkit' has no attribute {name!r}")
