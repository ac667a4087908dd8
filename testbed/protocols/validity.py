"""Why real data cannot show which of two models is better. Each cause is a clause, and then its cure."""

from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.special import ndtr, ndtri

from testbed.core.arrays import Array
from testbed.data.cells import CellValues, Listed
from testbed.data.checks import CLEARLY, Check, count_check
from testbed.data.observed import click_matrix, item_clicks
from testbed.estimators.propensities import Auto, Truth, leading_directions
from testbed.protocols.assumptions import Obstacle
from testbed.protocols.causes import cause
from testbed.protocols.dataset import Dataset, load
from testbed.protocols.options import Data
from testbed.protocols.propensity_checks import Fit

GUESSED_THETA = (
    "the scores rest on a guess at exposure, and so measure how far a model makes the same guess. Log the "
    "propensities, or give a `test` file of randomly exposed items."
)
NOT_RANDOM = (
    "the test's rows do not look randomly exposed. The scores measure how well a model reorders the items that a "
    "policy or the users chose, which favours models that are like them. Give a `test` file that is random or, if this "
    "one is, say so with `candidates: test`."
)
OWN_SLATES = (
    "the scores measure how well a model reorders the policy's slates, which favours models that are like the policy. "
    "Give a few percent of requests a random slate, mark those as `columns.random`, and remove `candidates`."
)
TOO_SMALL = (
    "the logged propensities are too small: weighted by them, the rows stand for more pairs than there are. If each is "
    "the chance of an item in one slot, set `propensity_of: slot`. If it is that of one request, name the requests as "
    "`columns.request`. To do without them, set `columns.propensity: none`."
)
DO_NOT_FIT = (
    "the logged propensities do not fit the random rows. Correct them, or set `columns.propensity: none` to have them "
    "estimated from the rows."
)
# With this many rows an item, the items that the test lacks were not among its candidates.
ROWS_TO_LIST_ALL = 5
# Two rows may share an item this much more often than by chance, as when items' chances differ by a third.
MOST_COLLISIONS = 1.1
# In standard deviations of a user's scores.
MOST_AFFINITY = 0.05
MOST_REPEATS = 1.25
RANK = 8
SAMPLE_USERS = 20_000
# Estimated propensities are a little off for single items.
MOST_RELEVANCE = 1.2


@lru_cache(maxsize=1)
def fault_of_propensities(data: Data) -> str:
    """Say how the training file's propensities fail their check, if they do."""
    dataset = load(data)
    if dataset.log and (fit := dataset.assumptions.propensity_fit):
        if dataset.assumptions.trusts_propensities:
            return ""
        return TOO_SMALL if fit == Fit.TOO_SMALL else DO_NOT_FIT
    is_logged = dataset.propensities == "logged"
    return TOO_SMALL if is_logged and _are_too_small(dataset.observed.clicks, dataset.observed.theta) else ""


def weights_are_logged(dataset: Dataset) -> bool:
    """Whether the θ that weights held-out clicks comes from the data, and is no guess."""
    return isinstance(dataset.options.propensity, Auto | Truth) and bool(dataset.test_theta or dataset.observed.theta)


def why_no_weights(dataset: Dataset) -> str:
    """Say why θ cannot weight the held-out clicks, if it cannot."""
    if not weights_are_logged(dataset):
        return GUESSED_THETA
    if dataset.test_theta:
        return TOO_SMALL if _are_too_small(dataset.relevant, dataset.test_theta) else ""
    return fault_of_propensities(dataset.options) or _against_weighting(dataset)


def is_random_test(dataset: Dataset) -> bool:
    if dataset.options.candidates == "test" or dataset.test_is_marked_random:
        return True
    return not dataset.test_has_slates and looks_random(dataset.tested, dataset.observed.clicks)


def _against_weighting(dataset: Dataset) -> str:
    """IPS on a log of impressions rests on all that the value of a ranker does, and on support for every item."""
    if not (log := dataset.log) or (log.lists_pairs_once and log.clicks.all()):
        return ""
    if dataset.assumptions.propensity_fit == Fit.TOO_LARGE_OR_UNSUPPORTED:
        return cause(Obstacle.PARTLY_COVERED)
    return cause(obstacle) if (obstacle := dataset.assumptions.against_valuing()) else ""


def _are_too_small(clicks: sparse.csr_array, theta: CellValues | None) -> bool:
    """A column of propensities may list rows without a click too, which makes the check much sharper."""
    assert theta
    if not isinstance(theta, Listed):
        return imply_too_much(clicks, theta)
    users, items = divmod(theta.keys, clicks.shape[1])
    return imply_too_much(click_matrix(users, items, clicks.shape), theta)


def looks_random(tested: sparse.csr_array, clicks: sparse.csr_array) -> bool:
    """Random exposure gives each item about as many rows, and the training `clicks` cannot predict its pairs."""
    counts = item_clicks(tested)
    items = tested_items(counts)
    users = np.flatnonzero(np.diff(tested.indptr))
    users = users[:: 1 + len(users) // SAMPLE_USERS]
    pairs, liked = tested[users][:, items], clicks[users][:, items]
    return not any(
        check.fails for check in (_collisions(counts[items]), _affinity(pairs, liked), _repeats(pairs, liked))
    )


def tested_items(counts: Array) -> Array:
    """From each item's rows in a random test, the items that it could have drawn."""
    is_listed = counts > 0
    return np.flatnonzero(is_listed | (counts.sum() < ROWS_TO_LIST_ALL * is_listed.sum()))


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
