"""The drop-in against the scikit-learn that is installed."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning

from rbmkit import RBM, BernoulliRBM
from tests import truth
from tests.random_models import params_of

THEIR_TESTS = """
import sys, pytest, rbmkit, sklearn.neural_network
sklearn.neural_network.BernoulliRBM = rbmkit.BernoulliRBM
from sklearn.neural_network.tests import test_rbm
assert test_rbm.BernoulliRBM is rbmkit.BernoulliRBM
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", test_rbm.__file__]))
"""


@pytest.mark.slow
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


@pytest.mark.parametrize(
    "preset",
    [
        {"components_": np.linspace(-1, 1, 3 * 64).reshape(3, 64)},
        {"intercept_visible_": np.full(64, -2.0)},
        {"intercept_hidden_": np.ones(3), "h_samples_": np.full((7, 3), 0.25)},
    ],
    ids=range(3),
)
def test_partial_fit_keeps_the_attributes_that_were_preset(digits, preset):
    ours, theirs = (cls(3, random_state=0) for cls in (BernoulliRBM, neural_network.BernoulliRBM))
    for model in (ours, theirs):
        vars(model).update({name: value.copy() for name, value in preset.items()})
        model.partial_fit(digits.train[:20])
    for name in "components_", "intercept_visible_", "intercept_hidden_", "h_samples_":
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-5)


def test_a_subclass_trains_with_its_own_methods(digits):
    class MeanField:
        def _sample_visibles(self, h, rng):
            return expit(h @ self.components_ + self.intercept_visible_)

    ours, theirs = (
        type("Subclass", (MeanField, cls), {})(3, n_iter=2, random_state=0).fit(digits.train[:50])
        for cls in (BernoulliRBM, neural_network.BernoulliRBM)
    )
    assert_array_equal(ours.components_, theirs.components_)
    with pytest.warns(UserWarning, match="overrides _sample_visibles"):
        ours.score(digits.test)


def test_saturated_features_get_a_warning(digits):
    with pytest.warns(ConvergenceWarning, match="saturate"):
        BernoulliRBM(8, n_iter=1, random_state=0).fit(255.0 * digits.train[:200])


def test_score_is_the_log_likelihood_and_a_conversion_keeps_it(rng):
    X = rng.random((50, 6)) < 0.3
    ours = BernoulliRBM(4, random_state=0).fit(X)
    expected = np.log(truth.probabilities(params_of(ours)))[truth.state_numbers(X)].mean()
    assert ours.score(X) == pytest.approx(expected, abs=1e-5)
    theirs = neural_network.BernoulliRBM(4, random_state=0).fit(X)
    assert_allclose(RBM.from_sklearn(theirs, data=X).transform(X), theirs.transform(X), atol=1e-6)
