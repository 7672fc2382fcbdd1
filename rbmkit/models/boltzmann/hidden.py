"""The training of a machine with hidden units. Its constants were chosen on validation splits."""

from collections.abc import Callable
from dataclasses import replace
from math import sqrt

import numpy as np

from rbmkit.backends.padded import PaddedParams
from rbmkit.core import bits
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats, Params
from rbmkit.data.batches import Batches
from rbmkit.models.boltzmann import exclusive
from rbmkit.models.boltzmann.chains import descent_of, length_of
from rbmkit.models.boltzmann.general import GeneralModel, general_params, parts_of
from rbmkit.models.boltzmann.model import Pairs
from rbmkit.models.boltzmann.optimizers import (
    CoupledAdam,
    CoupledSmoothAdam,
    CouplingBasis,
    Couplings,
    SmoothCouplings,
)
from rbmkit.training import rules
from rbmkit.training.descent import Descent
from rbmkit.training.job import Job
from rbmkit.training.optimizers.protocol import Optimizer
from rbmkit.training.rules import Facts
from rbmkit.training.settings import Defaults, Length, resolve
from rbmkit.training.smoothing import SMOOTH

# There are this many hidden units for the root of the rows, and at most this many for each column.
UNITS_PER_ROOT_ROW = 1.5
UNITS_PER_COLUMN = 4
UNIT_GRAIN = 16
MAX_UNITS = 512
# The first weights give a hidden unit's field this standard deviation. From much smaller ones, the
# couplings would explain the pairs first, and leave the hidden units no gradient to grow by.
INITIAL_DEVIATION = 0.7
# Rows in which to look for bits that exclude each other.
SEARCHED_CELLS = 2**22

# A model goes from small to large between these weights. The pairs below are for small and for
# large: a large one gains more from many short updates than from long chains.
WEIGHTS = (100_000, 900_000)
SWEEPS = (6, 2)
MIN_UPDATES = (2000, 5000)
MAX_UPDATES = 20_000
WORK = 1.8e12
# Rows get all of the usual epochs if a tree of pairs saves this share of their entropy.
FULL_SHARPNESS = 0.4
MIN_EPOCH_SHARE = 0.2
# As in `chains`, where no penalty holds most couplings still.
FIELD_STEPS = (0.3, 0.1)
MAX_COUPLING_RATE = 0.03
# A coupling's gradient has the noise σᵢ σⱼ / √N, and the penalty is this multiple of that. The
# more pairs there are for each row, the more of them noise would select, and the multiple grows by
# this power. The penalty halves at a coupling of L1_REACH / √N, which is some six standard errors.
L1_SCALE = 0.6
L1_POWER = 0.2
L1_REACH = 30.0
# This floor over √N keeps the penalty on two rare units at about the weight of one row.
MIN_VARIANCE = 1.0
# Factors on the rate and the decay of an RBM.
RATE_FACTORS = (2.0, 1.3)
DECAY_FACTOR = 1.3
DECAY_ROWS = 2000
# With couplings to carry the sharp relations, the hidden units bear less decay than an RBM's.
SMOOTHING = replace(SMOOTH, rate=0.012, decay=3.0, narrow=30)
# With missing values, this share of a run learns only linear relations.
LINEAR_SHARE = 0.4

# The defaults, given the facts and the number of pairs of units that are trained.
Tuning = Callable[[Facts, float], tuple[Defaults, Couplings]]


def usual_units(batches: Batches) -> int:
    by_rows = UNITS_PER_ROOT_ROW * sqrt(batches.counts.n_rows)
    n_units = min(by_rows, UNITS_PER_COLUMN * len(batches.layer.sizes), MAX_UNITS)
    return UNIT_GRAIN * max(round(n_units / UNIT_GRAIN), 1)


