import numpy as np
import pytest

from rbmkit.backends.native import choose_kernels
from rbmkit.backends.protocols import WeightedRows
from rbmkit.core.params import Params
from rbmkit.models.rbm.native import native_model
from rbmkit.objectives.protocol import contrast_weights
from rbmkit.training.optimizers import natural
from rbmkit.units import Layer

LAYERS = {
    "bits": Layer.binary(7),
    "typed": Layer(["bernoulli", "categorical", "gaussian", "bernoulli"], [1, 4, 1, 1], [1.0]),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_the_step_is_the_damped_natural_gradient_of_the_explicit_fisher_matrix(kind, monkeypatch):
    monkeypatch.setattr(natural, "TOLERANCE", 1e-5)
    rng, layer, n_data, rate, decay, damping = (
        np.random.default_rng(0),
        LAYERS[kind],
        9,
        0.01,
        0.1,
        0.2,
    )
    W, b, c = rng.normal(size=(7, 4)), rng.normal(size=7), rng.normal(size=4)
    model = native_model(Params(W, b, c, layer.initial_extras()), choose_kernels(), layer)
    rows = model.gibbs(layer.pack(np.zeros((20, 7))), 3, 0)
    v, h, w = layer.unpack(rows), model.hidden_means(rows), contrast_weights(n_data, 11)
    natural.natural_step(model, WeightedRows(rows, h, w), n_data, rate, decay, lambda _: damping)

    u, k = v - v.mean(axis=0), h - h.mean(axis=0)
    root = np.sqrt(1 + natural.BIAS_SHARE * np.sum(u**2, axis=1).max())
    gradients = np.hstack([np.einsum("ri,rj->rij", u, k).reshape(20, -1), u, root * k])
    within = np.vstack([part - part.mean(axis=0) for part in np.split(gradients, [n_data])])
    ascent = w @ gradients - decay * np.append(W, np.zeros(11))
    step = rate * np.linalg.solve(within.T @ within / 20 + damping * np.eye(39), ascent)
    dW = step[:28].reshape(7, 4)
    expected = dW, step[28:35] - dW @ h.mean(axis=0), root * step[35:] - v.mean(axis=0) @ dW
    for new, old, change in zip(model.params.arrays, (W, b, c), expected, strict=True):
        np.testing.assert_allclose(new - old, change, atol=5e-6)
        assert abs(change).max() > 5e-4
