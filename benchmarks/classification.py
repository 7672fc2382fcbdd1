"""RBMClassifier on MNIST, and RBM features under a logistic regression on shifted digits."""

from functools import partial

import numpy as np
from scipy.ndimage import shift
from sklearn import neural_network
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from benchmarks import report
from rbmkit import RBM, RBMClassifier
from rbmkit.datasets import load_mnist

MOVES = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)]


def mnist():
    data = load_mnist()
    model = RBMClassifier(500, random_state=0).fit(np.float32(data.train / 255), data.train_labels)
    error = 1 - model.score(np.float32(data.test / 255), data.test_labels)
    return [{"task": "MNIST", "model": "RBMClassifier(500)", "test error": f"{error:.2%}"}]


def shifted_digits():
    """The task of scikit-learn's example. "Tuned" is on a fifth of the training rows."""
    digits = load_digits()
    X = np.concatenate([shift(digits.images, (0, *move), order=0) for move in MOVES]) / 16
    parts = X.reshape(len(X), -1), np.tile(digits.target, len(MOVES))
    train, test, labels, truth = train_test_split(*parts, test_size=0.2, random_state=0)
    tuned = RBM(method="cd", gibbs_steps=1, learning_rate=0.1, weight_decay=0, n_iter=200)
    theirs = partial(neural_network.BernoulliRBM, random_state=0)
    features = {
        "RBM, tuned": (tuned.set_params(random_state=0), 100),
        "RBM()": (RBM(random_state=0), 100),
        "scikit-learn, as in its example": (theirs(100, learning_rate=0.06), 6000),
        "scikit-learn, tuned": (theirs(256, learning_rate=0.15), 100),
        "pixels": ("passthrough", 100),
    }
    for name, (step, strength) in features.items():
        model = make_pipeline(step, LogisticRegression(C=strength, solver="newton-cg", tol=1e-3))
        error = 1 - model.fit(train, labels).score(test, truth)
        yield {"task": "shifted digits", "model": name, "test error": f"{error:.2%}"}


if __name__ == "__main__":
    report.publish("classification", report.table([*shifted_digits(), *mnist()]), report.hardware())
