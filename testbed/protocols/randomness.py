"""Whether the pairs of a test file look as if they were exposed at random."""

import numpy as np
from scipy import sparse

from testbed.core.arrays import Array
from testbed.data.checks import Check, count_check
from testbed.data.observed import item_clicks
from testbed.estimators.propensities import leading_directions

# With this many rows an item, the items that the test lacks were not among its candidates.
ROWS_TO_LIST_ALL = 5
# Two rows may share an item this much more often than by chance, as when items' chances differ by a third.
MOST_COLLISIONS = 1.1
# In standard deviations of a user's scores.
MOST_AFFINITY = 0.05
MOST_REPEATS = 1.25
RANK = 8
SAMPLE_USERS = 20_000


def looks_random(tested: sparse.csr_array, clicks: sparse.csr_array) -> bool:
    """Random exposure gives each item about as many rows, and the training `clicks` cannot predict its pairs."""
    counts = item_clicks(tested)
    is_listed = counts > 0
    items = np.flatnonzero(is_listed | (counts.sum() < ROWS_TO_LIST_ALL * is_listed.sum()))
    users = np.flatnonzero(np.diff(tested.indptr))
    users = users[:: 1 + len(users) // SAMPLE_USERS]
    pairs, liked = tested[users][:, items], clicks[users][:, items]
    return not any(
        check.fails for check in (_collisions(counts[items]), _affinity(pairs, liked), _repeats(pairs, liked))
    )


def _collisions(counts: Array) -> Check:
    """How often two rows have the same item, against chance."""
    counts = counts.astype(float)
    expected = counts.sum() * (counts.sum() - 1) / 2 / len(counts)
    if not expected:
        return Check()
    return Check(counts @ (counts - 1) / 2 / expected, 1 / np.sqrt(expected), most=MOST_COLLISIONS)


def _affinity(pairs: sparse.csr_array, liked: sparse.csr_array) -> Check:
    """How far a low-rank fit to the clicks scores the tested items above their user's average, plus 1."""
    items = leading_directions(liked, RANK)
    users = liked @ items
    items = items - items.mean(axis=0)
    spreads = np.sqrt(np.maximum((users @ (items.T @ items / len(items)) * users).sum(axis=1), 0))
    varies = spreads > 1e-6
    if not (rows := np.diff(pairs.indptr)[varies].sum()):
        return Check()
    total = ((pairs @ items * users).sum(axis=1)[varies] / spreads[varies]).sum()
    return Check(1 + total / rows, 1 / np.sqrt(rows), most=1 + MOST_AFFINITY)


def _repeats(pairs: sparse.csr_array, liked: sparse.csr_array) -> Check:
    """How often a tested pair was clicked in training, against chance."""
    expected = np.diff(pairs.indptr) * (np.diff(liked.indptr) / pairs.shape[1])
    return count_check((pairs * liked).sum(axis=1), expected, most=MOST_REPEATS)
