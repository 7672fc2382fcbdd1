"""log Z_b − log Z_a for two models over the same visible units, estimated directly."""

from dataclasses import replace
from itertools import pairwise
from math import hypot, log

import numpy as np

from rbmkit.backends.protocols import Model
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold, split
from rbmkit.core.params import Floats, Params
from rbmkit.inference.cache import CHECK_DRAWS, Inference
from rbmkit.inference.log_z import ais, exact
from rbmkit.inference.log_z.bridge import bridge_sampling
from rbmkit.inference.log_z.estimate import LogZ
from rbmkit.inference.log_z.importance import importance_sampling
from rbmkit.inference.samples import Samples, Weights
from rbmkit.inference.sampling import sweep_work

METHODS = ("auto", "exact", "ais", "importance", "bridge", "separate")
N_DRAWS = 1024
FIRST_STEPS = 16
# "auto" gives annealing between the models this share of the budget, and then goes round by a base.
AUTO_BUDGET_SHARE = 0.03
# Building a step's model costs about as much as sweeping this many more chains.
STEP_OVERHEAD_CHAINS = 512


def log_z_ratio(
    a: Inference, b: Inference, method: str, n_steps: int | None, n_chains: int | None, key: Key
) -> LogZ:
    tolerance = hypot(a.tolerance, b.tolerance)
    if method == "auto" and all(exact.is_cheap(side.model) for side in (a, b)):
        method = "exact"
    if method == "exact":
        return _difference(a.log_z("exact"), b.log_z("exact"))
    if method == "separate":
        return _difference(a.log_z("auto", n_steps, n_chains), b.log_z("auto", n_steps, n_chains))

    def weighed(drawn: Samples) -> Weights:
        return drawn.weighed(a.model.free_energy(drawn.rows) - b.model.free_energy(drawn.rows))

    a_key, b_key, path_key = split(key, 3)
    n_draws = n_chains or (N_DRAWS if method in ("importance", "bridge") else ais.N_CHAINS)
    from_a = a.sample(n_draws, a_key)
    if method == "importance":
        return importance_sampling(weighed(from_a), lambda: weighed(b.sample(CHECK_DRAWS, b_key)))
    from_b = b.sample(n_draws, b_key)
    bridged = bridge_sampling(weighed(from_a), weighed(from_b))
    if method == "bridge" or (method == "auto" and bridged.reliable and bridged.stderr < tolerance):
        return bridged
    effort = ais.Effort(tolerance, n_steps)
    share = AUTO_BUDGET_SHARE if method == "auto" else 1
    annealed = _anneal_between(a.model, b.model, from_a, from_b, effort, share, path_key)
    if method == "ais" or annealed.reliable:
        return annealed
    return log_z_ratio(a, b, "separate", n_steps, n_chains, key)


def _difference(a: LogZ, b: LogZ) -> LogZ:
    doubts = [
        f"For {name}, {z.message}" for name, z in zip("ab", (a, b), strict=True) if not z.reliable
    ]
    return LogZ(
        value=b.value - a.value,
        stderr=hypot(a.stderr, b.stderr),
        forward=b.forward - a.forward,
        reverse=None,
        ess=min(a.ess, b.ess),
        method="exact" if a.method == b.method == "exact" else "separate",
        reliable=not doubts,
        message=" ".join(doubts),
    )


def _between(a: Params, b: Params, beta: float) -> Params:
    """Both hidden layers side by side, a's fading out as b's fades in (Salakhutdinov & Murray)."""
    return Params(
        np.hstack([(1 - beta) * a.weights, beta * b.weights]),
        (1 - beta) * a.visible_bias + beta * b.visible_bias,
        np.concatenate([(1 - beta) * a.hidden_bias, beta * b.hidden_bias]),
    )


def _walk(a: Model, b: Model, rows: Rows, n_steps: int, key: Key) -> Floats:
    """Log weights for Z_b / Z_a, of chains that start at a."""
    # Each model is most ordered at its own end, so the steps are shortest there.
    betas = (1 - np.cos(np.linspace(0, np.pi, n_steps + 1))) / 2
    path = (a.with_params(_between(a.params, b.params, float(beta))) for beta in betas)
    # A hidden unit that has faded out doubles Z.
    log_weights = np.full(len(rows), (b.params.n_hidden - a.params.n_hidden) * log(2))
    for step, (before, after) in enumerate(pairwise(path)):
        log_weights += before.free_energy(rows) - after.free_energy(rows)
        rows = after.gibbs(rows, 1, fold(key, step))
    return log_weights


def _anneal_between(
    a: Model, b: Model, from_a: Samples, from_b: Samples, effort: ais.Effort, share: float, key: Key
) -> LogZ:
    """Anneal both ways, with four times the steps until the error is small or the budget spent."""
    larger = max(a.params, b.params, key=sweep_work)
    # Each way, a step takes a sweep and two free energies of a model twice as large.
    most_steps = share * ais.sweep_budget(larger) / (8 * (len(from_a.rows) + STEP_OVERHEAD_CHAINS))
    tolerance = max(effort.tolerance, ais.LOOSE_TOLERANCE if effort.n_steps else 0)
    n_steps = effort.n_steps or FIRST_STEPS
    while True:
        forward = _walk(a, b, from_a.rows, n_steps, fold(key, 2 * n_steps))
        reverse = -_walk(b, a, from_b.rows, n_steps, fold(key, 2 * n_steps + 1))
        ratio = bridge_sampling(from_a.weighed(forward), from_b.weighed(reverse))
        if ratio.reliable and ratio.stderr <= tolerance:
            return replace(ratio, method="ais")
        if effort.n_steps or 2 * n_steps > most_steps:
            break
        n_steps = min(4 * n_steps, int(most_steps))
    doubt = from_a.warning or from_b.warning or f"its two directions differ too much at {n_steps} steps"
    message = (
        f"Annealing from one model to the other has failed: {doubt}. Raise n_steps, or use "
        "method='separate'."
    )
    return replace(ratio, method="ais", reliable=False, message=message)
