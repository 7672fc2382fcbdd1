"""The state that a run starts from: a new model, or an earlier one with what still fits it."""

import copy
from dataclasses import replace
from math import ceil, inf, sqrt

import numpy as np
from scipy.special import logit

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.padded import PaddedParams
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats, Params, check_range
from rbmkit.data.batches import Batches
from rbmkit.models.rbm.assemblies import Assemblies, find_assemblies
from rbmkit.models.rbm.methods import Options
from rbmkit.models.rbm.native import NativeModel
from rbmkit.training import rules
from rbmkit.training.job import Job
from rbmkit.training.settings import Settings
from rbmkit.training.state import INITIAL, TRAINING, FittedState, TrainState
from rbmkit.units import Layer

MAX_INITIAL_WEIGHT = 0.02
# Few or rare units get a narrower spread, or their weights would be large.
MIN_SPREAD_VARIANCE = 4.0
# Until a stream has had this many rows, its visible biases follow its base rates.
SETTLING_ROWS = 200
# To search a row for assemblies costs about as much as to train on it once. So the search gets one
# row for so many that the run trains on, and is left out if those would be too few.
TRAINED_PER_SEARCHED_ROW = 50
MIN_SEARCHED_ROWS = 1000
# It looks for twice as many as there are hidden units, within these bounds. In too few dimensions,
# it would find only mixtures.
SEARCHED_ASSEMBLIES = (64, 256)
# So many updates tune a start from assemblies. In more, the spare hidden units fit noise.
TUNING_UPDATES = 2000
# The default decay is at most this share of the curvature of a member's weight. Any l1 penalty in
# its place is up to so many standard errors of another weight's gradient.
MAX_DECAY_SHARE = 0.125
L1_ERRORS = 1.5


def initial_params(
    layer: Layer, rates: Floats, n_hidden: int, key: Key, kind: str = "bernoulli"
) -> Params:
    """Small random weights, with biases that keep the visible units at their base rates."""
    weights = np.random.default_rng(key).random((len(rates), n_hidden), np.float32)
    weights -= 0.5
    weights *= 2 * MAX_INITIAL_WEIGHT
    return _around_base_rates(weights, layer, rates, kind)


def spread_params(layer: Layer, rates: Floats, n_hidden: int, key: Key) -> Params:
    """For a run of few updates, which cannot wait for small weights to grow.

    A unit's weights are in proportion to its standard deviation. They are as large as gives no
    field of either layer a standard deviation above 1.
    """
    variances = layer.variances(rates)
    # A unit's variance is at most a quarter.
    field_variance = max(float(np.sum(variances**2)), n_hidden / 16, MIN_SPREAD_VARIANCE)
    scales = np.sqrt(variances / field_variance)
    weights = np.random.default_rng(key).standard_normal((len(rates), n_hidden), np.float32)
    weights *= scales[:, None]
    return _around_base_rates(weights, layer, rates, "bernoulli")


def _around_base_rates(weights: Floats, layer: Layer, rates: Floats, kind: str) -> Params:
    # Use einsum, because a matrix product would go to BLAS, whose rounding depends on its threads.
    hidden_bias = -np.einsum("i,ij->j", rates.astype(np.float32), weights)
    hidden = Layer.uniform(kind, weights.shape[1])
    visible_bias = layer.fields(rates) - weights.sum(axis=1) * hidden.is_binary / 2
    return Params(
        weights, visible_bias, hidden_bias, layer.initial_extras(), hidden.initial_extras()
    )


def from_assemblies(
    job: Job, options: Options, settings: Settings, batches: Batches
) -> tuple[Params | None, Settings]:
    """A new model with the assemblies of the rows, if they show any, and the settings for it.

    A run of automatic length is shortened by the share of the correlations that they explain.
    """
    training = (options.name, options.hidden, options.sampler, options.optimizer)
    is_usual = training == ("sml", "bernoulli", "gibbs", "adam") and batches.layer.is_binary
    n_rows = int(_rows_to_train(job, options, settings, batches) / TRAINED_PER_SEARCHED_ROW)
    if not is_usual or settings.is_stream or n_rows < MIN_SEARCHED_ROWS:
        return None, settings
    key = fold(job.key, INITIAL)
    n_hidden = options.n_components
    n_sought = int(np.clip(2 * n_hidden, *SEARCHED_ASSEMBLIES))
    found = find_assemblies(batches, n_sought, n_rows, job.kernels, key)
    if not found:
        return None, settings
    if settings.is_open_ended and settings.n_iter and len(found.assemblies) <= n_hidden:
        n_tuning = TUNING_UPDATES / batches.n_batches(settings.batch_size)
        n_epochs = ceil(max(found.unexplained * settings.n_iter, n_tuning))
        settings = replace(settings, n_iter=min(n_epochs, settings.n_iter))
    assemblies = found.assemblies.strongest(n_hidden)
    if job.asked.weight_decay is None and job.asked.l1 is None and options.device == "cpu":
        settings = _with_sparse_prior(settings, assemblies, batches)
    return _assembly_params(assemblies, batches, n_hidden, settings.weight_decay, key), settings


