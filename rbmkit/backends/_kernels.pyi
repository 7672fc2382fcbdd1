from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.backends.protocols import AdamStep, ChainRun, Moments
from rbmkit.backends.training import ContrastiveRun, TrainingPlan
from rbmkit.core.bits import Bits, Rows
from rbmkit.core.blocks import Blocks
from rbmkit.core.keys import Key, Keys
from rbmkit.core.params import Floats

ROW_PADDING: int
MAX_EXCLUSIVE_BITS: int
PADDING_BIAS: float
TABULATED_INPUTS: int
CHUNK_TOKENS: int
NOISE_GROUP: int
NORMALIZER_ROWS: int
END_OF_SENTENCE: int

# An array that a kernel fills in, or None if that result is not wanted.
_Out = NDArray[Any] | None

def instruction_sets() -> list[str]: ...
def count_noise_groups(n_tokens: int, batch_size: int) -> int: ...

class Direction:
    arrays: tuple[Floats, Floats, Floats]
    def __init__(self, weights: Floats, bias: Floats, input_bias: Floats, n_units: int) -> None: ...
    def is_within(self, limit: float) -> bool: ...

class FixedModel:
    scale: float
    def __init__(self, kernels: Kernels, up: Direction, groups: NDArray[Any] | None) -> None: ...
    def infer(self, rows: Rows, means: Floats, draws: Bits, key: int, n_threads: int) -> None: ...
    def round(self, n_threads: int) -> None: ...

class Kernels:
    instruction_set: str
    n_threads: int
    def __init__(self, instruction_set: str, n_threads: int) -> None: ...
    def infer(
        self, units: Direction, rows: Rows, means: _Out, free_energy: _Out, draws: _Out, key: Key
    ) -> None: ...
    def run_chains(
        self,
        up: Direction,
        down: Direction | None,
        fixed: FixedModel | None,
        run: ChainRun,
        visible: tuple[Any, ...],
        hidden: tuple[Any, ...],
        log_weights: Floats,
        first_chain: int,
        slice_chains: int,
    ) -> None: ...
    def infer_drelu(
        self,
        fields: Floats,
        shapes: Floats,
        n_units: int,
        cumulants: _Out,
        statistics: _Out,
        draws: _Out,
        keys: Keys | None,
    ) -> None: ...
    def run_pairwise_chains(
        self,
        units: Direction,
        up: Direction | None,
        down: Direction | None,
        columns: NDArray[Any],
        bernoulli: Bits,
        run: ChainRun,
        states: Bits,
        first_step: int,
        n_steps: int,
        bases: tuple[Floats, Floats] | None,
        gaps: _Out,
        log_weights: Floats,
    ) -> None: ...
    def run_sparse_chains(
        self,
        starts: NDArray[np.int32],
        neighbours: NDArray[np.int32],
        couplings: Floats,
        bias: Floats,
        run: ChainRun,
        states: Bits,
        first_step: int,
        n_steps: int,
        base: _Out,
        gaps: _Out,
        log_weights: Floats,
    ) -> None: ...
    def condition_pairwise(
        self,
        fields: Floats,
        n_units: int,
        groups: NDArray[Any],
        bernoulli: Bits,
        rows: Bits | None,
        values: _Out,
    ) -> None: ...
    def count_neighbours(
        self,
        codes: NDArray[np.uint16],
        own: NDArray[np.uint16],
        min_matches: int,
        counts: NDArray[np.uint32],
    ) -> None: ...
    def add_product(self, sums: Floats, left: Rows, right: Floats, n_cols: int) -> None: ...
    def condition_columns(
        self,
        up: Direction,
        rows: Floats,
        fields: Floats,
        columns: NDArray[Any],
        values: Floats,
        log_probabilities: Floats,
        gradient: Direction | None,
        shifts: Floats | None,
        gradient_scale: float,
    ) -> None: ...
    def run_mean_field(
        self,
        up: Direction,
        columns: NDArray[Any],
        steps: Any,
        rows: Floats,
        weights: Floats | None,
        means: Floats | None,
        hidden_means: Floats | None,
        gradient: Direction | None,
    ) -> None: ...
    def add_outer_sum(
        self,
        target: Direction,
        rows: Bits,
        means: Floats,
        weights: Floats,
        keep: float,
        scale: float,
    ) -> None: ...
    def adam_step(
        self,
        params: Direction,
        gradient: Direction,
        moments: Moments,
        mu: Floats,
        lam: Floats,
        step: AdamStep,
        connections: Bits | None,
    ) -> None: ...
    def pseudolikelihood(
        self,
        up: Direction,
        down: Direction,
        rows: Bits,
        values: Floats,
        gradient: Direction | None,
        scale: float,
    ) -> None: ...
    def block_pseudolikelihood(
        self,
        up: Direction,
        rows: Bits,
        blocks: Blocks,
        values: Floats,
        gradient: Direction,
        scale: float,
    ) -> None: ...
    def enumerate(
        self, units: Direction, first: int, block_size: int, log_sums: Floats
    ) -> None: ...
    def transpose(self, source: Direction, target: Direction) -> None: ...
    def draw_bits(self, probabilities: Floats, row_keys: Keys, bits: Bits) -> None: ...
    def pack_bits(self, cells: NDArray[np.uint8], n_cols: int, one: int, bits: Bits) -> bool: ...
    def find_extent(self, values: Floats) -> tuple[float, float, bool]: ...
    def count_bits(self, rows: Bits, weights: Floats | None, counts: Floats) -> None: ...
    def train_words(
        self,
        table: Floats,
        n_cols: int,
        squares: Floats,
        tokens: NDArray[np.int32],
        noise: NDArray[np.int32] | None,
        offsets: Floats,
        step: Any,
    ) -> None: ...
    def predict_words(
        self, contexts: Floats, outputs: Floats, n_cols: int, probabilities: Floats, log_z: Floats
    ) -> None: ...

class Trainer:
    def __init__(
        self,
        kernels: Kernels,
        params: Direction,
        plan: TrainingPlan,
        groups: NDArray[Any],
        sweep: NDArray[Any] | None = None,
        bernoulli: Bits | None = None,
        connections: Bits | None = None,
    ) -> None: ...
    def train(self, run: ContrastiveRun) -> None: ...
