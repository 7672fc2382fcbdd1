"""How an RBM is trained: the objective, the sampler and the optimiser. New ones are listed here."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from rbmkit.core.blocks import Blocks
from rbmkit.core.messages import warn
from rbmkit.data.batches import Batches
from rbmkit.models.rbm.masked import MaskedPrediction
from rbmkit.objectives.cd import ContrastiveDivergence
from rbmkit.objectives.custom import Adapted, Objective
from rbmkit.objectives.mpf import MinimumProbabilityFlow
from rbmkit.objectives.nce import IndependentNoise, NoiseContrastiveEstimation
from rbmkit.objectives.noise import RbmNoise, UserNoise
from rbmkit.objectives.protocol import PackedObjective
from rbmkit.objectives.pseudolikelihood import Pseudolikelihood
from rbmkit.objectives.ratio_matching import RatioMatching
from rbmkit.objectives.sml import StochasticMaximumLikelihood
from rbmkit.objectives.tempered import TemperedMaximumLikelihood
from rbmkit.objectives.trajectory import TrajectoryMaximumLikelihood
from rbmkit.training.settings import Settings
from rbmkit.units import Layer

SAMPLING_METHODS = ("sml", "cd", "nce")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The parameters of `rbmkit.RBM` that other models lack. None stands for "auto"."""

    n_components: int
    hidden: str = "bernoulli"
    method: str | Objective = "sml"
    sampler: str | None = "gibbs"
    optimizer: str | None = "adam"
    n_temperatures: int = 1
    blocks: Collection[Collection[int]] | None = None
    noise: Any = "adaptive"
    noise_ratio: float = 1.0
    device: str = "cpu"

    @property
    def name(self) -> str:
        return self.method if isinstance(self.method, str) else "custom"

    @property
    def n_replicas(self) -> int:
        """The temperatures of each chain in training."""
        return self.n_temperatures if self.name == "sml" else 1

    @property
    def has_persistent_chains(self) -> bool:
        is_adaptive = isinstance(self.noise, str) and self.noise == "adaptive"
        return self.name == "sml" or (self.name == "nce" and is_adaptive)

    def blocks_of(self, layer: Layer) -> Blocks | None:
        if self.name != "pseudolikelihood" or self.blocks is None:
            return None
        return Blocks.of(self.blocks, layer.n_units)

    def is_smooth(self, layer: Layer) -> bool:
        """Whether Adam's place is taken by `SmoothAdam`, which runs only on this processor."""
        is_needed = bool(layer.ordinals.smooth) or self.name == "masked"
        return is_needed and self.optimizer in ("adam", None) and self.device == "cpu"

    @property
    def accepts_trajectory(self) -> bool:
        is_plain = self.hidden == "bernoulli" and self.device == "cpu"
        return is_plain and self.has_persistent_chains and self.n_replicas == 1

    def along(self, sampler: str, needs_adam: bool) -> Self:
        """With this sampler, and the optimiser that suits it unless the user has named one."""
        usual = "natural" if sampler == "trajectory" and not needs_adam else "adam"
        return replace(self, sampler=sampler, optimizer=self.optimizer or usual)

    def check(self, layer: Layer, has_l1: bool) -> None:
        """Refuse what does not go together."""
        special = {"sampler": "trajectory", "optimizer": "natural"}
        for name, value in special.items():
            if getattr(self, name) == value and self.hidden != "bernoulli":
                raise ValueError(
                    f"{name}={value!r} needs hidden='bernoulli'. Leave either that or {name} at "
                    "its default."
                )
        if self.optimizer == "natural" and has_l1:
            raise ValueError(
                "optimizer='natural' takes no l1 penalty. Leave either that or optimizer at its "
                "default."
            )
        if self.sampler == "trajectory" and self.device != "cpu":
            raise ValueError(
                f"sampler='trajectory' does not run on device={self.device!r}. Set device='cpu', "
                "or sampler='auto'."
            )
        if self.sampler == "trajectory" and self.n_replicas > 1:
            raise ValueError(
                "sampler='trajectory' tempers over earlier models, and n_temperatures over "
                "temperatures. Leave one of them at its default."
            )
        if self.optimizer == "natural" and self.name not in SAMPLING_METHODS:
            raise ValueError(
                "optimizer='natural' needs the samples of method='sml', 'cd' or 'nce'. Use one of "
                "those, or optimizer='auto'."
            )
        if self.name == "masked" and (layer.has_continuous or self.device != "cpu"):
            raise ValueError(
                "method='masked' takes no Gaussian column, and runs only on device='cpu'. Make "
                "such columns 'ordinal' in visible, or use method='sml'."
            )
        if self.hidden != "bernoulli":
            self._check_continuous_units(layer)

    def _check_continuous_units(self, layer: Layer) -> None:
        if layer.has_continuous:
            raise ValueError(
                f"With hidden={self.hidden!r} beside a Gaussian column, Z can be infinite. Make "
                "such columns 'ordinal' in visible, or use hidden='bernoulli'."
            )
        if self.name not in SAMPLING_METHODS:
            raise ValueError(
                f"hidden={self.hidden!r} is trained by method='sml', 'cd' or 'nce'. Use one of "
                "those, or hidden='bernoulli'."
            )
        if self.device == "dask":
            raise ValueError(f"hidden={self.hidden!r} is trained only on device='cpu'. Set that.")


