"""The rules behind "auto"."""

from dataclasses import dataclass

from scipy.special import entr

from rbmkit.blocks import Blocks
from rbmkit.data import Counts


@dataclass(frozen=True)
class Problem:
    method: str
    optimizer: str
    n_hidden: int
    seen: Counts
    blocks: Blocks | None
    max_time: float | None

    def batch_size(self) -> int:
        return 100

    def learning_rate(self) -> float:
        return 0.01 if self.optimizer == "adam" else 0.05

    def weight_decay(self) -> float:
        rates = self.seen.base_rates
        return float((entr(rates) + entr(1 - rates)).sum()) / (15 * self.seen.n_rows)

    def gibbs_steps(self, n_temperatures: int) -> int:
        return {"sml": 3, "nce": 3, "cd": 10}.get(self.method, 0) if n_temperatures == 1 else 1

    def n_epochs(self, n_rows: int, batch_size: int) -> int | None:
        return None if self.max_time else min(-(-5000 // -(-n_rows // batch_size)), 500)
