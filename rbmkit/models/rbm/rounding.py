"""When chains run on weights rounded to 16 bits. `kernels/fixed` has the chains themselves."""

from rbmkit.backends._kernels import Direction, FixedModel, Kernels
from rbmkit.backends.chains import column_records
from rbmkit.backends.protocols import ChainRun
from rbmkit.units import Layer

# Rounding the weights costs about as much as a float32 sweep spends on transposing them. A single
# sweep thus stays exact, which lets its caller weigh the result by float32 free energies.
MIN_STEPS = 2
# In training the hidden means use the rounded weights too, and this many chains repay one sweep.
MIN_TRAINING_CHAINS = 32
# Fixed point saves on summing weights and on drawing groups, and small models do little of either.
# A model's size counts its weights, and this many more for each unit in a softmax group.
MIN_SIZE = 2**13
GROUP_UNIT_SIZE = 256
# A run that needs log weights also pays for an importance step at each end. These are the lower
# bounds on its steps, on the model's size, and on their product.
MIN_WEIGHED_STEPS = 4
MIN_WEIGHED_SIZE = 2**14
MIN_WEIGHED_WORK = 2**20
# Training takes any scale that fits. All else needs this one, and at most this variance from
# rounding in an energy, since annealing's weights inherit it.
MIN_SCALE = 128
MAX_ENERGY_VARIANCE = 0.5


def is_accurate(scale: float, visible: Layer, hidden: Layer) -> bool:
    """With half of the units on, rounding gives an energy the variance weights / (48 · scale²)."""
    n_weights = len(visible.sizes) * hidden.n_units
    return scale >= MIN_SCALE and n_weights / (48 * scale**2) <= MAX_ENERGY_VARIANCE


def model_size(visible: Layer, hidden: Layer) -> int:
    n_grouped = 0 if visible.is_binary else int(visible.units_of("categorical").sum())
    return visible.n_units * hidden.n_units + GROUP_UNIT_SIZE * n_grouped


def pays_to_round(run: ChainRun, size: int) -> bool:
    """Outside training the number of chains plays no part, so that none depends on the others."""
    # Parallel tempering weighs its chains every sweep or two, each at a β of its own.
    if run.to_hidden or (run.betas is not None and run.betas.ndim > 1):
        return False
    if run.betas is None or not run.weighs:
        has_many_chains = run.approximate and len(run.start) >= MIN_TRAINING_CHAINS
        return (run.n_steps >= MIN_STEPS or has_many_chains) and size >= MIN_SIZE
    is_long = run.n_steps >= MIN_WEIGHED_STEPS and run.n_steps * size >= MIN_WEIGHED_WORK
    return is_long and size >= MIN_WEIGHED_SIZE


def fixed_model(
    kernels: Kernels, up: Direction, visible: Layer, hidden: Layer
) -> FixedModel | None:
    """Storage for the rounded weights, or None if the layers have types that need float32."""
    if not hidden.is_binary:
        return None
    if visible.is_binary:
        return FixedModel(kernels, up, None)
    groups = visible.columns_of("categorical")
    if not (groups | visible.columns_of("bernoulli")).all():
        return None
    return FixedModel(kernels, up, column_records(visible)[groups])
