"""Estimate each model's DCG@10 by cross-validation, with the estimator that values rankers.

It evaluates on the requests with random rows or, without any, on all requests, weighted by their propensities.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from testbed.core.arrays import Array
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues
from testbed.data.impression_log import FOLD_IDS, ImpressionLog
from testbed.metrics.lists import top_of_catalogue
from testbed.metrics.ranking import discounts
from testbed.models import Model
from testbed.models.tuning import Settings, tune
from testbed.protocols.ranker_value import NO_ITEM, Demand, Jackknife, Lists, Tally, match_sums, slot_sums, value_of
from testbed.protocols.weighted_rows import WeightedRows

DEPTH = 10
FOLDS = 10
# In random rows: how strongly an item is taken to be drawn as often as any other.
PRIOR_ROWS = 5
# Holding out a share h adds h/(1 − h) to the variance of the weights, which costs the noisiest models most. Scores
# without one fold and without two are extended in a line, to none.
EXTRAPOLATION = (FOLDS - 2) / FOLDS


def evaluation_rows(log: ImpressionLog) -> WeightedRows:
    if not log.has_random_rows:
        return WeightedRows.by_propensities(log, log)
    weighted = WeightedRows.by_random_rows(log, log.evaluation_rows)
    if log.lists_pairs_once:
        return replace(weighted, rows=replace(weighted.rows, requests=1.0 * (weighted.rows.requests > 0)))
    return weighted


def cross_validate(weighted: WeightedRows, models: list[Model], chosen: list[Settings], seed: Seed) -> list[Jackknife]:
    """Estimate each model's DCG on held-out folds, at the settings that were chosen for it."""
    log = weighted.log
    rows = weighted.rows
    folds = seed.generator("folds").permutation(FOLD_IDS).reshape(FOLDS // 2, 2, -1)
    catalogue = seed.generator("ties").permutation(np.flatnonzero(log.random_shares)).astype(np.int32)
    evaluated = _given_absence(weighted) if log.lists_pairs_once else weighted
    is_listed = log.impressions().pattern(len(log.item_ids)) if log.lists_pairs_once else None

    def tallies_without(fold_ids: Array, start: Seed) -> list[Tally]:
        training = log.without(fold_ids)
        observed = training.observed()
        is_held_out = np.isin(rows.fold_ids, fold_ids)
        requests = (
            rows.requests * len(fold_ids) / FOLD_IDS if log.lists_pairs_once else rows.requests_among(is_held_out)
        )
        users = np.flatnonzero(requests)
        shown = is_listed
        if log.sample.pool_size and not log.lists_pairs_once:
            shown = training.impressions().pattern(len(log.item_ids))
        found = []
        for model, settings in zip(models, chosen, strict=True):
            learned = tune(model, observed, start, chosen=settings)
            learned.require_convergence(model.name)
            scores = learned.values
            top = np.full((len(requests), min(DEPTH, len(catalogue))), NO_ITEM, np.int32)
            if len(users):
                top[users] = _lists(scores, users, catalogue, shown, log)
            lists = Lists.of_matrix(top)
            if log.lists_pairs_once:
                hits = np.flatnonzero(is_held_out)
                ranks = _ranks_among(top, scores, rows.users[hits], rows.items[hits], catalogue)
            else:
                hits, entries = map(np.concatenate, zip(*lists.matches(rows.users, rows.items), strict=True))
                ranks = lists.ranks[entries]
            counts = is_held_out[hits] & (ranks < DEPTH)
            slots = slot_sums(lists, Demand(users, weighted.groups[users], requests[users], DEPTH))
            found.append(Tally(match_sums(evaluated, hits[counts], ranks[counts], rows.clicks), slots))
        return found

    totals: list[Tally] = []
    for number, pair in enumerate(folds):
        start = seed.child("fit", number)
        fits = [tallies_without(fold_ids, start) for fold_ids in (*pair, pair.ravel())]
        parts = [
            (one + other) * (1 + EXTRAPOLATION) + both * -EXTRAPOLATION for one, other, both in zip(*fits, strict=True)
        ]
        totals = [total + part for total, part in zip(totals, parts, strict=True)] if totals else parts
    requests = weighted.replicated(np.arange(len(weighted.groups)), rows.requests)
    values = [value_of(total, weighted, discounts(DEPTH), requests) for total in totals]
    # Without the unclicked rows there is nothing to normalise by.
    return [value.ips if log.clicks.all() else value.snips for value in values]


def _given_absence(weighted: WeightedRows) -> WeightedRows:
    """A pair is ranked only if the log lacks it. A row that had the chance p stands for (1 − p)/p such pairs.

    An item that the policy shows most users has few random rows without being rarely drawn. So draws are taken for
    uniform, and each item's rows are then scaled to stand for the users who lack it.
    """
    log, rows = weighted.log, weighted.rows
    shapes = log.request_shapes
    if not log.has_random_rows or shapes.candidates.any() or log.sample.pool_size:
        stands_for = np.maximum(1 / weighted.propensities - 1, 0)
    else:
        items = len(log.item_ids)
        stands_for = (log.catalogue_size() - shapes.rows[rows.shapes]) / shapes.drawn[rows.shapes]
        lacking = rows.requests.sum() - np.bincount(log.items, log.is_explored, items)
        prior = PRIOR_ROWS * stands_for.mean() + 1e-9
        stands_for *= ((lacking + prior) / (np.bincount(rows.items, stands_for, items) + prior))[rows.items]
    with np.errstate(divide="ignore"):
        return replace(weighted, propensities=1 / stands_for)


def _ranks_among(top: Array, scores: CellValues, users: Array, items: Array, catalogue: Array) -> Array:
    """Give the rank that each pair would have in its user's list, had the log lacked that pair alone.

    If all held-out pairs were ranked together, the lists would have better items than the log really leaves.
    """
    tie_order = np.zeros(catalogue.max() + 1, int)
    tie_order[catalogue] = np.arange(len(catalogue))
    own = scores.pairs(users, items)
    ranks = np.zeros(len(users), int)
    for column in top.T:
        rivals = column[users]
        theirs = scores.pairs(users, rivals.clip(min=0))
        ranks += (rivals != NO_ITEM) & ((theirs > own) | ((theirs == own) & (tie_order[rivals] < tie_order[items])))
    return ranks


def _lists(
    scores: CellValues, users: Array, catalogue: Array, shown: sparse.csr_array | None, log: ImpressionLog
) -> Array:
    """List these users' best items, among those that a random row can show.

    Where users have pools, that is the items which they were `shown`. Where a pair is listed once, it is the others.
    """
    if shown is None:
        return top_of_catalogue(scores, users, catalogue, DEPTH)
    return top_of_catalogue(
        scores, users, catalogue, DEPTH, lambda some: (shown[some].toarray() > 0) != log.lists_pairs_once
    )