def _rows_to_train(job: Job, options: Options, settings: Settings, batches: Batches) -> float:
    """About how many rows the updates will take, by ``n_iter`` and at the nominal speed."""
    n_weights = max(batches.layer.n_units * options.n_components, rules.MIN_WEIGHTS)
    row_work = n_weights * (3 + 2 * settings.gibbs_steps)
    by_time = (job.asked.max_time or inf) * rules.WORK_PER_SECOND / row_work
    by_epochs = inf if settings.n_iter is None else settings.n_iter * batches.n_rows
    return min(by_time, by_epochs)


def _with_sparse_prior(settings: Settings, assemblies: Assemblies, batches: Batches) -> Settings:
    """On few rows, the usual decay would spread each assembly over many units, in small weights."""
    is_member = assemblies.rates_on > assemblies.rates_off
    max_decay = MAX_DECAY_SHARE * float(np.median(assemblies.curvatures[is_member]))
    if settings.weight_decay <= max_decay:
        return settings
    variance = np.median(assemblies.shares) * batches.layer.variances(batches.base_rates).mean()
    error = sqrt(variance / batches.counts.n_rows)
    l1 = L1_ERRORS * error * (1 - max_decay / settings.weight_decay)
    return replace(settings, weight_decay=max_decay, l1=l1)


def _assembly_params(
    assemblies: Assemblies, batches: Batches, n_hidden: int, weight_decay: float, key: Key
) -> Params:
    """The first hidden units are the assemblies. The others are as rare, with small weights."""
    n_found = len(assemblies)
    shares = np.full(n_hidden, np.median(assemblies.shares))
    shares[:n_found] = assemblies.shares
    rates = batches.base_rates
    on = assemblies.rates_on
    off = assemblies.rates_off
    # The decay shrinks each weight now, or early stopping could keep a start that ignores it.
    shrinkage = assemblies.curvatures / (assemblies.curvatures + weight_decay)
    # Log-odds add up, so a unit of several assemblies would tie them into one mode with all on.
    n_memberships = np.maximum(np.count_nonzero(on > off, axis=1, keepdims=True), 1)
    W = initial_params(batches.layer, rates, n_hidden, key).weights
    W[:, :n_found] = shrinkage * (logit(on) - logit(off)) / n_memberships
    # The visible units keep their rates, and a hidden unit that is on alone has its share.
    b = logit(rates) + np.sum(shrinkage * (logit(off) - logit(rates)[:, None]), axis=1)
    c = logit(shares) - np.sum(np.logaddexp(0, b[:, None] + W) - np.logaddexp(0, b)[:, None], 0)
    return Params(W, b, c)


def continue_stream(batches: Batches, start: Params, old: FittedState) -> tuple[Batches, Params]:
    """Give a chunk the counts of the whole stream so far."""
    if not old.counts:
        return batches, start
    counts = batches.counts + old.counts
    layer = batches.layer
    if old.is_stream and old.counts.n_rows < SETTLING_ROWS:
        change = layer.fields(counts.base_rates) - layer.fields(old.counts.base_rates)
        start = replace(start.map(np.asarray), visible_bias=start.visible_bias + change)
    return replace(batches, counts=counts, base_rates=counts.base_rates), start


def first_state(
    options: Options,
    batches: Batches,
    start: Params | None,
    old: TrainState | None,
    kernels: Kernels,
    key: Key,
) -> TrainState:
    """A state at the parameters ``start``, or at new ones. It shares nothing with ``old``."""
    n_hidden = options.n_components
    if start is None:
        start = initial_params(
            batches.layer, batches.base_rates, n_hidden, fold(key, INITIAL), options.hidden
        )
    elif options.hidden != (kind := Layer.hidden_of(start).kinds[0]):
        raise ValueError(
            f"hidden is {options.hidden!r}, but the model to continue from has {kind!r} units. Set "
            "it back, or start afresh with fit and warm_start=False."
        )
    elif start.n_hidden != n_hidden:
        raise ValueError(
            f"n_components is {n_hidden}, but the model to continue from has {start.n_hidden} "
            "hidden units. Set it back, or start afresh with fit and warm_start=False."
        )
    if old and all(map(np.array_equal, old.result().leaves, start.leaves)):
        # The records are frozen, and copying each would slow a stream more with every chunk.
        memo = {NativeModel.KERNELS_IN_MEMO: kernels, id(old.records): list(old.records)}
        return copy.deepcopy(old, memo)
    # If the user has edited the parameters, the old moments and chains no longer fit them.
    check_range(start)
    model = NativeModel(PaddedParams.copy_of(start), kernels, batches.layer)
    state = TrainState(model, fold(key, TRAINING))
    if old:
        state.n_epochs = old.n_epochs
        state.n_updates = old.n_updates
        state.records = list(old.records)
    return state
