"""SML, CD and NCE on a Boltzmann machine. The defaults here are those of a fully visible one."""

from dataclasses import replace

from rbmkit.core import bits
from rbmkit.core.keys import fold
from rbmkit.core.params import Params
from rbmkit.models.boltzmann.contrast import PersistentContrast
from rbmkit.models.boltzmann.coupled import pairwise_params
from rbmkit.models.boltzmann.free import Graph
from rbmkit.models.boltzmann.general import machine_of
from rbmkit.models.boltzmann.grades import Grades, expanded
from rbmkit.models.boltzmann.model import PairwiseModel
from rbmkit.models.boltzmann.optimizers import CoupledSmoothAdam, SmoothCouplings
from rbmkit.models.boltzmann.updates import MachineUpdater
from rbmkit.objectives.cd import ContrastiveDivergence
from rbmkit.objectives.nce import NoiseContrastiveEstimation
from rbmkit.objectives.protocol import PackedObjective
from rbmkit.training import rules
from rbmkit.training.descent import Descent
from rbmkit.training.job import Job
from rbmkit.training.judges import LikelihoodJudge, SparingJudge
from rbmkit.training.optimizers.adam import Adam
from rbmkit.training.optimizers.protocol import Optimizer
from rbmkit.training.rules import Facts
from rbmkit.training.settings import Defaults, Length, Settings, resolve
from rbmkit.training.smoothing import SMOOTH
from rbmkit.training.state import TRAINING, VALIDATION, TrainState

# A step of all couplings together moves a unit's field by their rate times the total variance, and
# chains cannot follow more than this.
MAX_FIELD_STEP = 0.2
MAX_RATE = 0.06
BATCH_FACTOR = 2
N_SWEEPS = 5
# Many rows pin the couplings closely, and get an update for so many of them if the work allows.
# That is in passes of a row through a weight, and a pass costs as much as so many more weights.
MIN_UPDATES = 2500
ROWS_PER_UPDATE = 6
MAX_SLOWNESS = 10
WORK = 1e12
PASS_WEIGHTS = 35_000


def length_of(facts: Facts, fewest: float, most: float, work: float) -> Length:
    return Length(
        fewest=fewest,
        most=most,
        work=work / (facts.n_weights + PASS_WEIGHTS),
        passes=3,
        passes_per_sweep=2,
        max_epochs=rules.max_epochs(facts),
    )


def chain_defaults(facts: Facts, weight_decay: float) -> Defaults:
    batch_size, n_sweeps = rules.batch_and_sweeps(facts, N_SWEEPS, 3 + 2 * N_SWEEPS)
    # Drawn values hold the couplings back, the more so the fewer pairs of columns are observed.
    slowness = min(float(facts.batches.counts.observed_shares.mean()) ** -2, MAX_SLOWNESS)
    n_updates = slowness * max(facts.n_rows / ROWS_PER_UPDATE, MIN_UPDATES)
    return Defaults(
        learning_rate=MAX_FIELD_STEP / max(facts.total_variance, MAX_FIELD_STEP / MAX_RATE),
        weight_decay=weight_decay,
        length=length_of(facts, MIN_UPDATES, n_updates, WORK),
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


def chain_descent(
    job: Job, method: str, start: Params, grades: Grades, graph: Graph, weight_decay: float
) -> Descent:
    """An l1 penalty has chosen the ``graph``, and has no further part."""
    batches = job.data.batches
    is_free = expanded(graph, grades.sizes)
    J = grades.of_units(grades.of_features(start.weights) * is_free)
    model = machine_of(pairwise_params(J, start.visible_bias), job.kernels, batches.layer)
    asked = replace(job.asked, l1=None)
    facts = Facts.of(batches, model.params.weights.size, asked)
    settings = resolve(asked, chain_defaults(facts, weight_decay), batches, has_validation=False)
    rate = settings.learning_rate
    optimizer: Optimizer
    if grades.is_graded.any():
        couplings = SmoothCouplings.graded(grades, is_free)
        optimizer = CoupledSmoothAdam(
            rate, settings.weight_decay, SMOOTH.momentum, SMOOTH.basis, couplings=couplings
        )
    else:
        model.connections = bits.pack(is_free)
        optimizer = Adam(rate, settings.weight_decay)
    return descent_of(job, method, model, settings, optimizer)


def descent_of(
    job: Job, method: str, model: PairwiseModel, settings: Settings, optimizer: Optimizer
) -> Descent:
    batches, validation = job.split(job.data.batches, can_spare_rows=False)
    state = TrainState(model, fold(job.key, TRAINING))
    state.use(_objective(method, settings, batches.counts.has_missing), optimizer, batches)
    has_hidden = model.params.n_hidden > model.params.n_visible
    judge = (SparingJudge if has_hidden else LikelihoodJudge)(
        batches, validation, fold(job.key, VALIDATION)
    )
    return Descent(MachineUpdater(state, settings, batches), judge, is_trained=True)
