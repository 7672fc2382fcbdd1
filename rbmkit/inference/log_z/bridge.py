"""Bridge sampling with the optimal bridge (Meng & Wong, 1996), between two sets of draws."""

from rbmkit.inference.log_z.bennett import join
from rbmkit.inference.log_z.estimate import LogZ
from rbmkit.inference.samples import Weights

# Draws from each side that must lie where the two distributions meet.
LEAST_SHARED_DRAWS = 20


def bridge_sampling(forward: Weights, reverse: Weights) -> LogZ:
    joined = join(forward.values[None], reverse.values[None])
    shared = min(joined.overlap * len(forward.values), joined.ess)
    doubt = forward.warning or reverse.warning
    if shared < LEAST_SHARED_DRAWS:
        doubt = f"the two sets of {len(forward.values):,} draws have about {shared:.0f} in common"
    # Draws that stem from fewer independent ones are worth no more than those.
    repeats = len(forward.values) / min(forward.n_independent, reverse.n_independent)
    return LogZ(
        value=joined.value,
        stderr=joined.stderr * repeats**0.5,
        forward=joined.forward,
        reverse=joined.reverse,
        ess=joined.ess / repeats,
        method="bridge",
        reliable=not doubt,
        message=doubt and f"Bridge sampling has failed: {doubt}. Use method='ais'.",
    )
