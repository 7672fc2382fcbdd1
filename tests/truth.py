"""Small models, and their truth by enumeration of the joint energy. No code under test is used."""

import numpy as np
from scipy.special import expit, logsumexp
from scipy.stats import chisquare

from rbmkit.core.params import Params


def random_params(n_visible, n_hidden, scale=1.0, seed=0):
    """Weights uniform within ±scale, with biases that keep both layers undecided."""
    rng = np.random.default_rng(seed)
    W = rng.uniform(-scale, scale, (n_visible, n_hidden))
    b = rng.normal(size=n_visible) - W.sum(axis=1) / 2
    c = rng.normal(size=n_hidden) - W.sum(axis=0) / 2
    return Params(*(array.astype(np.float32).astype(np.float64) for array in (W, b, c)))


def all_states(n_units):
    return ((np.arange(2**n_units)[:, None] >> np.arange(n_units)) & 1).astype(np.float64)


def state_numbers(rows):
    return np.asarray(rows).astype(int) @ (1 << np.arange(rows.shape[1]))


def log_joint(params):
    """The unnormalised log probability of every (v, h)."""
    W, b, c = params.arrays
    v, h = all_states(len(b)), all_states(len(c))
    return (v @ b)[:, None] + h @ c + v @ W @ h.T


def log_scores(params):
    """−F(v) for every v."""
    return logsumexp(log_joint(params), axis=1)


def log_z(params):
    return logsumexp(log_joint(params))


def probabilities(params):
    return np.exp(log_scores(params) - log_z(params))


def transition_matrix(params):
    """p(v′ | v) for one Gibbs sweep."""
    joint = log_joint(params)
    hidden_given_visible = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
    return hidden_given_visible @ np.exp(joint - logsumexp(joint, axis=0)).T


def exact_samples(params, n_rows, seed=0):
    p = probabilities(params)
    return all_states(params.n_visible)[np.random.default_rng(seed).choice(len(p), n_rows, p=p)]


def flatten(params):
    return np.concatenate([array.ravel() for array in params.arrays])


def finite_differences(function, params, step=1e-5):
    def at(theta):
        W, b, c = np.split(theta, np.cumsum([params.weights.size, params.n_visible]))
        return function(Params(W.reshape(params.weights.shape), b, c))

    theta = flatten(params)
    return np.array([at(theta + d) - at(theta - d) for d in step * np.eye(len(theta))]) / (2 * step)


def expected_energy_gradient(params, p):
    """Σ p(v) ∇F(v), flattened."""
    W, b, c = params.arrays
    v = all_states(len(b))
    h = expit(c + v @ W)
    return -flatten(Params(v.T @ (p[:, None] * h), p @ v, p @ h))


def fit_p_value(rows, p):
    """Pearson's test of rows against state probabilities, pooling the rare states."""
    observed, expected = np.bincount(state_numbers(rows), minlength=len(p)), p * len(rows)
    rare = expected < 5
    rare[np.where(rare, np.inf, expected).argmin()] = True
    pooled = [np.append(counts[~rare], counts[rare].sum()) for counts in (observed, expected)]
    return chisquare(*pooled).pvalue
