"""Value rankers on one log: choose the rows and the users that can judge, estimate, and withhold what is unfounded."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from testbed.core.arrays import Array
from testbed.data.checks import CLEARLY
from testbed.data.impression_log import ImpressionLog
from testbed.protocols.assumptions import FEWEST_USERS, Assumption, Assumptions, Obstacle
from testbed.protocols.ranker_value import NO_ITEM, UNLOGGED, Jackknife, Value, tally, value_of
from testbed.protocols.weighted_rows import WeightedRows

# Of the log's requests, the least that the compared rankers must all have scores for.
LEAST_SCORED = 0.5
FEWEST_MATCHES = 5
SUPPORT_TOLERANCE = 0.02
LEAST_SUPPORT = 0.5
# In looks: how strongly an item's imputed relevance is drawn towards the mean.
PRIOR_LOOKS = 50


class Scope(StrEnum):
    ALL = "all requests"
    EXPLORED_USERS = "users who get random rows"
    EXPLORED_REQUESTS = "requests like those with random rows"


@dataclass(frozen=True)
class Valuation:
    """`values` has every estimate that could be worked out, and `withheld` the cause if it must not be given.

    `requests` has, for each user, how many requests the values speak for. `policy` is None if the logging policy
    served no such requests, or has no click in them.
    """

    values: dict[str, Value]
    withheld: dict[str, Assumption | Obstacle]
    scored: dict[str, float]
    short_lists: dict[str, float]
    unlogged: dict[str, float]
    scope: Scope
    requests: Array
    is_scored: Array
    policy: Jackknife | None
    by_propensities: bool

    @property
    def given(self) -> dict[str, Value]:
        return {label: value for label, value in self.values.items() if label not in self.withheld}


def value_rankers(assumptions: Assumptions, lists: dict[str, Array]) -> Valuation:
    """`lists` has each ranker's items in order, as users × slots."""
    log = assumptions.log
    scored = {label: float(np.average(each[:, 0] != NO_ITEM, weights=log.requests)) for label, each in lists.items()}
    is_scored, compared = _shared_users(lists, scored, log.requests)
    withheld: dict[str, Assumption | Obstacle] = {
        each: Obstacle.FEW_SCORED_USERS for each in lists if each not in compared
    }
    weighted, scope = _judging_rows(assumptions)
    weighted = weighted.of_users(is_scored)
    obstacle = assumptions.against_valuing()
    if not obstacle and np.count_nonzero(weighted.rows.requests) < FEWEST_USERS:
        obstacle = Obstacle.FEW_USERS
    values = {}
    short_lists = {}
    unlogged = {}
    if len(weighted.chances) and not log.clicks.all():
        filled = _requests_by_slot(weighted.rows)
        guesses = _item_relevance(weighted)
        for label in compared:
            counted = tally(weighted, np.arange(len(weighted.chances), dtype=np.int32), lists[label], filled, guesses)
            values[label] = value_of(counted, weighted, weighted.slot_looks)
            short_lists[label] = float(filled[lists[label] == NO_ITEM].sum() / filled.sum())
            unlogged[label] = float(filled[lists[label] == UNLOGGED].sum() / filled.sum())
    for label in compared:
        if cause := obstacle or _against(values[label], weighted, unlogged[label]):
            withheld[label] = cause
    requests = log.requests * is_scored if scope == Scope.ALL else weighted.rows.requests
    # The policy's clicks are known only in the requests that chance left to it.
    policy = None if assumptions.failed(Assumption.LIKE_REQUESTS) else _policy_clicks(weighted, requests, scope)
    by_propensities = assumptions.trusts_propensities
    return Valuation(
        values, withheld, scored, short_lists, unlogged, scope, requests, is_scored, policy, by_propensities
    )


def _shared_users(lists: dict[str, Array], scored: dict[str, float], requests: Array) -> tuple[Array, list[str]]:
    """Rankers are compared on the same users. Take them in order of coverage, while enough users are left."""
    is_scored = np.ones(len(requests), bool)
    compared = set()
    for label in sorted(lists, key=lambda label: -scored[label]):
        narrower = is_scored & (lists[label][:, 0] != NO_ITEM)
        if np.average(narrower, weights=requests) >= LEAST_SCORED:
            is_scored = narrower
            compared.add(label)
    return is_scored, [label for label in lists if label in compared]


