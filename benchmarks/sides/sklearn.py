"""scikit-learn's BernoulliRBM, in float32."""

import numpy as np
from sklearn.neural_network import BernoulliRBM


def _rbm(params):
    W, b, c = params
    rbm = BernoulliRBM(len(c))
    rbm.components_, rbm.intercept_visible_, rbm.intercept_hidden_ = W.T.copy(order="F"), b, c
    rbm.n_features_in_ = len(b)
    return rbm


def gibbs(params, rows, n_steps):
    rbm = _rbm(params)

    def run():
        states = rows
        for _ in range(n_steps):
            states = rbm.gibbs(states)
        return states

    return run


class _FromGivenStart(BernoulliRBM):
    """``fit`` takes no initial parameters, so they go in just before its first update."""

    start = None

    def _fit(self, batch, rng):
        if self.start:
            self.components_.T[:], self.intercept_visible_[:], self.intercept_hidden_[:] = (
                self.start
            )
            self.start = None
        super()._fit(batch, rng)


def epoch(params, rows, batch_size, rate):
    rbm = _FromGivenStart(
        len(params[2]), learning_rate=rate, batch_size=batch_size, n_iter=1, random_state=0
    )

    def run():
        rbm.start = params
        rbm.fit(rows)
        assert rbm.components_.dtype == np.float32
        return rbm.components_.T, rbm.intercept_visible_, rbm.intercept_hidden_

    return run


def transform(params, rows):
    rbm = _rbm(params)
    return lambda: rbm.transform(rows)
