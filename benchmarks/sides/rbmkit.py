"""rbmkit: through its estimator wherever that offers the work."""

from types import SimpleNamespace

import numpy as np

from rbmkit import RBM
from rbmkit.backends.protocols import Base
from rbmkit.backends.threads import kernels_for
from rbmkit.core import bits
from rbmkit.core.params import Params
from rbmkit.models.dbm.layout import padded
from rbmkit.models.dbm.model import LatentModel
from rbmkit.models.dbm.recipe import JointLikelihood
from rbmkit.training.optimizers.adam import Adam
from rbmkit.training.optimizers.protocol import Update
from rbmkit.units import Layer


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
    base = Base(base_bias, model.visible, np.zeros_like(params[2]))
    return lambda: model.anneal(bits.pack(rows), base, np.linspace(0, 1, n_steps + 1), 0)[1]


def epoch(params, rows, batch_size, rate, n_epochs=1):
    """A whole ``fit``, with its checks, its own initial weights and its closing work."""
    rbm = RBM(
        len(params[2]), optimizer="sgd", learning_rate=rate, weight_decay=0, batch_size=batch_size,
        gibbs_steps=1, n_iter=n_epochs, early_stopping=False, sampler="gibbs", random_state=0,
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


def deep_updates(params, rates, batches, n_steps, clamped_steps, rate):
    """The steps of `JointUpdater`, on a model whose arrays are allocated once."""
    n_rows, n_seen = batches.shape[1:]
    layer = Layer.binary(len(rates))
    data, rates = [padded(bits.pack(batch), layer) for batch in batches], np.float64(rates)
    objective, adam = JointLikelihood(n_steps, n_rows), Adam(rate, 0.0)

    def run():
        model = LatentModel.of(Params(*params), kernels_for(None), layer, len(rates) - n_seen)
        state, chains = (
            adam.init(model),
            objective.init(model, SimpleNamespace(base_rates=rates), 0),
        )
        state.hidden_offset = model.hidden_means(np.float32(rates)[None])[0]
        for key, batch in enumerate(data, 1):
            batch = model.completed(batch, rates, key, clamped_steps)
            gradient, chains = objective.step(model, batch, chains, key)
            adam.step(model, gradient, state, Update(batch, rates, 1, 0))
        return state.moments.average.arrays

    return run
