"""Array types, and the fixed division of users into blocks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Values = Array | float

# Random streams and the order of sums follow the blocks, so changing this changes results.
BLOCK_CELLS = 2**17


def row_blocks(rows: int, columns: int, cells: int = BLOCK_CELLS) -> list[slice]:
    height = max(1, cells // max(1, columns))
    return [slice(start, min(start + height, rows)) for start in range(0, rows, height)]


def indices(rows: slice) -> Array:
    return np.arange(rows.start, rows.stop)


def sigmoid(logits: Array) -> Array:
    """This is several times faster than SciPy's expit, because NumPy's exp is vectorised."""
    with np.errstate(over="ignore"):
        result = np.exp(-logits)
    result += 1
    return np.reciprocal(result, out=result)


def softplus(logits: Array) -> Array:
    return np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