def _searched_rows(batches: Batches, key: Key) -> Floats:
    layer = batches.layer
    return layer.unpack(batches.draw(SEARCHED_CELLS // layer.n_units + 1, fold(key, 0)))


def initial_params(batches: Batches, n_hidden: int, key: Key) -> Params:
    """Independent columns, where a run of exclusive bits counts as one; and random weights."""
    layer = batches.layer
    rates = batches.base_rates
    J = np.zeros((layer.n_units, layer.n_units), np.float32)
    b = layer.fields(rates)
    rows = _searched_rows(batches, key)
    for run in exclusive.runs_in_rows(rows, layer):
        exclusive.make_categorical(J, b, run, rows, rates)
    W = _random_weights(batches, n_hidden, fold(key, 1))
    return general_params(J, b - W.sum(axis=1) / 2, W, -np.einsum("i,ij->j", rates, W))


def _random_weights(batches: Batches, n_hidden: int, key: Key) -> Floats:
    """Beside ordinal columns they are small, as the penalty there is on what training adds."""
    layer = batches.layer
    variance = max(float(layer.variances(batches.base_rates).sum()), 1)
    deviation = INITIAL_DEVIATION / sqrt(variance) * (0.1 if layer.ordinals.smooth else 1)
    return np.random.default_rng(key).normal(0, deviation, (layer.n_units, n_hidden))


def _by_size(ends: tuple[float, float], facts: Facts) -> float:
    return rules.between(ends, rules.ramp(facts.n_weights, WEIGHTS))


def _decay(facts: Facts) -> float:
    """Many rows with sharp structure can bear far less decay than an RBM's."""
    sharpness = 1 - facts.dependence.tree_share
    relief = (1 + facts.n_rows / DECAY_ROWS) ** (2 * sharpness)
    return float(DECAY_FACTOR * rules.prior_decay(facts) / relief)


def _length(facts: Facts) -> Length:
    """Sharp structure takes many passes to learn, in which noisy rows would only be overfitted."""
    length = length_of(facts, _by_size(MIN_UPDATES, facts), MAX_UPDATES, WORK)
    share = np.clip((1 - facts.dependence.tree_share) / FULL_SHARPNESS, MIN_EPOCH_SHARE, 1)
    return replace(length, max_epochs=share * length.max_epochs)


def _defaults(facts: Facts) -> Defaults:
    usual_sweeps = _by_size(SWEEPS, facts)
    batch_size, n_sweeps = rules.batch_and_sweeps(facts, usual_sweeps, 3 + 2 * usual_sweeps)
    usual = Defaults(
        learning_rate=_by_size(RATE_FACTORS, facts) * rules.learning_rate(facts),
        weight_decay=_decay(facts),
        length=_length(facts),
        batch_size=batch_size,
        gibbs_steps=n_sweeps,
    )
    return SMOOTHING.applied_to(usual, facts) if facts.batches.layer.ordinals.smooth else usual


def _couplings(facts: Facts, n_pairs: float, usual: Defaults) -> Couplings:
    # The smooth functions of ordinal columns are far fewer than their units.
    is_smooth = bool(facts.batches.layer.ordinals.smooth)
    field_step = FIELD_STEPS[0] if is_smooth else _by_size(FIELD_STEPS, facts)
    rate = field_step / max(facts.total_variance, field_step / MAX_COUPLING_RATE)
    root = sqrt(facts.n_rows)
    return Couplings(
        gain=rate / usual.learning_rate,
        l1=L1_SCALE * (1 + n_pairs / facts.n_rows) ** L1_POWER / root,
        reach=L1_REACH / root,
        min_variance=MIN_VARIANCE / root,
    )


def usual_tuning(facts: Facts, n_pairs: float) -> tuple[Defaults, Couplings]:
    usual = _defaults(facts)
    return usual, _couplings(facts, n_pairs, usual)


def hidden_descent(
    job: Job, method: str, start: Params, is_coupled: Pairs, tuning: Tuning
) -> Descent:
    """Only the pairs that ``is_coupled`` marks are trained. An l1 penalty has chosen those."""
    batches = job.data.batches
    layer = batches.layer
    J, b, W, c = parts_of(start)
    rates = batches.base_rates
    rows = _searched_rows(batches, job.key)
    runs = exclusive.runs_in_couplings(J, layer)
    b = b.copy()
    kept = J * is_coupled
    is_free = is_coupled.copy()
    for run in runs:
        if exclusive.is_contradicted(run, rows):
            # A warm start on other rows: these bits begin again, at their rates.
            kept[run, run] = 0
            others = np.einsum("ij,j->i", kept[run], rates) + W[run].sum(axis=1) / 2
            b[run] = layer.fields(rates)[run] - others
        else:
            kept[run, run] = J[run, run]
            is_free[run, run] = False
    params = PaddedParams.copy_of(general_params(kept, b, W, c))
    model = GeneralModel(params, job.kernels, layer)

    asked = replace(job.asked, l1=None)
    facts = Facts.of(batches, params.weights.size, asked)
    usual, couplings = tuning(facts, is_free.sum() / 2)
    settings = resolve(asked, usual, batches, has_validation=False)
    rate = settings.learning_rate
    optimizer: Optimizer
    if layer.ordinals.smooth:
        pairs = CouplingBasis(layer, rates, is_free)
        optimizer = CoupledSmoothAdam(
            rate,
            settings.weight_decay,
            SMOOTH.momentum,
            SMOOTH.basis,
            couplings=SmoothCouplings.penalised(pairs, couplings, facts.n_rows),
            linear_share=LINEAR_SHARE * batches.counts.has_missing,
        )
    else:
        model.connections = bits.pack(np.hstack([is_free, np.ones(W.shape, bool)]))
        optimizer = CoupledAdam(rate, settings.weight_decay, couplings=couplings)
    return descent_of(job, method, model, settings, optimizer)
