"""The parameters of a model whose joint energy is multiplied by an inverse temperature, β."""

from math import log, sqrt

import numpy as np

from rbmkit.core.params import Params
from rbmkit.units import Layer


def at_beta(params: Params, visible: Layer, beta: float) -> Params:
    """A continuous unit's own energy is quadratic, and stays so if the unit grows by √β."""
    if not beta and (visible.has_continuous or params.hidden_extras):
        raise ValueError("At beta=0, continuous units have no distribution. Give a positive beta.")
    root = sqrt(beta)
    W, b, c = params.arrays
    hidden_size = root if params.hidden_extras else 1.0
    if not visible.has_continuous and not params.hidden_extras:
        return Params(W * np.float32(beta), b * np.float32(beta), c * np.float32(beta))
    sizes = np.where(visible.is_continuous, root, 1.0)
    log_scales = {kind: own - log(root) for kind, own in params.visible_extras.items()}
    shapes = dict(params.hidden_extras)
    if "drelu" in shapes:
        # Its two thresholds are the linear terms of its energy.
        shapes["drelu"] = shapes["drelu"] * np.array([[1], [1], [root], [root]])
    weights = beta * W / (sizes[:, None] * hidden_size)
    return Params(weights, beta * b / sizes, beta * c / hidden_size, log_scales, shapes)
