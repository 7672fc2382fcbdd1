"""What "auto" stands for in an RBM. The constants were chosen on validation splits."""

from dataclasses import replace
from math import sqrt

import numpy as np

from rbmkit.models.rbm.methods import Options
from rbmkit.training import rules
from rbmkit.training.optimizers.adam import Adam
from rbmkit.training.optimizers.kronecker import KroneckerGradient
from rbmkit.training.optimizers.natural import NaturalGradient
from rbmkit.training.optimizers.protocol import Optimizer
from rbmkit.training.optimizers.sgd import Sgd
from rbmkit.training.optimizers.smooth import SmoothAdam
from rbmkit.training.rules import Facts
from rbmkit.training.settings import BATCH_SIZE, Defaults, Length, Settings
from rbmkit.training.smoothing import SMOOTH, Smoothing
from rbmkit.units import Layer
from rbmkit.units.ordinal import Basis

# A model goes from small to large between these weights, and its rows from few to many.
WEIGHTS = (50_000, 200_000)
ROWS = (10_000, 40_000)
# The pairs below are for small and for large. In a small model, a sweep costs little beside the
# rest of an update. A large one of many rows gets faster biases, and with them a lower rate and
# less work, which is counted in passes of a row through a weight.
SWEEPS = (15, 3)
RATE_SCALES = (rules.RATE_SCALE, 0.036)
WORK = (4e12, 2.5e12)

UNITS_PER_VISIBLE = 3
UNITS_PER_ROW = 0.5
MAX_UNITS = 2048
UNIT_GRAIN = 16
WIDE_UNITS = 512
WIDTH_POWER = 1.3

CD_SWEEPS = 20
SGD_RATE = 0.05
MIN_UPDATES = 2000
MAX_UPDATES = 30_000
SMALL_MODEL_UPDATES = 10_000
# These methods see only the data's neighbours. Decay is all that keeps mass from distant states,
# and it grows with the model up to so many weights.
LOCAL_METHODS = ("pseudolikelihood", "ratio_matching", "mpf")
LOCAL_DECAY = 0.004
LOCAL_WEIGHTS = 100_000
# What a row's gradient costs, in passes through the weights, beside any sweeps.
PASSES = {"pseudolikelihood": 30, "ratio_matching": 150, "mpf": 150, "nce": 6}
# About how many values of a continuous unit the pseudolikelihood sums over.
GRID_LEVELS = 100

# A natural step is scaled by the curvature, so one rate suits all data, and fewer are needed.
NATURAL_RATE = 0.5
NATURAL_UPDATES = 1500
TRAJECTORY_SWEEPS = 4
# Adam makes too little of a batch of so many rows and chains.
LARGE_BATCH = 400
# Kronecker factors cost the square of the larger layer. It may have so many units for each row of a
# batch, and so many in all. Past the third number, it may be only so many times the other layer.
FACTORED_UNITS_PER_ROW = 2
MAX_FACTORED_UNITS = 4096
CHEAPLY_FACTORED_UNITS = 512
MAX_LOPSIDEDNESS = 8


# No chains lag behind the model here, so it can take more momentum.
MASKED = Smoothing(
    rate=0.02,
    decay=0.7,
    updates=48.0,
    basis=Basis(trend=1.2, spread=0.6, wave=0.45, single=0.3, constant=3.0),
    momentum=0.9,
)
MASKED_BATCH_SIZE = 96
MAX_MASKED_COLUMNS = 30


def usual_units(n_visible: int, n_rows: float) -> int:
    """For ``n_components="auto"``. The decay keeps the units that the rows do not need small."""
    n_units = min(UNITS_PER_VISIBLE * n_visible, UNITS_PER_ROW * n_rows, MAX_UNITS)
    return UNIT_GRAIN * max(round(n_units / UNIT_GRAIN), 1)


