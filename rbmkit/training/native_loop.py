"""Hands many updates at once to the kernels, for SML and CD on discrete, complete rows.

The result is that of the loop in Python, which serves all other cases.
"""

import numpy as np

from rbmkit.backends.native import NativeModel
from rbmkit.backends.protocols import ContrastiveRun
from rbmkit.core.bits import Rows, are_packed
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats, Indices
from rbmkit.objectives.cd import ContrastiveDivergence
from rbmkit.objectives.sml import StochasticMaximumLikelihood
from rbmkit.training.config import TrainConfig
from rbmkit.training.state import TrainState


def applies(state: TrainState, config: TrainConfig, rows: Rows) -> bool:
    model, objective = state.model, state.objective
    is_sml = isinstance(objective, StochasticMaximumLikelihood) and not objective.has_missing
    if not (is_sml or isinstance(objective, ContrastiveDivergence)):
        return False
    if config.optimizer == "natural" or config.l1 or state.wake:
        return False
    n_rows = config.batch_size + max(config.batch_size, config.n_chains)
    is_native = isinstance(model, NativeModel) and model.can_train(n_rows, objective.n_steps)
    return is_native and are_packed(rows) and not config.is_smooth


def make_updates(
    state: TrainState,
    config: TrainConfig,
    rows: Rows,
    edges: Indices,
    base_rates: Floats,
    fractions_done: Floats,
    key: Key,
) -> None:
    """Make and count one update for each batch ``rows[edges[k] : edges[k + 1]]``."""
    assert isinstance(state.model, NativeModel)
    run = ContrastiveRun(
        rows=rows,
        edges=edges.astype(np.uintp),
        fractions_done=fractions_done,
        is_streaming=config.streaming,
        batch_size=config.batch_size,
        base_rates=base_rates,
        n_steps=state.objective.n_steps,
        chains=state.objective_state,
        key=key,
        n_updates=state.n_updates,
        optimizer=state.optimizer,
        optimizer_state=state.optimizer_state,
    )
    try:
        state.model.train(run)
    finally:
        # The model is kept after Ctrl-C, and its chains and its count must go with its weights.
        state.objective_state, state.n_updates = run.chains, run.n_updates
