"""rbmkit: through its estimator wherever that offers the work."""

import numpy as np

from rbmkit import RBM
from rbmkit.backends.protocols import Base
from rbmkit.core import bits


def _rbm(params):
    W, b, c = params
    return RBM.from_params(W.T, b, c)


def gibbs(params, rows, n_steps):
    rbm = _rbm(params)
    return lambda: rbm.gibbs(rows, n_steps)


def every_category(n_columns, n_categories):
    """Rows with each category in each column, often enough not to pass for identifiers."""
    return np.tile(np.arange(n_categories)[:, None], (5, n_columns))


def categorical_gibbs(params, codes, n_steps):
    (W, b, c), n_columns = params, codes.shape[1]
    rbm = RBM(len(c), visible="categorical", n_iter=0, random_state=0)
    rbm.fit(every_category(n_columns, len(b) // n_columns))
    rbm.components_[:], rbm.intercept_visible_[:], rbm.intercept_hidden_[:] = W.T, b, c
    return lambda: rbm.gibbs(codes, n_steps)


def anneal(params, base_bias, rows, n_steps):
    model = _rbm(params)._model()
    base = Base(base_bias, np.zeros_like(params[2]), model.visible)
    return lambda: model.anneal(bits.pack(rows), base, np.linspace(0, 1, n_steps + 1), 0)[1]


def epoch(params, rows, batch_size, rate):
    """A whole ``fit``, with its checks, its own initial weights and its closing work."""
    rbm = RBM(
        len(params[2]), optimizer="sgd", learning_rate=rate, weight_decay=0, batch_size=batch_size,
        gibbs_steps=1, n_iter=1, random_state=0,
    )  # fmt: skip

    def run():
        rbm.fit(rows)
        return rbm.components_.T, rbm.intercept_visible_, rbm.intercept_hidden_

    return run


def pseudolikelihood(params, rows):
    model = _rbm(params)._model()
    return lambda: model.pseudolikelihood_gradient(bits.pack(rows)).weights


def transform(params, rows):
    rbm = _rbm(params)
    return lambda: rbm.transform(rows)
