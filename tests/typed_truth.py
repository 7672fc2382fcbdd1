"""Small models with columns of every type, and their truth as a mixture over the hidden states.

Given h the columns are independent, so everything follows from SciPy's own distributions. Only the
estimator's public attributes are used.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp, softmax
from scipy.stats import norm

from rbmkit import RBM
from tests.truth import all_states

MIXES = {
    "bernoulli": "bbbbb",
    "categorical": "ccc",
    "gaussian": "gg",
    "discrete": "bcbc",
    "mixed": "gbcgb",
}


def table(mix, n_rows=300, seed=0):
    rng = np.random.default_rng(seed)
    makers = {
        "b": lambda k: rng.choice(["no", "yes"], n_rows),
        "c": lambda k: rng.choice(list("pqrst"[: 3 + k % 3]), n_rows),
        "g": lambda k: rng.normal(10 * k - 5, 0.1 + 3 * k, n_rows),
    }
    return pd.DataFrame({f"{kind}{k}": makers[kind](k) for k, kind in enumerate(mix)})


def gaussians_of(X):
    """Left to "auto", numbers would be ordinal."""
    return dict.fromkeys(X.select_dtypes(float), "gaussian")


def random_model(mix, n_hidden=4, scale=1.0, seed=0):
    """With scales that have moved away from the columns' standard deviations."""
    rbm = RBM(n_hidden, visible=gaussians_of(X := table(mix)), n_iter=0, random_state=seed).fit(X)
    rng = np.random.default_rng(seed)
    W = rbm.components_[:] = rng.uniform(-scale, scale, rbm.components_.shape)
    rbm.intercept_visible_[:] = rng.normal(size=W.shape[1]) / 2 - W.sum(axis=0) / 2
    rbm.intercept_hidden_[:] = rng.normal(size=n_hidden) / 2
    if "g" in mix:
        rbm._padded.visible_extras["gaussian"][:] = rng.uniform(-0.7, 0, mix.count("g"))
    return rbm


def with_missing(X, share, seed=0):
    return X.mask(np.random.default_rng(seed).random(X.shape) < share)


class Truth:
    def __init__(self, rbm):
        self.rbm, self.hidden = rbm, all_states(len(rbm.components_))
        sizes = [
            len(labels) if kind == "categorical" else 1
            for kind, labels in zip(rbm.visible_, rbm.categories_, strict=True)
        ]
        fields = rbm.intercept_visible_ + self.hidden @ np.float64(rbm.components_)
        self.fields = np.split(fields, np.cumsum(sizes)[:-1], axis=1)
        scores = self.hidden @ rbm.intercept_hidden_
        for kind, x in zip(rbm.visible_, self.fields, strict=True):
            options = {"bernoulli": np.hstack([0 * x, x]), "categorical": x, "gaussian": x**2 / 2}
            scores = scores + logsumexp(options[kind], axis=1)
        self.log_z = logsumexp(scores)
        self.log_prior = scores - self.log_z

    def means(self, k):
        """Of column k's units, for each h."""
        x, kind = self.fields[k], self.rbm.visible_[k]
        if kind == "gaussian":
            return self.rbm.centers_[k] + self.rbm.scales_[k] * x
        return expit(x) if kind == "bernoulli" else softmax(x, axis=1)

    def log_chance(self, k, value):
        means, kind = self.means(k), self.rbm.visible_[k]
        if kind == "gaussian":
            return norm.logpdf(value, means[:, 0], self.rbm.scales_[k])
        probabilities = np.hstack([1 - means, means]) if kind == "bernoulli" else means
        return np.log(probabilities[:, self.rbm.categories_[k].index(value)])

    def log_joint(self, X):
        """rows × h."""
        return np.array(
            [
                self.log_prior
                + sum(self.log_chance(k, v) for k, v in enumerate(row) if pd.notna(v))
                for row in X.itertuples(index=False)
            ]
        )

    def scores(self, X):
        return logsumexp(self.log_joint(X), axis=1)

    def hidden_means(self, X):
        return softmax(self.log_joint(X), axis=1) @ self.hidden

    def conditional_means(self, X):
        """Of each unit, and NaN for those of cells that are there."""
        posterior = softmax(self.log_joint(X), axis=1)
        return np.hstack(
            [
                np.where(X.iloc[:, [k]].isna(), posterior @ self.means(k), np.nan)
                for k in range(X.shape[1])
            ]
        )

    def pseudo_log_likelihood(self, X):
        return sum(self.scores(X) - self.scores(X.assign(**{name: np.nan})) for name in X)
