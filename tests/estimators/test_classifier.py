import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from rbmkit import RBMClassifier
from rbmkit.core.params import Params
from tests import truth


def test_probabilities_match_enumeration_with_and_without_missing_values():
    X, y = truth.all_states(4), np.resize(["a", "b", "c"], 16)
    model, params = RBMClassifier(5, n_iter=0).fit(X, y), truth.random_params(7, 5, 2.0)
    model.components_[:], model.intercept_visible_[:], model.intercept_hidden_[:] = (
        params.weights.T,
        *params.arrays[1:],
    )
    # As seven free bits, the last three of which then have just one on.
    joint = np.exp(truth.log_scores(Params(*params.arrays)).reshape(8, 16)[[1, 2, 4]].T)
    assert_allclose(model.predict_proba(X), softmax(np.log(joint), axis=1), atol=1e-5)
    X[:, 3] = np.nan
    assert_allclose(
        model.predict_proba(X[:8]), softmax(np.log(joint[:8] + joint[8:]), axis=1), atol=1e-5
    )


# Each bound is at least four standard deviations below the mean accuracy over seeds.
@pytest.mark.slow
@pytest.mark.parametrize(("weight", "least"), [(0, 0.9), (0.01, 0.905), (1, 0.88)])
def test_each_objective_learns_the_digits(digits, weight, least):
    model = RBMClassifier(64, generative_weight=weight, random_state=0)
    assert (
        model.fit(digits.train, digits.train_labels).score(digits.test, digits.test_labels) > least
    )


@pytest.mark.slow
def test_unlabelled_rows_help_where_labels_are_few(rng):
    def rows(n):
        y = np.arange(n) % 2
        return (rng.random((n, 40)) < 0.2) ^ np.array([np.arange(40) < 6, np.arange(40) > 33])[y], y

    (X, y), (unlabelled, _), test = rows(4), rows(1000), rows(1000)
    model = RBMClassifier(2, generative_weight=0.5, n_iter=2000, weight_decay=0.01, random_state=0)
    gain = model.fit(X, y, X_unlabeled=unlabelled).score(*test) - model.fit(X, y).score(*test)
    # Over seeds, the gain is 0.037 ± 0.006.
    assert gain > 0.01
    with pytest.raises(ValueError, match="generative_weight=0"):
        model.set_params(generative_weight=0).fit(X, y, X_unlabeled=unlabelled)


def test_a_table_with_missing_is_classified(rng):
    y = rng.choice(["ill", "well"], 400)
    X = pd.DataFrame(
        {"heat": rng.normal(37 + 2 * (y == "ill"), 0.5), "cough": np.where(y == "ill", "yes", "no")}
    )
    X = X.mask(np.eye(3, 2, dtype=bool)[rng.integers(3, size=400)])
    assert RBMClassifier(8, random_state=0).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.95
