"""Whether the propensities of a log without requests can be true."""

import numpy as np
from scipy import sparse
from scipy.special import ndtr, ndtri

from testbed.data.cells import CellValues
from testbed.data.checks import CLEARLY

# Estimated propensities are a little off for single items.
MOST_RELEVANCE = 1.2


def imply_too_much(rows: sparse.csr_array, theta: CellValues) -> bool:
    """A user's 1/θ for a logged pair averages at most 1 over the users, for each item and for all items together.

    A log lacks the users without a row. So for each item only those count who have a row of another item.
    """
    users, items = rows.nonzero()
    lengths = np.diff(rows.indptr)
    has_others = lengths[users] > 1
    width = rows.shape[1]
    counted = np.count_nonzero(lengths) - np.bincount(items[~has_others], minlength=width)
    weights = has_others / theta.pairs(users, items)
    totals, squares = (np.bincount(items, amounts, width) for amounts in (weights, weights**2))
    # Any of many items could pass the limit by chance.
    errors = -ndtri(ndtr(-CLEARLY) / width)
    of_some_item = (totals - errors * np.sqrt(squares) > MOST_RELEVANCE * counted).any()
    return bool(of_some_item or totals.sum() - CLEARLY * np.sqrt(squares.sum()) > MOST_RELEVANCE * counted.sum())
