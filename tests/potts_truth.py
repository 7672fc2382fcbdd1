"""Small Boltzmann machines, and their truth by enumeration. No code under test is used."""

from itertools import product

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax


class PottsTruth:
    """``sizes`` has each column's number of categories, or 1 for a bit.

    The bits of each slice of units in ``runs`` all but exclude each other.
    """

    def __init__(self, sizes, scale=1.0, seed=0, n_hidden=0, runs=()):
        rng, self.sizes = np.random.default_rng(seed), sizes
        self.owners = np.repeat(np.arange(len(sizes)), sizes)
        self.is_between = self.owners[:, None] != self.owners
        upper = np.triu(rng.uniform(-scale, scale, self.is_between.shape)) * self.is_between
        self.J = np.float32(upper + upper.T).astype(float)
        self.b = np.float32(rng.normal(size=len(self.owners)) / 2).astype(float)
        shapes = (len(self.b), n_hidden), n_hidden
        self.W, self.c = (np.float32(rng.normal(size=own)).astype(float) for own in shapes)
        self.W *= 2.0 ** -round(np.log2(max(n_hidden, 1)) / 2 - np.log2(scale))
        for run in runs:
            self.J[run, run] -= 9 * self.is_between[run, run]
            self.b[run] += 3
        self.categories = [list(range(n)) if n > 1 else None for n in sizes]
        self.codes = np.array(list(product(*(range(max(n, 2)) for n in reversed(sizes)))))[:, ::-1]
        self.states = self.units(self.codes)

    def units(self, codes):
        columns = zip(self.sizes, np.asarray(codes, int).T, strict=True)
        return np.hstack([np.eye(n)[own] if n > 1 else own[:, None] for n, own in columns])

    def numbers(self, codes):
        return np.ravel_multi_index(np.asarray(codes, int).T, np.maximum(self.sizes, 2), order="F")

    def log_scores(self, J=None, b=None):
        J, b = self.J if J is None else J, self.b if b is None else b
        # Dense products of wide groups would take minutes on an emulated processor.
        states = csr_array(self.states) if self.states.size > 10**6 else self.states
        hidden = np.logaddexp(0, self.c + states @ self.W).sum(axis=1)
        return states @ b + np.sum(states @ J * self.states, axis=1) / 2 + hidden

    @property
    def log_z(self):
        return logsumexp(self.log_scores())

    @property
    def p(self):
        return softmax(self.log_scores())

    def sample(self, n_rows, seed=0):
        return self.codes[np.random.default_rng(seed).choice(len(self.codes), n_rows, p=self.p)]

    def given(self, row):
        return self.p * ((self.codes == row) | np.isnan(row)).all(axis=1)

    def pseudo_log_likelihood(self, J=None, b=None):
        """Of every state."""
        scores = self.log_scores(J, b).reshape(np.maximum(self.sizes, 2), order="F")
        logs = sum(scores - logsumexp(scores, k, keepdims=True) for k in range(scores.ndim))
        return logs.ravel(order="F")
