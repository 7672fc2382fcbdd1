"""Between packed bits and states. A program takes one word of each of its rows."""

import triton
import triton.language as tl

from rbmkit.backends.gpu.kernels.products import tile_indices

WORD_BITS = tl.constexpr(64)


@triton.jit(do_not_specialize=["n_rows", "n_words"])
def unpack(
    packed: tl.tensor,
    n_rows: tl.tensor,
    n_words: tl.tensor,
    order: tl.tensor,
    states: tl.tensor,
    stride: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """Rows of ``states`` that ``packed`` has none for become zero."""
    rows = tile_indices(0, ROWS)
    sources = rows if order is None else tl.load(order + rows)
    words = tl.load(packed + sources * n_words + tl.program_id(1), sources < n_rows, other=0)
    is_on = (words[:, None] >> tl.arange(0, WORD_BITS)[None, :].to(tl.int64)) & 1
    units = tile_indices(1, WORD_BITS)
    tl.store(states + rows[:, None] * stride + units[None, :], (is_on != 0).to(tl.float16))


@triton.jit(do_not_specialize=["n_words"])
def pack(
    states: tl.tensor, stride: tl.tensor, packed: tl.tensor, n_words: tl.tensor, ROWS: tl.constexpr
) -> None:
    rows = tile_indices(0, ROWS)
    units = tile_indices(1, WORD_BITS)
    is_on = tl.load(states + rows[:, None] * stride + units[None, :]) != 0
    words = tl.sum(is_on.to(tl.int64) << tl.arange(0, WORD_BITS)[None, :].to(tl.int64), axis=1)
    tl.store(packed + rows * n_words + tl.program_id(1), words)
