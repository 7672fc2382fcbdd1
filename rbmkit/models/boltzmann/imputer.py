"""The training of a machine that is only to fill in missing values.

That needs its conditionals alone, which contrastive divergence learns in a fraction of the time.
Its chains start from rows that the model itself has completed. So it is consistent where values
are missing at random, as a loss on cells that are masked completely at random is not.
"""

from dataclasses import replace

import numpy as np

from rbmkit.models.boltzmann import hidden
from rbmkit.models.boltzmann.optimizers import Couplings
from rbmkit.training.rules import Facts
from rbmkit.training.settings import Defaults, Length

METHOD = "cd"
N_SWEEPS = 1
# The couplings are dense, and would take too long to train among more units.
MAX_UNITS = 2500
# There are this many updates for the root of the rows, within these bounds.
UPDATES_PER_ROOT_ROW = 30
UPDATES = (500, 5000)
# Factors on the defaults of a fit for the likelihood. No chains lag behind the model here, so it
# can move faster. A penalty on the couplings would bias what is estimated from the filled table.
RATE_FACTOR = 2.0
DECAY_FACTOR = 1.7
COUPLING_FACTOR = 1.5
L1_FACTOR = 0.5


def imputer_tuning(facts: Facts, n_pairs: float) -> tuple[Defaults, Couplings]:
    usual, couplings = hidden.usual_tuning(facts, n_pairs)
    n_updates = float(np.clip(UPDATES_PER_ROOT_ROW * facts.n_rows**0.5, *UPDATES))
    is_smooth = bool(facts.batches.layer.ordinals.smooth)
    own = replace(
        usual,
        learning_rate=(RATE_FACTOR if is_smooth else 1) * usual.learning_rate,
        weight_decay=DECAY_FACTOR * usual.weight_decay,
        length=Length.of(n_updates),
        gibbs_steps=N_SWEEPS,
        watches_for_collapse=False,
    )
    return own, replace(
        couplings, gain=COUPLING_FACTOR * couplings.gain, l1=L1_FACTOR * couplings.l1
    )
