"""Value rankers on one log: choose the rows and the users that can judge, estimate, and withhold what is unfounded."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd

from testbed.core.arrays import Array
from testbed.data.cells import cell_keys
from testbed.data.checks import CLEARLY
from testbed.data.impression_log import ImpressionLog
from testbed.protocols.assumptions import FEWEST_USERS, Assumption, Assumptions, Obstacle
from testbed.protocols.ranker_value import UNLOGGED, Jackknife, Lists, Value, tally, value_of
from testbed.protocols.weighted_rows import WeightedRows

# Of the log's requests, the least that the compared rankers must all have scores for.
LEAST_SCORED = 0.5
FEWEST_MATCHES = 5
SUPPORT_TOLERANCE = 0.02
LEAST_SUPPORT = 0.5
# Of the slots, the most that short lists may leave empty. They are the last ones, so they hold less of the value.
MOST_EMPTY = 0.01
# In expected views: how strongly an item's imputed relevance is drawn towards the mean.
PRIOR_VIEWS = 50


class Scope(StrEnum):
    ALL = "all requests"
    EXPLORED_USERS = "users who get random rows"
    EXPLORED_REQUESTS = "requests like those with random rows"


@dataclass(frozen=True)
class Valuation:
    """`values` has every estimate that could be worked out, and `withheld` the cause if it must not be given.

    `requests` has, for each user, how many requests the values speak for. `policy` is None if the logging policy
    served no such requests, has no click in them, or may have served others that the log lacks.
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


def value_rankers(assumptions: Assumptions, lists: dict[str, Lists]) -> Valuation:
    log = assumptions.log
    has_list = {label: np.bincount(each.users, minlength=len(log.requests)) > 0 for label, each in lists.items()}
    scored = {label: float(np.average(each, weights=log.requests)) for label, each in has_list.items()}
    is_scored, compared = _shared_users(has_list, scored, log.requests)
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
    if len(weighted.propensities) and not log.clicks.all():
        slates = _requests_by_length(weighted.rows)
        slots = slates @ slates.index.get_level_values("length")
        guesses = _item_relevance(weighted)
        for label in compared:
            filled = _requests_with_slot(slates, lists[label])
            hits, ranks = lists[label].matches(weighted.rows)
            # A row is credited only at a rank that its own request has.
            fits = ranks < log.request_shapes.lengths[weighted.rows.shapes[hits]]
            counted = tally(weighted, hits[fits], ranks[fits], lists[label], filled, guesses)
            values[label] = value_of(counted, weighted, weighted.slot_examination)
            short_lists[label] = abs(round(1 - filled.sum() / slots, 9))
            unlogged[label] = float(filled[lists[label].items == UNLOGGED].sum() / slots)
    for label in compared:
        if cause := obstacle or _against(values[label], weighted, unlogged[label], short_lists[label]):
            withheld[label] = cause
        elif _rests_on_unchecked(values[label], weighted, assumptions):
            withheld[label] = Obstacle.FEW_SECOND_CLICKS
    requests = log.requests * is_scored if scope == Scope.ALL else weighted.rows.requests
    # With neither positions nor a second request, a user's rows may be those of any number of requests.
    is_known = assumptions.knows_policy_clicks and not (log.lacks_positions and log.lists_pairs_once)
    policy = _policy_clicks(weighted, requests, scope) if is_known else None
    by_propensities = assumptions.trusts_propensities
    return Valuation(
        values, withheld, scored, short_lists, unlogged, scope, requests, is_scored, policy, by_propensities
    )


def _shared_users(has_list: dict[str, Array], scored: dict[str, float], requests: Array) -> tuple[Array, list[str]]:
    """Rankers are compared on the same users. Take them in order of coverage, while enough users are left."""
    is_scored = np.ones(len(requests), bool)
    compared = set()
    for label in sorted(has_list, key=lambda label: -scored[label]):
        narrower = is_scored & has_list[label]
        if np.average(narrower, weights=requests) >= LEAST_SCORED:
            is_scored = narrower
            compared.add(label)
    return is_scored, [label for label in has_list if label in compared]


def _judging_rows(assumptions: Assumptions) -> tuple[WeightedRows, Scope]:
    log = assumptions.log
    scope = Scope.EXPLORED_USERS if assumptions.failed(Assumption.EVERY_USER) else Scope.ALL
    if assumptions.trusts_propensities:
        return WeightedRows.by_propensities(log, assumptions.open_to_chance), scope
    if assumptions.failed(Assumption.LIKE_REQUESTS):
        scope = Scope.EXPLORED_REQUESTS
    return WeightedRows.by_random_rows(log, log.is_explored), scope


