"""Which runs take the fixed-point path when nothing is forced."""

import numpy as np
import pytest

from rbmkit.backends.native import choose_kernels
from rbmkit.backends.protocols import Base
from rbmkit.core import bits
from rbmkit.models.rbm.native import native_model
from rbmkit.models.rbm.reference import ReferenceModel
from rbmkit.units import Layer
from tests.truth import random_params

HALVES = np.full(20, 0.5)
RUNS = {
    "one sweep": lambda model, rows, base: model.gibbs(rows, 1, 1),
    "two sweeps": lambda model, rows, base: model.gibbs(rows, 2, 1),
    "short annealing": lambda model, rows, base: model.anneal(rows, base, HALVES[:4], 1)[0],
    "long annealing": lambda model, rows, base: model.anneal(rows, base, HALVES, 1)[0],
    "tempering": lambda model, rows, base: model.temper(rows, base, HALVES, HALVES, 19, 1)[0],
}


@pytest.mark.parametrize(
    ("layer", "n_hidden", "expected"),
    [
        (Layer.binary(64), 16, set()),
        (Layer.binary(300), 200, {"two sweeps", "long annealing"}),
        (Layer(["categorical"] * 16, [4] * 16), 16, {"two sweeps"}),
        (Layer(["categorical"], [600]), 16, set()),
        (Layer(["gaussian"] + ["bernoulli"] * 299, [1] * 300), 200, set()),
    ],
    ids=["small", "large", "groups", "one long group", "gaussian"],
)
def test_only_runs_that_gain_leave_the_float32_chains(layer, n_hidden, expected):
    params = random_params(layer.n_units, n_hidden, 0.1)
    params.visible_extras.update(layer.initial_extras())
    models = native_model(params, choose_kernels(), layer), ReferenceModel(params, visible=layer)
    rows = layer.pack(bits.unpack(bits.zeros(len(HALVES), layer.n_units), layer.n_units))
    base = Base(params.visible_bias, layer, params.hidden_bias)

    def is_float32(run):
        ours, theirs = (layer.unpack(run(model, rows, base)) for model in models)
        return np.isclose(ours, theirs, atol=2e-3).all(axis=1).mean() > 0.8

    assert {name for name, run in RUNS.items() if not is_float32(run)} == expected
