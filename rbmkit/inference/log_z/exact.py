"""Exact log Z, by a sum over states."""

from math import inf, log10

from rbmkit.backends.protocols import Density
from rbmkit.inference.log_z.estimate import LogZ

# Work is counted in softplus terms.
TERMS_PER_CORE_SECOND = 2e9
# A sum is cheap up to about the cost of AIS, and is refused beyond twenty minutes of one core.
CHEAP_TERMS = 2**31
MAX_TERMS = 2**41


def is_cheap(model: Density) -> bool:
    return model.count_exact_terms() <= CHEAP_TERMS


def exact_log_z(model: Density) -> LogZ:
    if model.count_exact_terms() > MAX_TERMS:
        log_hours = log10(model.count_exact_terms()) - log10(3600 * TERMS_PER_CORE_SECOND)
        hours = f"{10**log_hours:.1f}" if log_hours < 4 else f"1e{log_hours:.0f}"
        raise ValueError(f"An exact log Z would take about {hours} core-hours. Use method='ais'.")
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
