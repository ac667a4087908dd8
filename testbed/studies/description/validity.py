"""Why real data cannot show which of two models is better. Each cause is a clause, and then its cure."""

from functools import lru_cache

from scipy import sparse

from testbed.data.cells import CellValues, Listed
from testbed.data.observed import click_matrix
from testbed.estimators.propensities import Auto, Truth
from testbed.protocols.assumptions import OF_CLICKS, Obstacle
from testbed.protocols.click_weights import imply_too_much
from testbed.protocols.collection import JudgedOn
from testbed.protocols.dataset import Dataset, load
from testbed.protocols.options import Data
from testbed.protocols.propensity_checks import Fit
from testbed.protocols.randomness import looks_random
from testbed.studies.impressions.wording import cause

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


@lru_cache(maxsize=1)
def fault_of_propensities(data: Data) -> str:
    """Say how the training file's propensities fail their check, if they do."""
    dataset = load(data)
    if dataset.log and (fit := dataset.assumptions.propensity_fit):
        return {Fit.TOO_SMALL: TOO_SMALL, Fit.TOO_LARGE: DO_NOT_FIT, Fit.MISPLACED: DO_NOT_FIT}.get(fit, "")
    is_logged = dataset.collection.logs_propensities
    return TOO_SMALL if is_logged and _are_too_small(dataset.observed.clicks, dataset.observed.theta) else ""


def weights_are_logged(dataset: Dataset) -> bool:
    """Whether the θ that weights held-out clicks comes from the data, and is no guess."""
    return isinstance(dataset.options.propensity, Auto | Truth) and bool(dataset.test_theta or dataset.observed.theta)


def why_no_verdict(dataset: Dataset) -> str:
    judged_on = dataset.collection.judged_on
    if judged_on == JudgedOn.COMPLETE_TEST:
        return ""
    if judged_on == JudgedOn.TESTED_ITEMS:
        return "" if _test_is_random(dataset) else NOT_RANDOM
    if judged_on == JudgedOn.LAST_REQUESTS:
        return "" if dataset.log and dataset.log.is_random.all() else OWN_SLATES
    if judged_on == JudgedOn.RANDOM_ROWS:
        return next(map(cause, dataset.assumptions.failed(*OF_CLICKS)), "")
    if not weights_are_logged(dataset):
        return GUESSED_THETA
    if dataset.test_theta:
        return TOO_SMALL if _are_too_small(dataset.relevant, dataset.test_theta) else ""
    return fault_of_propensities(dataset.options) or _against_weighting(dataset)


def _test_is_random(dataset: Dataset) -> bool:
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