def rbm_defaults(facts: Facts, options: Options) -> Defaults:
    if options.hidden != "bernoulli":
        return _for_continuous_units(facts, options)
    if options.optimizer == "natural":
        return _for_natural_gradient(facts, options)
    defaults = usual_defaults(facts, options)
    if not options.is_smooth(facts.batches.layer):
        return defaults
    return (
        _for_masks(defaults, facts)
        if options.name == "masked"
        else SMOOTH.applied_to(defaults, facts)
    )


def for_width(defaults: Defaults, facts: Facts, n_hidden: int) -> Defaults:
    """A step of all weights moves a visible unit's field by the sum over the hidden units.

    So a very wide model needs shorter steps, and as many more of them, unless it has many rows.
    """
    factor = (n_hidden / WIDE_UNITS) ** (WIDTH_POWER * (1 - rules.ramp(facts.n_rows, ROWS)))
    fewest = max(defaults.length.fewest, factor * MIN_UPDATES)
    length = replace(defaults.length, fewest=fewest, most=max(defaults.length.most, fewest))
    return replace(defaults, learning_rate=defaults.learning_rate / factor, length=length)


def suits_kronecker_factors(options: Options, settings: Settings, layer: Layer) -> bool:
    """Whether the batches are large, and the rest allows the natural gradient for them."""
    n_rows = min(settings.batch_size, settings.n_chains)
    n_fewer, n_units = sorted([layer.n_units, options.n_components])
    by_shape = max(MAX_LOPSIDEDNESS * n_fewer, CHEAPLY_FACTORED_UNITS)
    is_small = n_units <= min(FACTORED_UNITS_PER_ROW * n_rows, by_shape, MAX_FACTORED_UNITS)
    is_discrete = options.hidden == "bernoulli" and not layer.has_continuous
    is_plain = (options.name, options.sampler) == ("sml", "gibbs") and options.device != "cuda"
    return n_rows >= LARGE_BATCH and is_small and is_discrete and is_plain


def make_optimizer(
    options: Options,
    settings: Settings,
    defaults: Defaults,
    layer: Layer,
    smoothing: Smoothing | None,
) -> Optimizer:
    rate = settings.learning_rate
    decay = settings.weight_decay
    if smoothing:
        return SmoothAdam(rate, decay, smoothing.momentum, smoothing.basis)
    if options.optimizer == "natural":
        is_factored = suits_kronecker_factors(options, settings, layer)
        return (KroneckerGradient if is_factored else NaturalGradient)(rate, decay)
    if options.optimizer == "sgd":
        return Sgd(rate, decay)
    return Adam(rate, decay, defaults.hidden_bias_gain)


def usual_sweeps(facts: Facts, options: Options) -> float:
    if options.n_replicas > 1:
        return 1
    if options.name in ("sml", "nce"):
        return rules.between(SWEEPS, rules.ramp(facts.n_weights, WEIGHTS))
    return CD_SWEEPS if options.name == "cd" else 0


def usual_defaults(
    facts: Facts, options: Options, n_sweeps: float | None = None, passes_per_sweep: int = 2
) -> Defaults:
    """Adam's steps in a unit's weights move its field by about the root of the total variance.

    A bias that keeps up with them saves a large model of many rows many updates. Other runs have
    updates to spare, and there it would only make the shares of modes swing.
    """
    has_fast_biases = options.name == "sml" and options.hidden == "bernoulli"
    largeness = (
        has_fast_biases * rules.ramp(facts.n_weights, WEIGHTS) * rules.ramp(facts.n_rows, ROWS)
    )
    length = Length(
        fewest=MIN_UPDATES,
        most=min(SMALL_MODEL_UPDATES + facts.n_weights / 2, MAX_UPDATES),
        work=rules.between(WORK, largeness) / facts.n_weights,
        passes=_passes_per_row(facts, options),
        passes_per_sweep=passes_per_sweep * options.n_replicas,
        max_epochs=rules.max_epochs(facts),
    )
    n_sweeps = usual_sweeps(facts, options) if n_sweeps is None else n_sweeps
    passes = length.passes + length.passes_per_sweep * n_sweeps
    batch_size, gibbs_steps = rules.batch_and_sweeps(facts, n_sweeps, passes)
    # The rules for these two measure the data, which takes as long as a short fit does.
    rate = facts.asked.learning_rate or rules.learning_rate(
        facts, rules.between(RATE_SCALES, largeness)
    )
    decay = facts.asked.weight_decay
    return Defaults(
        learning_rate=SGD_RATE if options.optimizer == "sgd" else rate,
        weight_decay=_decay(facts, options) if decay is None else decay,
        length=length,
        batch_size=batch_size,
        gibbs_steps=gibbs_steps,
        hidden_bias_gain=sqrt(1 + facts.total_variance) ** largeness,
    )


