"""The configuration of one call of ``fit`` or ``partial_fit``."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

import numpy as np

from rbmkit.core.messages import cure_for
from rbmkit.data.schema import Visible

Task = Literal["density", "imputation", "classification"]

# The fields that may be "auto", in the order in which `auto.resolve` chooses them.
AUTOMATIC = (
    "batch_size",
    "n_chains",
    "learning_rate",
    "hidden_bias_gain",
    "latent_gain",
    "weight_decay",
    "l1",
    "gibbs_steps",
    "clamped_steps",
    "n_iter",
    "early_stopping",
)
# An l1 penalty rises to its full strength over this many updates.
L1_WARM_UP = 300


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """An estimator's parameters, as `rbmkit.RBM` and `rbmkit.RBMClassifier` document them.

    Attributes
    ----------
    task : str
        What the model is for. It picks the "auto" rules and the score that early stopping follows.
    streaming : bool
        Whether this is one pass over one chunk of a stream, in which the rate must not fall to 0.
    automatic : frozenset of str
        The fields that the user left at "auto". They mean nothing before `auto.resolve`.
    method : str
        The name of a built-in method, or "custom" for the user's ``objective``.
    n_iter : int or None
        None trains until ``max_time``.
    offers_sampler : bool
        Whether the estimator has the parameters ``sampler`` and ``optimizer``, for advice to name.
    may_change_sampler : bool
        Whether the run starts again along the trajectory if its plain chains fail.
    hidden : str
        The type of the hidden units, or "none" for a fully visible model.
    connections : packed bits, optional
        A bit for each weight, which is clear if that weight must stay zero.
    stage : str
        For a run that is one stage of a deep model's training, its name in the progress bar.
    layer_sizes : tuple of int
        For the joint training of a deep Boltzmann machine, its layers from the visible one up.
    clamped_steps : int
        The sweeps by which such a run draws the hidden layers, given a row.
    work : float
        The factor of the number of updates that ``n_iter="auto"`` gives.
    chosen : frozenset of str
        Fields that the user left at "auto", but that have a value already.
    """

    task: Task = "density"
    streaming: bool = False
    automatic: frozenset[str] = frozenset()
    n_components: int
    method: str = "cd"
    objective: Any = None
    n_iter: int | None = None
    max_time: float | None = None
    batch_size: int = 0
    learning_rate: float = 0.0
    optimizer: str = "adam"
    sampler: str = "gibbs"
    offers_sampler: bool = False
    may_change_sampler: bool = False
    hidden_bias_gain: float = 1.0
    latent_gain: float = 1.0
    weight_decay: float = 0.0
    l1: float = 0.0
    hidden: str = "bernoulli"
    connections: Any = None
    early_stopping: bool = False
    has_validation: bool = False
    gibbs_steps: int = 0
    n_chains: int = 0
    n_temperatures: int = 1
    blocks: Any = None
    noise: Any = "adaptive"
    noise_ratio: float = 1.0
    generative_weight: float = 1.0
    visible: Visible = "bernoulli"
    binarize: float | str = "auto"
    checkpoint: str | os.PathLike[str] | None = None
    device: str = "cpu"
    verbose: int = 0
    has_ordinals: bool = False
    stage: str = ""
    layer_sizes: tuple[int, ...] = ()
    clamped_steps: int = 0
    work: float = 1.0
    chosen: frozenset[str] = frozenset()

    @property
    def follows_score(self) -> bool:
        """Whether the model is scored in the course of training, also within epochs."""
        return self.early_stopping or self.has_validation

    @property
    def follows_likelihood(self) -> bool:
        return self.follows_score and self.task == "density" and self.method != "masked"

    @property
    def can_roll_back(self) -> bool:
        """Whether the run makes any record before its last."""
        return self.n_iter not in (0, 1) or self.follows_score

    @property
    def is_smooth(self) -> bool:
        """Whether Adam's place is taken by `SmoothAdam`, which runs only on this processor."""
        is_needed = self.has_ordinals or self.method == "masked"
        is_needed = is_needed and self.hidden != "none"
        return is_needed and self.optimizer == "adam" and self.device == "cpu"

    @property
    def is_plain(self) -> bool:
        """Whether it has Bernoulli hidden units and no l1 penalty, as some trainers need."""
        return self.hidden == "bernoulli" and not self.l1

    @property
    def stops_by_default(self) -> bool:
        """A user's l1 penalty gives up likelihood on purpose, which early stopping would undo."""
        return self.optimizer != "sgd" and ("l1" in self.automatic or not self.l1)

    @property
    def could_use_trajectory(self) -> bool:
        """Whether the trajectory with the natural gradient would be a change, and be accepted."""
        is_in_use = self.sampler == "trajectory" and self.optimizer == "natural"
        is_accepted = self.offers_sampler and self.n_temperatures == 1 and self.device == "cpu"
        return is_accepted and self.is_plain and self.has_persistent_chains and not is_in_use

    @property
    def cure(self) -> str:
        return cure_for(self.method, self.could_use_trajectory)

    @property
    def has_persistent_chains(self) -> bool:
        return self.method == "sml" or (self.method == "nce" and self.noise == "adaptive")

    @classmethod
    def of(cls, arguments: Mapping[str, Any], task: Task, streaming: bool) -> Self:
        """From checked parameters. The options of other methods than the chosen one are dropped."""
        automatic = {name for name in AUTOMATIC if isinstance(arguments.get(name, "auto"), str)}
        values = {
            name: value.item() if isinstance(value := arguments[name], np.generic) else value
            for name in {field.name for field in fields(cls)} & arguments.keys() - automatic
        }
        if not isinstance(method := values.get("method", cls.method), str):
            values["objective"], method = method, "custom"
        values["method"] = method = "sml" if method == "pcd" else method
        if method != "sml":
            values["n_temperatures"] = 1
        if streaming:
            values |= {"n_iter": 1, "early_stopping": False, "verbose": 0}
            values |= {"max_time": None, "checkpoint": None}
        automatic -= values.keys()
        return cls(task=task, streaming=streaming, automatic=frozenset(automatic), **values)
