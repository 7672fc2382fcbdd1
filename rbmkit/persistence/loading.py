"""Opening a saved model."""

from typing import Any

from rbmkit.estimators.bernoulli import BernoulliRBM
from rbmkit.estimators.boltzmann import BoltzmannMachine
from rbmkit.estimators.classifier import RBMClassifier
from rbmkit.estimators.deep.dbm import DBM
from rbmkit.estimators.deep.dbn import DBN
from rbmkit.estimators.imputer import RBMImputer
from rbmkit.estimators.rbm import RBM
from rbmkit.io import archive
from rbmkit.io.files import FilePath
from rbmkit.words import LanguageModel

_CLASSES: dict[str, Any] = {
    kind._SAVED_AS: kind
    for kind in (
        RBM,
        BoltzmannMachine,
        DBM,
        DBN,
        RBMImputer,
        RBMClassifier,
        BernoulliRBM,
        LanguageModel,
    )
}


def load(path: FilePath) -> Any:
    """The estimator that ``save`` wrote, or the model so far of a checkpoint.

    The file holds no code, and is checked. One that is damaged, foreign or of a newer format gets a
    `ValueError`.
    """
    tree = archive.read(path)
    with archive.checking(path):
        return _CLASSES[tree["estimator"]]._of_tree(tree)
