"""Maximum pseudolikelihood, of single columns or of blocks of units."""

from dataclasses import dataclass

from rbmkit.backends.protocols import Gradient, Model
from rbmkit.core.bits import Rows
from rbmkit.core.blocks import Blocks
from rbmkit.core.keys import Key
from rbmkit.data.batches import Batches


@dataclass(frozen=True)
class Pseudolikelihood:
    """Maximise Σ log p(v_S | the other units) exactly, for blocks S or single units (Besag, 1975).

    The objective ignores states far from the data: without weight decay, the model is free to put
    nearly all its mass there. `pseudolikelihood.h` and `blocks.h` in `backends/kernels/models`
    derive the gradients.
    """

    blocks: Blocks | None = None

    # The kernels multiply the factors 1 + exp(x) of the hidden units, which only bits have.
    @property
    def needs_binary_visible(self) -> bool:
        return self.blocks is not None

    def init(self, model: Model, data: Batches, key: Key) -> None:
        return None

    def step(self, model: Model, batch: Rows, state: None, key: Key) -> tuple[Gradient, None]:
        if self.blocks:
            return model.block_pseudolikelihood(batch, self.blocks)[1], state
        return model.pseudolikelihood_gradient(batch), state