def _decay(facts: Facts, options: Options) -> float:
    if options.name not in LOCAL_METHODS:
        return rules.prior_decay(facts)
    # The loss counts a unit once for each block that it is in.
    blocks = options.blocks_of(facts.batches.layer)
    coverage = len(blocks.units) / facts.batches.layer.n_units if blocks else 1
    local_decay = LOCAL_DECAY * sqrt(min(facts.n_weights / LOCAL_WEIGHTS, 1))
    return coverage * (rules.prior_decay(facts) + local_decay)


def _passes_per_row(facts: Facts, options: Options) -> float:
    layer = facts.batches.layer
    if blocks := options.blocks_of(layer):
        return float(15 * blocks.n_states / layer.n_units)
    if options.name == "pseudolikelihood" and not layer.is_binary:
        return 60 * (1 + GRID_LEVELS * float(layer.is_continuous.mean()))
    return PASSES.get(options.name, 3)


def _for_natural_gradient(facts: Facts, options: Options) -> Defaults:
    n_sweeps = TRAJECTORY_SWEEPS if options.sampler == "trajectory" else None
    return replace(
        usual_defaults(facts, options, n_sweeps),
        learning_rate=NATURAL_RATE,
        batch_size=BATCH_SIZE,
        length=Length.of(NATURAL_UPDATES, rules.max_epochs(facts)),
    )


def _for_masks(defaults: Defaults, facts: Facts) -> Defaults:
    """The more columns there are to predict from, the more noise there is to fit."""
    n_columns = min(len(facts.batches.layer.sizes), MAX_MASKED_COLUMNS)
    defaults = replace(MASKED, decay=MASKED.decay * n_columns).applied_to(defaults, facts)
    return replace(defaults, batch_size=MASKED_BATCH_SIZE, watches_for_collapse=False)


def _for_continuous_units(facts: Facts, options: Options) -> Defaults:
    """A Gaussian or dReLU unit can hold more than a bit.

    So the penalties are strong where the weights far outnumber the rows, as on alignments. They
    keep the weights small, and the chains then follow longer steps. The noise of a weight's
    gradient, and with it l1, falls with the root of the rows. Very many units share the work in
    small weights, which the decay restrains with less harm than l1.
    """
    weights_per_row = 40
    max_scarcity = 4
    min_sweeps = 6
    min_updates = 5000
    scarcity = min(facts.n_weights / facts.n_rows / weights_per_row, max_scarcity)
    n_sweeps = 1 if options.n_replicas > 1 else max(usual_sweeps(facts, options), min_sweeps)
    usual = usual_defaults(facts, options, n_sweeps)
    length = usual.length.times(0.4)
    return replace(
        usual,
        learning_rate=float(np.interp(scarcity, (0, 1), (0.4, 0.7))) * usual.learning_rate,
        weight_decay=usual.weight_decay * (1 + 4 * sqrt(scarcity) ** 3),
        l1=0.13 * min(scarcity, 1 / sqrt(scarcity)) / sqrt(facts.n_rows),
        length=replace(length, fewest=min_updates, most=max(length.most, min_updates)),
    )
