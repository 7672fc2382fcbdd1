"""The training of an RBM that is only to fill in missing values."""

from dataclasses import replace

from rbmkit.data.batches import Batches
from rbmkit.models.rbm.methods import Options
from rbmkit.models.rbm.recipe import RbmRecipe
from rbmkit.training import rules
from rbmkit.training.job import Job
from rbmkit.training.judges import Judge
from rbmkit.training.rules import Facts
from rbmkit.training.settings import Defaults, Length

N_UPDATES = 10_000
MAX_RATE = 0.04
MIN_DECAY = 8e-4


class BitImputerRecipe(RbmRecipe):
    """By the pseudolikelihood. Mass far from the data does no harm to it, so decay is low."""

    def _defaults(self, facts: Facts, options: Options) -> Defaults:
        usual = super()._defaults(facts, options)
        return replace(
            usual,
            learning_rate=min(2 * usual.learning_rate, MAX_RATE),
            weight_decay=rules.prior_decay(facts) / 2 + MIN_DECAY,
            length=Length.of(N_UPDATES, rules.MAX_EPOCHS),
            watches_for_collapse=False,
        )

    def _can_spare_rows(self, batches: Batches) -> bool:
        return False

    def _judge_type(self) -> type[Judge]:
        return Judge


def imputer_recipe(job: Job, options: Options) -> RbmRecipe:
    """The pseudolikelihood for bits, SML with Gaussian columns, and else masked cells."""
    layer = job.data.batches.layer
    if layer.is_binary:
        return BitImputerRecipe(job, replace(options, method="pseudolikelihood"), None, None)
    method = "sml" if layer.has_continuous else "masked"
    return RbmRecipe(job, replace(options, method=method), None, None)
