"""Hand data to a plug-in so that nothing it does to them reaches anyone else."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from testbed.core.arrays import Array

MAX_COPIED_CELLS = 2**22


def lend(value: Any) -> Any:
    """A copy of every array in the value, or a read-only view of a large one.

    Sparse matrices are always copied: `setdiag` and the like replace their arrays, which no flag prevents.
    """
    if isinstance(value, np.ndarray):
        return value.copy() if value.size <= MAX_COPIED_CELLS else read_only(value)
    if sparse.issparse(value):
        return value.copy()
    if isinstance(value, pd.Index):
        return value.copy(deep=True)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{part.name: lend(getattr(value, part.name)) for part in fields(value) if part.init})
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(lend, value))
    return value


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