def make_objective(options: Options, settings: Settings, batches: Batches) -> PackedObjective:
    """The objective, if it supports the columns' types."""
    layer = batches.layer
    objective = _objective(options, settings, batches)
    blocks = options.blocks_of(layer)
    if getattr(objective, "needs_binary_visible", False) and not layer.is_binary:
        culprits = {"custom": "An objective of your own", "nce": "Noise of your own"}
        culprit = culprits.get(options.name, f"method={options.name!r}")
        number = int(layer.columns_of("bernoulli").argmin())
        raise ValueError(
            f"{'blocks' if blocks else culprit} takes only Bernoulli columns, and column "
            f"{number} is {layer.kinds[number]}. Use method='sml' or 'cd'; 'nce' with "
            "noise='adaptive' or 'independent'; or 'pseudolikelihood' with no blocks."
        )
    if blocks and len(left := np.setdiff1d(np.arange(layer.n_units), blocks.units)):
        warn(
            f"{len(left)} of the {layer.n_units} columns, such as column {left[0]}, are in no "
            "block, so the model will not learn to predict them. Add blocks for them."
        )
    return objective


def _objective(options: Options, settings: Settings, batches: Batches) -> PackedObjective:
    if not isinstance(options.method, str):
        return Adapted(options.method)
    n_steps = settings.gibbs_steps
    n_noise = max(round(options.noise_ratio * settings.batch_size), 1)
    has_missing = batches.counts.has_missing
    follows_trajectory = options.sampler == "trajectory"
    match options.method, options.noise:
        case "sml", _ if follows_trajectory:
            return TrajectoryMaximumLikelihood(n_steps, settings.n_chains)
        case "sml", _ if options.n_temperatures > 1:
            return TemperedMaximumLikelihood(n_steps, settings.n_chains, options.n_temperatures)
        case "sml", _:
            return StochasticMaximumLikelihood(n_steps, settings.n_chains, has_missing)
        case "cd", _:
            return ContrastiveDivergence(n_steps)
        case "pseudolikelihood", _:
            return Pseudolikelihood(options.blocks_of(batches.layer))
        case "nce", str("independent"):
            return NoiseContrastiveEstimation(IndependentNoise(), 1, n_noise)
        case "nce", str():
            return NoiseContrastiveEstimation(
                None, n_steps, n_noise, has_missing, follows_trajectory
            )
        case "nce", RbmNoise() as noise:
            return NoiseContrastiveEstimation(noise, n_steps, n_noise)
        case "nce", distribution:
            users = UserNoise(distribution, batches.layer.n_units)
            return NoiseContrastiveEstimation(users, n_steps, n_noise)
        case "masked", _:
            return MaskedPrediction()
        case "ratio_matching", _:
            return Adapted(RatioMatching())
    return Adapted(MinimumProbabilityFlow())
