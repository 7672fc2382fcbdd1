"""SML, CD and NCE on a Boltzmann machine. The defaults here are those of a fully visible one."""

from dataclasses import replace

from rbmkit.core.keys import fold
from rbmkit.models.boltzmann.contrast import PersistentContrast
from rbmkit.models.boltzmann.model import PairwiseModel
from rbmkit.objectives.cd import ContrastiveDivergence
from rbmkit.objectives.nce import NoiseContrastiveEstimation
from rbmkit.objectives.protocol import PackedObjective
from rbmkit.training import rules
from rbmkit.training.descent import Descent
from rbmkit.training.job import Job
from rbmkit.training.judges import LikelihoodJudge
from rbmkit.training.optimizers.adam import Adam
from rbmkit.training.optimizers.protocol import Optimizer
from rbmkit.training.rules import Facts
from rbmkit.training.settings import Defaults, Length, Settings, resolve
from rbmkit.training.state import TRAINING, VALIDATION, TrainState
from rbmkit.training.updates import Updater

# A step of the couplings moves the field of every unit, and moves the chains with it.
RATE_SHARE = 0.4
BATCH_FACTOR = 2
N_SWEEPS = 5
N_UPDATES = 2500


def chain_defaults(facts: Facts, weight_decay: float) -> Defaults:
    batch_size, n_sweeps = rules.batch_and_sweeps(facts, N_SWEEPS, 3 + 2 * N_SWEEPS)
    return Defaults(
        learning_rate=RATE_SHARE * rules.learning_rate(facts),
        weight_decay=weight_decay,
        length=Length.of(N_UPDATES, rules.max_epochs(facts)),
        batch_size=BATCH_FACTOR * batch_size,
        gibbs_steps=n_sweeps,
        watches_for_collapse=False,
    )


def _objective(method: str, settings: Settings, has_missing: bool) -> PackedObjective:
    if method == "cd":
        return ContrastiveDivergence(settings.gibbs_steps)
    if method == "nce":
        return NoiseContrastiveEstimation(
            None, settings.gibbs_steps, settings.batch_size, has_missing
        )
    return PersistentContrast(settings.gibbs_steps, settings.n_chains, has_missing)


def chain_descent(job: Job, method: str, model: PairwiseModel, weight_decay: float) -> Descent:
    """The graph is that of the model's ``connections``, so it takes no l1 penalty."""
    batches = job.data.batches
    asked = replace(job.asked, l1=None)
    facts = Facts.of(batches, model.params.weights.size, asked)
    settings = resolve(asked, chain_defaults(facts, weight_decay), batches, has_validation=False)
    optimizer = Adam(settings.learning_rate, settings.weight_decay)
    return descent_of(job, method, model, settings, optimizer)


def descent_of(
    job: Job, method: str, model: PairwiseModel, settings: Settings, optimizer: Optimizer
) -> Descent:
    batches = job.data.batches
    state = TrainState(model, fold(job.key, TRAINING))
    state.use(_objective(method, settings, batches.counts.has_missing), optimizer, batches)
    judge = LikelihoodJudge(batches, None, fold(job.key, VALIDATION))
    return Descent(Updater(state, settings, batches), judge, is_trained=True)
