"""The parameters of a deep model in a model file. Whatever is read from one is checked."""

from itertools import pairwise
from typing import Any

import numpy as np

from rbmkit.data.schema import Schema
from rbmkit.io.archive import array_of, require
from rbmkit.models.deep.params import DeepParams
from rbmkit.persistence.model_files import Tree, schema_from


def params_tree(params: DeepParams) -> dict[str, Any]:
    return {
        "weights": [np.array(W, np.float32, order="C") for W in params.weights],
        "biases": [np.array(bias, np.float32) for bias in params.biases],
        "recognition": [
            [np.array(x, np.float32, order="C") for x in up.arrays[::2]]
            for up in params.recognition
        ],
        "log_scales": params.visible_extras.get("gaussian", np.zeros(0)),
    }


def params_from(tree: Tree) -> tuple[DeepParams, Schema]:
    biases = [array_of(bias, np.float32, None) for bias in tree["biases"]]
    sizes = list(map(len, biases))
    saved = tree["recognition"]
    require(len(sizes) == len(tree["weights"]) + 1 > 1 and all(sizes), "number of layers")
    require(len(saved) in (0, len(sizes) - 2), "number of layers")
    pairs = zip(tree["weights"], pairwise(sizes), strict=True)
    weights = [array_of(W, np.float32, *shape) for W, shape in pairs]
    layer = (schema := schema_from(tree, sizes[0])).layer
    log_scales = array_of(tree["log_scales"], np.float64, len(layer.stds))
    params = DeepParams(weights, biases, {"gaussian": log_scales} if layer.stds else {})
    params = params.with_recognition(
        [
            (array_of(W, np.float32, *shape), array_of(c, np.float32, shape[1]))
            for (W, c), shape in zip(saved, pairwise(sizes), strict=False)
        ]
    )
    rbms = [*map(params.pair, range(len(weights))), *params.recognition]
    are_in_range = all(rbm.is_in_range() for rbm in rbms)
    require(layer.n_units == sizes[0] and are_in_range, "parameters")
    require(layer.accepts_extras(params.visible_extras), "scales")
    return params, schema
