"""An estimator's answers for each row of an array that comes in chunks."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.data import chunks

Answer = Callable[[NDArray[Any]], NDArray[Any]]


def applies(X: Any) -> bool:
    return type(X) is not np.ndarray and (chunks.is_dask(X) or chunks.is_outsized(X))


def _on_block(
    block: NDArray[Any], answer: Answer, blank: NDArray[Any], block_info: Any = None
) -> NDArray[Any]:
    chunks.check_finite(block, block_info[0]["array-location"][0][0])
    return answer(block) if len(block) else blank


def map_rows(answer: Answer, X: Any, blank: NDArray[Any]) -> Any:
    """``blank`` is the answer for no rows. A Dask array, of whole rows, gives a lazy one."""
    if not chunks.is_dask(X):
        result, start = np.empty((X.shape[0], *blank.shape[1:]), blank.dtype), 0
        for piece in chunks.pieces(X):
            chunks.check_finite(piece, start)
            result[start : start + len(piece)], start = answer(piece), start + len(piece)
        return result
    return X.map_blocks(
        _on_block,
        import_module("dask").delayed(answer, traverse=False),
        blank=blank,
        meta=blank,
        chunks=(X.chunks[0], *((n,) for n in blank.shape[1:])),
        drop_axis=[] if blank.ndim == 2 else [1],
    )
