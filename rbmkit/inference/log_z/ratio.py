"""Estimates log Z_b − log Z_a for two models over the same visible units.

For similar models a direct estimate, by importance sampling, bridge sampling or AIS from one model
to the other, is more precise than the difference of two separate estimates.
"""

from dataclasses import replace
from itertools import pairwise
from math import fsum, hypot
from typing import cast

import numpy as np

from rbmkit.backends.protocols import Model
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold, split
from rbmkit.core.params import Floats, Params
from rbmkit.inference.cache import CHECK_DRAWS, Inference
from rbmkit.inference.log_z import ais, exact
from rbmkit.inference.log_z.ais import AisConfig
from rbmkit.inference.log_z.bridge import bridge_sampling
from rbmkit.inference.log_z.estimate import LogZ, Weights
from rbmkit.inference.log_z.importance import importance_sampling
from rbmkit.inference.samples import Samples
from rbmkit.inference.sampling import sweep_work

METHODS = ("auto", "exact", "ais", "importance", "bridge", "separate")
N_DRAWS = 1024
FIRST_STEPS = 16
# "auto" spends this fraction of the budget on AIS between the models, before it falls back on
# separate estimates.
AUTO_BUDGET_SHARE = 0.03
# Building a step's model costs about as much as sweeping this many more chains.
STEP_OVERHEAD_CHAINS = 512


def log_z_ratio(
    a: Inference, b: Inference, method: str, n_steps: int | None, n_chains: int | None, key: Key
) -> LogZ:
    """Estimate the log ratio by one of `METHODS`.

    "auto" takes the first of these that works: exact sums, bridge sampling, AIS between the models,
    and separate estimates. Only "exact" and "separate" take other models than RBMs.
    """
    tolerance = hypot(a.tolerance, b.tolerance)
    if method == "auto" and all(exact.is_cheap(side.model) for side in (a, b)):
        method = "exact"
    if method == "exact":
        return _difference(a.log_z("exact"), b.log_z("exact"))
    if method == "separate":
        return _difference(a.log_z("auto", n_steps, n_chains), b.log_z("auto", n_steps, n_chains))

    def weighted(drawn: Samples) -> Weights:
        return drawn.weighted(a.model.free_energy(drawn.rows) - b.model.free_energy(drawn.rows))

    a_key, b_key, path_key = split(key, 3)
    n_draws = n_chains or (N_DRAWS if method in ("importance", "bridge") else ais.N_CHAINS)
    from_a = a.sample(n_draws, a_key)
    if method == "importance":
        return importance_sampling(weighted(from_a), lambda: weighted(b.sample(CHECK_DRAWS, b_key)))
    from_b = b.sample(n_draws, b_key)
    bridged = bridge_sampling(weighted(from_a), weighted(from_b))
    if method == "bridge" or (method == "auto" and bridged.reliable and bridged.stderr < tolerance):
        return bridged
    config = AisConfig(tolerance, n_steps)
    share = AUTO_BUDGET_SHARE if method == "auto" else 1
    model_a, model_b = cast("tuple[Model, Model]", (a.model, b.model))
    annealed = _anneal_between(model_a, model_b, from_a, from_b, config, share, path_key)
    if method == "ais" or annealed.reliable:
        return annealed
    return log_z_ratio(a, b, "separate", n_steps, n_chains, key)


def _difference(a: LogZ, b: LogZ) -> LogZ:
    """b − a, for two independent estimates."""
    warnings = [f"For {name}, {z.message}" for name, z in [("a", a), ("b", b)] if not z.reliable]
    return LogZ(
        value=b.value - a.value,
        stderr=hypot(a.stderr, b.stderr),
        forward=b.forward - a.forward,
        reverse=None,
        ess=min(a.ess, b.ess),
        method="exact" if a.method == b.method == "exact" else "separate",
        reliable=not warnings,
        message=" ".join(warnings),
    )


def _between(a: Params, b: Params, beta: float) -> Params:
    """The model at ``beta`` on the path from a to b (Salakhutdinov & Murray, 2008).

    It has both hidden layers, with the parameters of a scaled by 1 − β and those of b by β.
    """
    return Params(
        np.hstack([(1 - beta) * a.weights, beta * b.weights]),
        (1 - beta) * a.visible_bias + beta * b.visible_bias,
        np.concatenate([(1 - beta) * a.hidden_bias, beta * b.hidden_bias]),
    )


def _log_weights(a: Model, b: Model, rows: Rows, n_steps: int, key: Key) -> Floats:
    """Anneal ``rows``, which are samples of a, to b. Returns log weights for Z_b / Z_a."""
    # Each model is most ordered at its own end, so the steps are shortest there.
    betas = (1 - np.cos(np.linspace(0, np.pi, n_steps + 1))) / 2
    path = (a.with_params(_between(a.params, b.params, float(beta))) for beta in betas)
    # At each end of the path the other model's hidden units are free, and their states count in Z.
    free_a, free_b = (m.hidden.cumulants(np.zeros(m.params.n_hidden)) for m in (a, b))
    log_weights = np.full(len(rows), fsum([*free_b, *-free_a]))
    for step, (before, after) in enumerate(pairwise(path)):
        log_weights += before.free_energy(rows) - after.free_energy(rows)
        rows = after.gibbs(rows, 1, fold(key, step))
    return log_weights


def _anneal_between(
    a: Model,
    b: Model,
    from_a: Samples,
    from_b: Samples,
    config: AisConfig,
    share: float,
    key: Key,
) -> LogZ:
    """Anneal both ways, with four times the steps each time, until the error is small enough.

    ``share`` is the fraction of the usual budget of AIS that may be spent.
    """
    larger = max(a.params, b.params, key=sweep_work)
    # Each way, a step takes a sweep and two free energies of a model twice as large.
    max_steps = share * ais.sweep_budget(larger) / (8 * (len(from_a.rows) + STEP_OVERHEAD_CHAINS))
    tolerance = max(config.tolerance, ais.LOOSE_TOLERANCE if config.n_steps else 0)
    n_steps = config.n_steps or FIRST_STEPS
    while True:
        forward = _log_weights(a, b, from_a.rows, n_steps, fold(key, 2 * n_steps))
        reverse = -_log_weights(b, a, from_b.rows, n_steps, fold(key, 2 * n_steps + 1))
        ratio = bridge_sampling(from_a.weighted(forward), from_b.weighted(reverse))
        if ratio.reliable and ratio.stderr <= tolerance:
            return replace(ratio, method="ais")
        if config.n_steps or 2 * n_steps > max_steps:
            break
        n_steps = min(4 * n_steps, int(max_steps))
    warning = from_a.warning or from_b.warning or f"its directions disagree at {n_steps} steps"
    message = (
        f"Annealing from one model to the other has failed: {warning}. Raise n_steps, or use "
        "method='separate'."
    )
    return replace(ratio, method="ais", reliable=False, message=message)
