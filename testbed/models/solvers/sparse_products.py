"""Products of factors with values that sit on the clicks."""

from copy import copy
from functools import cached_property

import numpy as np
from scipy import sparse

from testbed.core.arrays import Array, row_blocks
from testbed.core.compiling import compiled
from testbed.core.parallel import for_each
from testbed.data.cells import Factored


class Pattern:
    """Where the clicks are. Values come separately, in the clicks' row order."""

    def __init__(self, clicks: sparse.csr_array) -> None:
        self.clicks = clicks

    @cached_property
    def _by_column(self) -> sparse.csr_array:
        places = np.arange(self.clicks.nnz, dtype=self.clicks.indptr.dtype)
        return sparse.csr_array((places, self.clicks.indices, self.clicks.indptr), self.clicks.shape).T.tocsr()

    def by_user(self, values: Array) -> sparse.csr_array:
        return _with_values(self.clicks, values)

    def by_item(self, values: Array) -> sparse.csr_array:
        return _with_values(self._by_column, values[self._by_column.data])

    def gradients(self, slopes: Array, model: Factored) -> tuple[Array, Array]:
        """Return the gradients for the user and item factors of a loss with these slopes, one per click."""
        return times(self.by_user(slopes), model.item_factors), times(self.by_item(slopes), model.user_factors)


def _with_values(layout: sparse.csr_array, values: Array) -> sparse.csr_array:
    """SciPy's constructor would check the layout again, which takes longer than a small product."""
    matrix = copy(layout)
    matrix.data = values
    return matrix


def times(matrix: sparse.csr_array, factors: Array) -> Array:
    """`matrix @ factors`, over several threads."""
    result = np.zeros((matrix.shape[0], factors.shape[1]), factors.dtype)

    def fill(rows: slice) -> None:
        _multiply(matrix.indptr[rows.start : rows.stop + 1], matrix.indices, matrix.data, factors, result[rows])

    for_each(fill, row_blocks(len(result), matrix.nnz // len(result), 2**15))
    return result


@compiled()
def add_rows(table: Array, rows: Array, values: Array) -> None:
    """`table[rows] += values`, without NumPy's gather and scatter."""
    for place in range(len(rows)):
        target, source = table[rows[place]], values[place]
        for column in range(len(source)):
            target[column] += source[column]


@compiled(fastmath={"contract"})
def _multiply(indptr: Array, indices: Array, values: Array, factors: Array, result: Array) -> None:
    for row in range(len(result)):
        total = result[row]
        for entry in range(indptr[row], indptr[row + 1]):
            value = values[entry]
            other = factors[indices[entry]]
            for factor in range(len(total)):
                total[factor] += value * other[factor]