def _judging_rows(assumptions: Assumptions) -> tuple[WeightedRows, Scope]:
    log = assumptions.log
    scope = Scope.EXPLORED_USERS if assumptions.failed(Assumption.EVERY_USER) else Scope.ALL
    if assumptions.trusts_propensities:
        return WeightedRows.by_propensities(log, assumptions.open_to_chance), scope
    if assumptions.failed(Assumption.LIKE_REQUESTS):
        scope = Scope.EXPLORED_REQUESTS
    return WeightedRows.by_random_rows(log, log.is_explored), scope


def _requests_by_slot(rows: ImpressionLog) -> Array:
    """Count the requests that have each slot, as users × slots."""
    shapes = rows.request_shapes
    size = len(rows.requests), len(shapes.slots)
    keys = rows.users.astype(np.int64) * size[1] + (rows.lengths - 1)
    ending = np.bincount(keys, rows.counts / shapes.rows[rows.shapes], size[0] * size[1]).reshape(size)
    return ending[:, ::-1].cumsum(axis=1)[:, ::-1]


def _item_relevance(weighted: WeightedRows) -> Array:
    """Impute relevance by each item's click rate, for each half of the users from the other half, as 2 × items."""
    log = weighted.log
    rows = np.flatnonzero(log.is_random | (not log.has_random_rows))
    items = len(log.item_ids)
    keys = (1 - weighted.groups[log.users[rows]] % 2).astype(np.int64) * items + log.items[rows]
    clicks, looks = (
        np.bincount(keys, log.counts[rows] * amounts, 2 * items).reshape(2, items)
        for amounts in (log.clicks[rows], log.looks[log.positions[rows]])
    )
    mean = clicks.sum(axis=1, keepdims=True) / np.maximum(looks.sum(axis=1, keepdims=True), 1)
    return (clicks + PRIOR_LOOKS * mean) / (looks + PRIOR_LOOKS)


def _against(value: Value, weighted: WeightedRows, unlogged: float) -> Obstacle | None:
    """Say why this ranker's own rows give no figure. `unlogged` is the share of its items that the log never shows.

    Support that seems to be missing may be rare rows that were not drawn. Their variance is not in the sample's.
    """
    if unlogged > (SUPPORT_TOLERANCE if weighted.log.lists_all_items else 1 - LEAST_SUPPORT):
        return Obstacle.UNLOGGED_ITEMS
    support = value.support.estimate
    looks = weighted.slot_looks[0]
    one_row = weighted.heavy_weight * (looks @ looks) / looks.sum() ** 2 / weighted.rows.requests.sum()
    error = np.sqrt(np.nan_to_num(value.support.error) ** 2 + max(1 - support, 0) * one_row)
    if support + CLEARLY * error < 1 - SUPPORT_TOLERANCE:
        return Obstacle.NO_SUPPORT
    if support - CLEARLY * error > 1 + SUPPORT_TOLERANCE:
        return Obstacle.EXCESS_SUPPORT
    is_finite = np.isfinite(value.snips.values).all()
    if support < LEAST_SUPPORT or value.matches < FEWEST_MATCHES or not (value.has_clicks and is_finite):
        return Obstacle.FEW_MATCHES
    return None


def _policy_clicks(weighted: WeightedRows, requests: Array, scope: Scope) -> Jackknife | None:
    """Give the clicks of a request without random rows, or of any if there is none such, for the users in scope."""
    log = weighted.log
    is_own = ~log.is_explored
    if not is_own.any():
        is_own = ~is_own
    served = log.requests_among(is_own)
    clicks = np.bincount(log.users, log.counts * (log.clicks & is_own), len(served))
    weights = 1.0 * (requests > 0)
    if scope != Scope.ALL:
        if requests @ (served > 0) < 0.8 * requests.sum():
            return None
        weights = requests / np.maximum(served, 1e-9) * (served > 0)
    users = np.arange(len(served))
    totals = weighted.replicated(users, weights * served)
    earned = weighted.replicated(users, weights * clicks)
    return Jackknife(earned / totals) if totals.min() > 1e-9 and earned[0] > 0 else None
