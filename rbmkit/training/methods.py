"""Builds the objective and the optimiser that a configuration names. New ones are listed here."""

import numpy as np

from rbmkit.core.messages import warn
from rbmkit.data.batches import Batches
from rbmkit.objectives.cd import ContrastiveDivergence
from rbmkit.objectives.custom import Adapted
from rbmkit.objectives.hybrid import Hybrid
from rbmkit.objectives.masked import MaskedPrediction
from rbmkit.objectives.mpf import MinimumProbabilityFlow
from rbmkit.objectives.nce import IndependentNoise, NoiseContrastiveEstimation
from rbmkit.objectives.noise import RbmNoise, UserNoise
from rbmkit.objectives.protocol import PackedObjective
from rbmkit.objectives.pseudolikelihood import Pseudolikelihood
from rbmkit.objectives.ratio_matching import RatioMatching
from rbmkit.objectives.sml import StochasticMaximumLikelihood
from rbmkit.objectives.tempered import TemperedMaximumLikelihood
from rbmkit.objectives.trajectory import TrajectoryMaximumLikelihood
from rbmkit.training.clusters.natural import NaturalGradient
from rbmkit.training.config import TrainConfig
from rbmkit.training.optimizers import Adam, Optimizer, Sgd
from rbmkit.training.table_rules import smooth_adam


def make_optimizer(config: TrainConfig, slowing: float = 1) -> Optimizer:
    rate = config.learning_rate / slowing
    if config.is_smooth:
        return smooth_adam(config, rate)
    if config.optimizer == "adam":
        return Adam(rate, config.weight_decay, config.hidden_bias_gain, config.latent_gain)
    if config.optimizer == "natural":
        return NaturalGradient(rate, config.weight_decay)
    return Sgd(rate, config.weight_decay)


def make_objective(
    config: TrainConfig, batches: Batches, unlabeled: Batches | None
) -> PackedObjective:
    """The objective of a resolved configuration, if it supports the columns' types."""
    _check_hidden_units(config, batches)
    objective, layer = _objective(config, batches), batches.layer
    if getattr(objective, "needs_binary_visible", False) and not layer.is_binary:
        culprits = {"custom": "An objective of your own", "nce": "Noise of your own"}
        culprit = culprits.get(config.method, f"method={config.method!r}")
        number = int(layer.columns_of("bernoulli").argmin())
        raise ValueError(
            f"{'blocks' if config.blocks else culprit} takes only Bernoulli columns, and column "
            f"{number} is {layer.kinds[number]}. Use method='sml' or 'cd'; 'nce' with "
            "noise='adaptive' or 'independent'; or 'pseudolikelihood' with no blocks."
        )
    if config.blocks and len(left := np.setdiff1d(np.arange(layer.n_units), config.blocks.units)):
        warn(
            f"{len(left)} of the {layer.n_units} columns, such as column {left[0]}, are in no "
            "block, so the model will not learn to predict them. Add blocks for them."
        )
    if config.task == "classification":
        return Hybrid(config.generative_weight, objective, unlabeled)
    return objective


def _check_hidden_units(config: TrainConfig, batches: Batches) -> None:
    if config.hidden not in ("gaussian", "drelu"):
        return
    if batches.layer.has_continuous:
        raise ValueError(
            f"With hidden={config.hidden!r} beside a Gaussian column, Z can be infinite. Make such "
            "columns 'ordinal' in visible, or use hidden='bernoulli'."
        )
    if config.method not in ("sml", "cd", "nce"):
        raise ValueError(
            f"hidden={config.hidden!r} is trained by method='sml', 'cd' or 'nce'. Use one of "
            "those, or hidden='bernoulli'."
        )
    if config.device == "dask":
        raise ValueError(f"hidden={config.hidden!r} is trained only on device='cpu'. Set that.")


def _objective(config: TrainConfig, batches: Batches) -> PackedObjective:
    n_steps, noise, has_missing = config.gibbs_steps, config.noise, batches.counts.has_missing
    n_noise = max(round(config.noise_ratio * config.batch_size), 1)
    match config.method:
        case "sml" if config.sampler == "trajectory":
            return TrajectoryMaximumLikelihood(n_steps, config.n_chains)
        case "sml" if config.n_temperatures > 1:
            return TemperedMaximumLikelihood(n_steps, config.n_chains, config.n_temperatures)
        case "sml":
            return StochasticMaximumLikelihood(n_steps, config.n_chains, has_missing)
        case "cd":
            return ContrastiveDivergence(n_steps)
        case "pseudolikelihood":
            return Pseudolikelihood(config.blocks)
        case "nce" if not isinstance(noise, str):
            n_units = len(batches.base_rates)
            fixed = noise if isinstance(noise, RbmNoise) else UserNoise(noise, n_units)
            return NoiseContrastiveEstimation(fixed, n_steps, n_noise)
        case "nce" if noise == "independent":
            return NoiseContrastiveEstimation(IndependentNoise(), 1, n_noise)
        case "nce":
            follows_trajectory = config.sampler == "trajectory"
            return NoiseContrastiveEstimation(
                None, n_steps, n_noise, has_missing, follows_trajectory
            )
        case "masked" if batches.layer.has_continuous or config.device != "cpu":
            raise ValueError(
                "method='masked' takes no Gaussian column, and runs only on device='cpu'. Make "
                "such columns 'ordinal' in visible, or use method='sml'."
            )
        case "masked":
            return MaskedPrediction()
        case "ratio_matching":
            return Adapted(RatioMatching())
        case "mpf":
            return Adapted(MinimumProbabilityFlow())
    return Adapted(config.objective)
