"""The state of a model in training, and what a fitted estimator keeps of it."""

from dataclasses import dataclass, field
from math import log
from typing import Any

from rbmkit.backends.protocols import Trainable
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats, Params, digest
from rbmkit.core.resumable import Resumable
from rbmkit.data.batches import Batches
from rbmkit.data.counts import MAX_COUNT, Counts
from rbmkit.data.dataset import Dataset
from rbmkit.data.schema import Schema
from rbmkit.inference.cache import InferenceCache
from rbmkit.inference.log_z.estimate import LogZ
from rbmkit.inference.sampling import ChainSeeds
from rbmkit.inference.trajectory import Trajectory, by_annealing
from rbmkit.objectives.protocol import PackedObjective
from rbmkit.training.optimizers.protocol import Optimizer
from rbmkit.training.records import Record, history_of

# The indices at which a model's key is folded for each of its uses.
INITIAL, TRAINING, CHAIN_SEEDS, SCORING, VALIDATION, THINNING, LOW_RANK, CHECKING = range(8)
MAX_CACHES = 4


@dataclass
class TrainState(Resumable):
    """All that is needed to continue training. An `Updater` changes it in place.

    ``objective`` and ``optimizer`` are None until `use` is called.
    """

    model: Trainable
    key: Key
    objective: Any = None
    optimizer: Any = None
    objective_state: Any = None
    optimizer_state: Any = None
    n_epochs: int = 0
    n_updates: int = 0
    records: list[Record] = field(default_factory=list)

    STATE = ("model", "objective_state", "optimizer_state", "n_epochs", "n_updates", "records")

    def use(
        self,
        objective: PackedObjective,
        optimizer: Optimizer,
        batches: Batches,
        start: Trajectory | None = None,
    ) -> None:
        """Train with these from now on. Chains and moments are kept if they still apply.

        An objective that follows the trajectory continues the present one, or else ``start``.
        """
        if self.optimizer and type(self.optimizer) is not type(optimizer):
            # The new optimiser goes on from the model that the user has, which may be an average.
            self.model = self.model.with_params(self.result())
        is_new = self.objective != objective
        start = self.trajectory or start
        self.objective = objective
        if is_new:
            self.start_chains(batches, start)
        if type(self.optimizer) is not type(optimizer):
            self.optimizer_state = optimizer.init(self.model)
        self.optimizer = optimizer

    def start_chains(self, batches: Batches, start: Trajectory | None = None) -> None:
        """With no ``start``, a trajectory begins by annealing."""
        key = fold(self.key, 0)
        if getattr(self.objective, "follows_trajectory", False):
            start = start or by_annealing(self.model, batches, key)
            self.objective_state = self.objective.init_at(self.model, start, key)
        else:
            self.objective_state = self.objective.init(self.model, batches, key)

    @property
    def trajectory(self) -> Trajectory | None:
        is_followed = getattr(self.objective, "follows_trajectory", False)
        return self.objective_state.trajectory if is_followed else None

    def result(self) -> Params:
        """The parameters to report, which for Adam are an average over recent updates."""
        if self.optimizer is None:
            return self.model.params
        params: Params = self.optimizer.result(self.model, self.optimizer_state)
        return params


@dataclass(frozen=True, eq=False)
class FittedState:
    """What a fitted estimator keeps beside its parameters. `RBM.from_params` leaves parts None.

    ``is_stream`` says that only ``partial_fit`` has trained it. ``caches`` is keyed by the digest
    of the parameters, so that an edit of them cannot leave a stale result, and by the tolerance
    and the key of scoring. A model that was trained on masked cells ``uses_mean_field`` to impute.
    """

    schema: Schema
    key: Key
    seeds: ChainSeeds | None = None
    counts: Counts | None = None
    training: TrainState | None = None
    is_stream: bool = False
    caches: dict[tuple[bytes, float, Key], InferenceCache] = field(default_factory=dict)
    uses_mean_field: bool = False

    @property
    def has_trajectory(self) -> bool:
        """Whether it was last trained along the trajectory, even if its samples no longer hold."""
        has_samples = self.seeds and self.seeds.samples
        return bool(has_samples or (self.training and self.training.trajectory))

    @property
    def log_unseen(self) -> float:
        """The log-probability of a label that no training row had: that of half a row."""
        return log(0.5 / (self.counts.n_rows + 1 if self.counts else MAX_COUNT))

    def log_beside_units(self, dataset: Dataset) -> Floats:
        """What completes the score of each row's units: its numbers, and any unknown labels."""
        n_unknown = self.schema.count_unknown(dataset)
        return self.schema.log_within(dataset) + self.log_unseen * n_unknown

    def history(self, records: list[Record]) -> dict[str, Floats]:
        """Training scores the units alone, and a number's place within its bin adds a constant."""
        within = self.schema.mean_log_within(self.counts)
        history = history_of(records)
        return {name: x + within if "likelihood" in name else x for name, x in history.items()}

    def cache(self, params: Params, tolerance: float, key: Key) -> InferenceCache:
        cache = self.caches.setdefault((digest(params), tolerance, key), InferenceCache())
        for old in list(self.caches)[:-MAX_CACHES]:
            self.caches.pop(old, None)
        return cache

    def estimates(self, params: Params) -> list[tuple[float, Key, Any, LogZ]]:
        """Each cached log Z of these parameters, after its tolerance, key and request."""
        own = digest(params)
        # Iterate over copies, because another thread may be scoring.
        return [
            (tolerance, key, request, log_z)
            for (owner, tolerance, key), cache in self.caches.copy().items()
            for request, log_z in cache.estimates.copy().items()
            if owner == own
        ]