def _requests_by_length(rows: ImpressionLog) -> pd.Series:
    """Count the requests of each user and length, in that order."""
    shares = pd.Series(rows.counts / rows.request_shapes.rows[rows.shapes], dtype=float)
    return shares.groupby([rows.users, rows.lengths]).sum().rename_axis(["user", "length"])


def _requests_with_slot(by_length: pd.Series, lists: Lists) -> Array:
    """For each entry of the lists, count its user's requests that are long enough to show it."""
    users, lengths = (by_length.index.get_level_values(level).to_numpy() for level in range(2))
    width = max(lengths.max(), lists.ranks.max()) + 1
    keys = cell_keys(users, lengths, width)
    before = np.append(0, by_length.cumsum())
    too_short = np.searchsorted(keys, cell_keys(lists.users, lists.ranks, width), "right")
    return before[np.searchsorted(users, lists.users, "right")] - before[too_short]


def _item_relevance(weighted: WeightedRows) -> Array:
    """Impute relevance by each item's click rate, for each half of the users from the other half, as 2 × items."""
    log = weighted.log
    rows = np.flatnonzero(log.is_random | (not log.has_random_rows))
    items = len(log.item_ids)
    keys = (1 - weighted.groups[log.users[rows]] % 2).astype(np.int64) * items + log.items[rows]
    clicks, views = (
        np.bincount(keys, log.counts[rows] * amounts, 2 * items).reshape(2, items)
        for amounts in (log.clicks[rows], log.examination[log.positions[rows]])
    )
    mean = clicks.sum(axis=1, keepdims=True) / np.maximum(views.sum(axis=1, keepdims=True), 1)
    return (clicks + PRIOR_VIEWS * mean) / (views + PRIOR_VIEWS)


def _against(value: Value, weighted: WeightedRows, unlogged: float, empty: float) -> Obstacle | None:
    """Say why this ranker's own rows give no figure.

    `unlogged` is the share of its slots with an item that the log never shows, and `empty` of those without any.
    Support that seems to be missing may be rare rows that were not drawn. Their variance is not in the sample's.
    """
    if unlogged > min(SUPPORT_TOLERANCE + weighted.log.share_missed_by_chance, 1 - LEAST_SUPPORT):
        return Obstacle.UNLOGGED_ITEMS
    if empty > MOST_EMPTY:
        return Obstacle.SHORT_LISTS
    support = value.support.estimate
    examination = weighted.slot_examination[0]
    one_row = (
        weighted.heavy_weight * (examination @ examination) / examination.sum() ** 2 / weighted.rows.requests.sum()
    )
    error = np.sqrt(np.nan_to_num(value.support.error) ** 2 + max(1 - support, 0) * one_row)
    if support + CLEARLY * error < 1 - SUPPORT_TOLERANCE:
        return Obstacle.NO_SUPPORT
    if support - CLEARLY * error > 1 + SUPPORT_TOLERANCE:
        return Obstacle.EXCESS_SUPPORT
    is_finite = np.isfinite(value.snips.values).all()
    if support < LEAST_SUPPORT or value.matches < FEWEST_MATCHES or not (value.has_clicks and is_finite):
        return Obstacle.FEW_MATCHES
    return None


def _rests_on_unchecked(value: Value, weighted: WeightedRows, assumptions: Assumptions) -> bool:
    """Tell whether a breach that the rows suggest, but are too few to show, would put the truth below the interval."""
    found = value.snips.interval()
    return clicks_at_stake(assumptions, found.mean, weighted.slot_examination[0]) > found.mean - found.ci_low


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


def clicks_at_stake(assumptions: Assumptions, clicks: float, examination: Array) -> float:
    """Slots share a request's `clicks` by their `examination`. A check without a figure counts as a full breach."""
    probabilities = np.minimum(clicks * examination / examination.sum(), 1)
    going_on = np.cumprod(1 - _breach(assumptions, Assumption.CLICKS_BELOW_CLICKS) * probabilities)
    lost_by_stopping = probabilities[1:] @ (1 - going_on[:-1])
    # The ranker shows a user the same list in every request.
    chance = probabilities @ probabilities / probabilities.sum()
    requests = assumptions.log.requests
    first_clicks = (1 - (1 - chance) ** requests).sum() / (chance * requests.sum())
    lost_by_tiring = _breach(assumptions, Assumption.REPEATED_CLICKS) * clicks * (1 - first_clicks)
    return float(max(lost_by_stopping, lost_by_tiring))


def _breach(assumptions: Assumptions, name: Assumption) -> float:
    check = assumptions.checks[name]
    return max(1 - np.nan_to_num(check.value), 0) if check.status == "unchecked" else 0.0
