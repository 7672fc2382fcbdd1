"""The drop-in against the scikit-learn that is installed."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network

from rbmkit import RBM, BernoulliRBM
from tests import truth
from tests.models import params_of

THEIR_TESTS = """
import sys, pytest, rbmkit, sklearn.neural_network
sklearn.neural_network.BernoulliRBM = rbmkit.BernoulliRBM
from sklearn.neural_network.tests import test_rbm
assert test_rbm.BernoulliRBM is rbmkit.BernoulliRBM
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", test_rbm.__file__]))
"""


def test_scikit_learns_own_tests_pass(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", THEIR_TESTS], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("form", [np.float32, lambda X: X * 0.9, sparse.csr_matrix])
def test_a_seed_gives_scikit_learns_model(digits, method, form):
    X, classes = form(digits.train[:95]), (BernoulliRBM, neural_network.BernoulliRBM)
    ours, theirs = (cls(9, n_iter=2, random_state=0) for cls in classes)
    for model in (ours, theirs):
        getattr(model, method)(X)
    assert inspect.signature(classes[0]) == inspect.signature(classes[1])
    assert vars(ours).keys() == vars(theirs).keys()
    assert_allclose(ours.components_, theirs.components_, atol=1e-5)
    assert_array_equal(ours.h_samples_, theirs.h_samples_)


def test_score_is_the_log_likelihood_and_a_conversion_keeps_it(rng):
    X = rng.random((50, 6)) < 0.3
    ours = BernoulliRBM(4, random_state=0).fit(X)
    expected = np.log(truth.probabilities(params_of(ours)))[truth.state_numbers(X)].mean()
    assert ours.score(X) == pytest.approx(expected, abs=1e-5)
    theirs = neural_network.BernoulliRBM(4, random_state=0).fit(X)
    assert_allclose(RBM.from_sklearn(theirs, data=X).transform(X), theirs.transform(X), atol=1e-6)
