"""From an estimator's parameters to the plan of a run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rbmkit.core.blocks import Blocks
from rbmkit.core.messages import warn
from rbmkit.data.batches import Batches, Counts
from rbmkit.objectives.cd import ContrastiveDivergence
from rbmkit.objectives.custom import Adapted
from rbmkit.objectives.mpf import MinimumProbabilityFlow
from rbmkit.objectives.nce import IndependentNoise, NoiseContrastiveEstimation
from rbmkit.objectives.noise import ForeignNoise, RbmNoise
from rbmkit.objectives.protocol import PackedObjective
from rbmkit.objectives.pseudolikelihood import Pseudolikelihood
from rbmkit.objectives.ratio_matching import RatioMatching
from rbmkit.objectives.sml import StochasticMaximumLikelihood
from rbmkit.objectives.tempered import TemperedMaximumLikelihood
from rbmkit.training.auto import Problem
from rbmkit.training.loop import Plan
from rbmkit.training.optimizers import Adam, Sgd
from rbmkit.units import Layer


@dataclass(frozen=True)
class Settings:
    """The parameters that may be "auto", resolved. Each is shown as a fitted attribute."""

    batch_size: int
    learning_rate: float
    weight_decay: float
    gibbs_steps: int
    n_chains: int


def resolve(
    given: Mapping[str, Any], data: Batches, seen: Counts, streaming: bool
) -> tuple[Settings, Plan]:
    """Settle a run on ``data``. An open-ended run is one pass over part of a stream."""

    def setting(name: str, auto: Callable[[], Any]) -> Any:
        return auto() if isinstance(given[name], str) else given[name]

    method = given["method"].replace("pcd", "sml") if isinstance(given["method"], str) else "own"
    _check_types(method, given, seen.units)
    blocks = _blocks(given["blocks"], len(seen.on)) if method == "pseudolikelihood" else None
    n_temperatures = int(given["n_temperatures"]) if method == "sml" else 1
    problem = Problem(
        method, given["optimizer"], int(given["n_components"]), seen, None if streaming else data,
        blocks, n_temperatures, given["max_time"] if isinstance(given["n_iter"], str) else None,
    )  # fmt: skip
    n_rows, nominal_size = data.n_rows, int(setting("batch_size", problem.batch_size))
    settings = Settings(
        # A stream's first piece may be short, and must not set the size of later batches.
        batch_size=nominal_size if streaming else min(nominal_size, n_rows),
        learning_rate=float(setting("learning_rate", problem.learning_rate)),
        weight_decay=float(setting("weight_decay", problem.weight_decay)),
        gibbs_steps=int(setting("gibbs_steps", problem.gibbs_steps)),
        n_chains=int(setting("n_chains", lambda: nominal_size)),
    )
    objective = _objective(method, settings, blocks, given, seen)
    rule = Adam if given["optimizer"] == "adam" else Sgd
    optimizer = rule(settings.learning_rate, settings.weight_decay)
    if streaming:
        return settings, Plan(objective, optimizer, settings.batch_size, 1, streaming=True)
    n_epochs = setting(
        "n_iter", lambda: problem.n_epochs(n_rows, settings.batch_size, settings.gibbs_steps)
    )
    n_epochs = None if n_epochs is None else int(n_epochs)
    return settings, Plan(objective, optimizer, settings.batch_size, n_epochs, given["max_time"])


def _check_types(method: str, given: Mapping[str, Any], units: Layer) -> None:
    if units.is_binary:
        return
    if method in ("ratio_matching", "mpf", "own"):
        culprit = "An objective of your own" if method == "own" else f"method={method!r}"
        cure = "Use method='sml', 'cd', 'nce' or 'pseudolikelihood'."
    elif method == "pseudolikelihood" and given["blocks"] is not None:
        culprit, cure = "blocks", "Leave it out, so that each column is a block."
    elif method == "nce" and not isinstance(given["noise"], str):
        culprit, cure = "Noise of your own", "Use noise='adaptive' or 'independent'."
    else:
        return
    number = int(units.columns_of("bernoulli").argmin())
    raise ValueError(
        f"{culprit} takes only Bernoulli columns, and column {number} is "
        f"{units.kinds[number]}. {cure}"
    )


def _blocks(given: Any, n_units: int) -> Blocks | None:
    if given is None:
        return None
    blocks = Blocks.of(given, n_units)
    if len(left_out := np.setdiff1d(np.arange(n_units), blocks.units)):
        warn(
            f"{len(left_out)} of the {n_units} columns, such as column {left_out[0]}, are in no "
            "block, so the model will not learn to predict them. Add blocks for them."
        )
    return blocks


def _objective(
    method: str, settings: Settings, blocks: Blocks | None, given: Mapping[str, Any], seen: Counts
) -> PackedObjective:
    n_steps, n_chains = settings.gibbs_steps, settings.n_chains
    match method:
        case "sml" if given["n_temperatures"] > 1:
            return TemperedMaximumLikelihood(n_steps, n_chains, int(given["n_temperatures"]))
        case "sml":
            return StochasticMaximumLikelihood(n_steps, n_chains, seen.has_missing)
        case "cd":
            return ContrastiveDivergence(n_steps)
        case "pseudolikelihood":
            return Pseudolikelihood(blocks)
        case "nce":
            n_noise = max(round(given["noise_ratio"] * settings.batch_size), 1)
            return _nce(given["noise"], n_steps, n_noise, seen)
        case "ratio_matching":
            return Adapted(RatioMatching())
        case "mpf":
            return Adapted(MinimumProbabilityFlow())
    return Adapted(given["method"])


def _nce(noise: Any, n_steps: int, n_noise: int, seen: Counts) -> PackedObjective:
    if not isinstance(noise, str):
        fixed = noise if isinstance(noise, RbmNoise) else ForeignNoise(noise, len(seen.on))
        return NoiseContrastiveEstimation(fixed, n_steps, n_noise)
    if noise == "independent":
        return NoiseContrastiveEstimation(IndependentNoise(), 1, n_noise)
    return NoiseContrastiveEstimation(None, n_steps, n_noise, seen.has_missing)
