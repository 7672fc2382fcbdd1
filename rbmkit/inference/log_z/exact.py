"""Exact log Z, by summing over every state of the smaller layer."""

from math import inf, log10

from rbmkit.backends import sums
from rbmkit.backends.protocols import EnergyModel
from rbmkit.inference.log_z.estimate import LogZ

# Work is counted in softplus terms. The log and exp of one state cost as much as this many.
STATE_OVERHEAD = 128
# A term costs this much more for units that are not Bernoulli, whose sums have no kernel.
TYPED_TERM_COST = 16
TERMS_PER_CORE_SECOND = 2e9
# A sum is cheap up to about the cost of AIS, and is refused beyond twenty minutes of one core.
CHEAP_TERMS = 2**31
MAX_TERMS = 2**41


def count_terms(model: EnergyModel) -> int:
    """The cost of the exact sum, in softplus terms."""
    if not (model.visible.is_binary and model.hidden.is_binary):
        return TYPED_TERM_COST * min(sums.count_terms(model))
    smaller, larger = sorted([model.params.n_visible, model.params.n_hidden])
    return (larger + STATE_OVERHEAD) << smaller


def is_cheap(model: EnergyModel) -> bool:
    return count_terms(model) <= CHEAP_TERMS


def exact_log_z(model: EnergyModel) -> LogZ:
    if count_terms(model) > MAX_TERMS:
        raise ValueError(_too_costly_message(model))
    value = model.exact_log_z()
    return LogZ(
        value=value,
        stderr=0.0,
        forward=value,
        reverse=value,
        ess=inf,
        method="exact",
        reliable=True,
    )


def _too_costly_message(model: EnergyModel) -> str:
    params = model.params
    smaller, larger = sorted([params.n_visible, params.n_hidden])
    log_hours = log10(count_terms(model)) - log10(3600 * TERMS_PER_CORE_SECOND)
    hours = f"{10**log_hours:.1f}" if log_hours < 4 else f"1e{log_hours:.0f}"
    if not (model.visible.is_binary and model.hidden.is_binary):
        return f"An exact log Z would take about {hours} core-hours. Use method='ais'."
    max_units = (MAX_TERMS // (larger + STATE_OVERHEAD)).bit_length() - 1
    return (
        f"An exact log Z of a {params.n_visible} × {params.n_hidden} model sums over 2^{smaller} "
        f"states, which would take about {hours} core-hours. Use method='ais', or a model with at "
        f"most {max_units} units in its smaller layer."
    )
