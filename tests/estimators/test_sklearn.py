"""scikit-learn's conventions and tools."""

import multiprocessing
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import neural_network
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils._test_common.instance_generator import _get_expected_failed_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

from rbmkit import DBM, DBN, RBM, BernoulliRBM, BoltzmannMachine, RBMClassifier, RBMImputer

METHODS = ["sml", "cd", "pseudolikelihood", "nce"]
ESTIMATORS = [
    *(RBM(4, method=method, n_iter=3) for method in METHODS),
    RBM(4, visible="auto", n_iter=3),
    RBM(4, hidden="drelu", n_iter=3),
    DBM((4, 3), n_iter=2),
    DBN((4, 3), n_iter=2),
    BoltzmannMachine(visible="bernoulli", weight_decay=0.1),
    BoltzmannMachine(n_components=3, visible="bernoulli", n_iter=3),
    RBMImputer(4, n_iter=3),
    RBMClassifier(8, n_iter=40),
    BernoulliRBM(4, n_iter=3),
]


def exemptions(estimator):
    """Those that scikit-learn grants its own counterpart."""
    if isinstance(estimator, BernoulliRBM):
        return _get_expected_failed_checks(neural_network.BernoulliRBM())
    return {}


# The checks feed in numbers of any range, which the estimators rightly warn about.
@pytest.mark.filterwarnings("ignore:.*X ranges from:UserWarning", "ignore:The features saturate")
@pytest.mark.filterwarnings("ignore:Hidden layer", "ignore:The penalty weight_decay=0.1 has shrunk")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=exemptions)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_features_serve_a_classifier(digits):
    pipeline = make_pipeline(RBM(64, n_iter=50, random_state=0), LogisticRegression(max_iter=999))
    pipeline.fit(digits.train, digits.train_labels)
    assert pipeline.score(digits.test, digits.test_labels) > 0.88


@pytest.mark.slow
def test_a_parallel_grid_search_needs_no_scorer(digits):
    grid = {"method": METHODS, "n_components": [2, 30]}
    rbm = RBM(n_iter=20, random_state=0)
    one, two = (GridSearchCV(rbm, grid, cv=2, n_jobs=n).fit(digits.train) for n in (1, 2))
    assert_array_equal(one.cv_results_["mean_test_score"], two.cv_results_["mean_test_score"])
    assert two.best_params_["n_components"] == 30


@pytest.mark.parametrize("method", METHODS)
def test_a_pickle_goes_on_training_as_the_original_does(digits, method):
    rbm = RBM(20, method=method, random_state=0).partial_fit(digits.train)
    twin = pickle.loads(pickle.dumps(rbm)).partial_fit(digits.valid)
    assert_array_equal(twin.components_, rbm.partial_fit(digits.valid).components_)


def test_a_clone_is_unfitted(digits):
    twin = clone(RBM(3, n_iter=1).fit(digits.train))
    for call in (twin.sample, twin.log_partition, twin.diagnose_mixing):
        with pytest.raises(NotFittedError):
            call()


def test_frames_keep_their_names(digits):
    X = pd.DataFrame(digits.test, columns=[f"p{i}" for i in range(64)], index=range(5, 304))
    rbm = RBM(2, n_iter=1).set_output(transform="pandas").fit(X)
    assert list(rbm.transform(X).columns) == ["rbm0", "rbm1"]
    assert rbm.transform(X).index.equals(X.index)
    with pytest.raises(ValueError, match="same order"):
        rbm.score(X[X.columns[::-1]])


def _threaded_fit(X):
    return RBM(300, n_iter=2, n_threads=2, random_state=0).fit(X).components_


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
def test_a_forked_child_can_use_threads(rng):
    X = rng.random((400, 400)) < 0.2
    expected = _threaded_fit(X)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(_threaded_fit, [X]).get(timeout=60), expected)
