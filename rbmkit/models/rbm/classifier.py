"""Training a classifier: a model whose last column is the label (Larochelle & Bengio, 2008)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rbmkit.backends.protocols import Gradient, Model, WeightedRows
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.data.batches import Batches
from rbmkit.models.rbm.defaults import MAX_UPDATES, MIN_UPDATES
from rbmkit.models.rbm.judges import LabelJudge
from rbmkit.models.rbm.methods import Options
from rbmkit.models.rbm.recipe import RbmRecipe
from rbmkit.objectives.protocol import PackedObjective
from rbmkit.training.job import Job
from rbmkit.training.judges import Judge
from rbmkit.training.rules import Facts
from rbmkit.training.settings import Defaults, Length, Settings
from rbmkit.training.smoothing import Smoothing
from rbmkit.units.ordinal import Basis

N_EPOCHS = 50
MAX_RATE = 0.03
DECAY_SCALE = 20
DECAY_POWER = 1.5
MAX_DECAY = 0.01
SMOOTH = Smoothing(
    rate=0.03,
    decay=1.0,
    updates=40.0,
    basis=Basis(trend=0.4, spread=0.1, wave=0.2, single=0.2),
    update_bounds=(500, 30_000),
)
# With much more, the weights never leave zero, and every row gets the commonest class.
MAX_SMOOTH_DECAY = 0.005


@dataclass(frozen=True, eq=False)
class Hybrid:
    """Maximise (1 − weight) · log p(y | x) + weight · log p(x, y). The first part is exact.

    For the second, a batch is joined by as many ``unlabeled`` rows, whose labels are drawn.
    """

    weight: float
    generative: PackedObjective
    unlabeled: Batches | None = None

    def init(self, model: Model, data: Batches, key: Key) -> Any:
        return self.generative.init(model, data, key)

    def step(self, model: Model, batch: Rows, state: Any, key: Key) -> tuple[Gradient, Any]:
        total = model.label_gradient(batch, 1 - self.weight)
        if self.weight > 0:
            if self.unlabeled:
                others = self.unlabeled.pick(len(batch), fold(key, 0))
                others = model.completed(others, self.unlabeled.base_rates, fold(key, 1))
                batch = np.concatenate([batch, others])
            contrast, state = self.generative.step(model, batch, state, fold(key, 2))
            assert isinstance(contrast, WeightedRows)
            model.add_gradient(total, contrast, self.weight)
        return total, state


class ClassifierRecipe(RbmRecipe):
    def __init__(self, job: Job, n_components: int, generative_weight: float) -> None:
        super().__init__(job, Options(n_components=n_components, method="cd"), None, None)
        self._generative_weight = generative_weight

    def _defaults(self, facts: Facts, options: Options) -> Defaults:
        n_labelled = facts.batches.n_rows
        unlabeled = self._job.data.unlabeled
        work = N_EPOCHS * (n_labelled + (unlabeled.n_rows if unlabeled else 0))
        defaults = Defaults(
            learning_rate=1 / max(facts.total_variance, 1 / MAX_RATE),
            weight_decay=float(min(DECAY_SCALE / n_labelled**DECAY_POWER, MAX_DECAY)),
            length=Length(fewest=MIN_UPDATES, most=MAX_UPDATES, work=work),
            gibbs_steps=1,
        )
        if not options.is_smooth(facts.batches.layer):
            return defaults
        defaults = SMOOTH.applied_to(defaults, facts)
        return replace(defaults, weight_decay=min(defaults.weight_decay, MAX_SMOOTH_DECAY))

    def _smoothing(self) -> Smoothing:
        return SMOOTH

    def _objective(self, options: Options, settings: Settings) -> PackedObjective:
        generative = super()._objective(options, settings)
        return Hybrid(self._generative_weight, generative, self._job.data.unlabeled)

    def _judge_type(self) -> type[Judge]:
        return LabelJudge
