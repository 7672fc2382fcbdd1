"""Small deep models, and their truth by enumerating every layer. No code under test is used."""

from itertools import pairwise

import numpy as np
from scipy.optimize import minimize
from scipy.special import entr, expit, logsumexp, softmax

from tests.truth import all_states


def random_arrays(sizes, scale=1.0, seed=0):
    """Components and intercepts, with biases that keep every layer undecided."""
    rng = np.random.default_rng(seed)
    components = [rng.uniform(-scale, scale, (b, a)) for a, b in pairwise(sizes)]
    intercepts = [rng.normal(size=n) / 2 for n in sizes]
    for k, W in enumerate(components):
        intercepts[k] -= W.sum(axis=0) / 2
        intercepts[k + 1] -= W.sum(axis=1) / 4
    return tuple([np.float32(x).astype(float) for x in own] for own in (components, intercepts))


class DeepTruth:
    """``states`` has every state of all layers, and ``log_p`` the probability of each."""

    def __init__(self, components, intercepts, is_directed=False):
        self.components, self.intercepts = components, intercepts
        self.edges = np.cumsum([len(b) for b in intercepts])
        self.states = all_states(self.edges[-1])
        self.layers = np.split(self.states, self.edges[:-1], axis=1)
        scores = self.log_score(self.layers)
        for k in range(len(components) - 1) if is_directed else ():
            scores -= np.logaddexp(0, intercepts[k] + self.layers[k + 1] @ components[k]).sum(
                axis=1
            )
        self.log_z = logsumexp(scores)
        self.log_p = scores - self.log_z

    def log_score(self, layers):
        pairs = zip(layers, self.components, layers[1:], strict=False)
        scores = sum(x @ b for x, b in zip(layers, self.intercepts, strict=True))
        return scores + sum(np.sum((upper @ W) * lower, axis=-1) for lower, W, upper in pairs)

    def _given(self, row):
        agrees = ((self.layers[0] == row) | np.isnan(row)).all(axis=1)
        return np.where(agrees, self.log_p, -np.inf)

    def scores(self, X):
        return np.array([logsumexp(self._given(row)) for row in X])

    def means(self, X, layer):
        return np.array([softmax(self._given(row)) @ self.layers[layer] for row in X])

    def probabilities(self):
        return np.exp(self.log_p).reshape(-1, 2 ** self.edges[0]).sum(axis=0)

    def mean_field_bound(self, row):
        """The best bound of independent hidden units, by a general optimiser."""

        def loss(logits):
            means = expit(logits)
            layers = [row, *np.split(means, self.edges[1:-1] - self.edges[0])]
            return self.log_z - self.log_score(layers) - np.sum(entr(means) + entr(1 - means))

        return -minimize(loss, np.zeros(self.edges[-1] - self.edges[0]), tol=1e-9).fun

    def recognition_bound(self, row, recognition):
        """E log p / q, where q draws each layer but the top from these weights and biases."""
        own = np.flatnonzero((self.layers[0] == row).all(axis=1))
        layers, log_q = [x[own] for x in self.layers], 0
        for k, (W, c) in enumerate(recognition):
            fields = c + layers[k] @ W
            log_q = log_q + np.sum(layers[k + 1] * fields - np.logaddexp(0, fields), axis=1)
        fields = self.intercepts[-1] + layers[-2] @ self.components[-1].T
        log_q = log_q + np.sum(layers[-1] * fields - np.logaddexp(0, fields), axis=1)
        return np.exp(log_q) @ (self.log_p[own] - log_q)
