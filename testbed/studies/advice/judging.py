"""Estimate each model's DCG@10 by cross-validation, with the estimator that values rankers.

The requests with random rows judge. Without any, every request does, weighted by its propensities.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from testbed.core.arrays import Array, row_blocks
from testbed.core.parallel import ordered_map
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues
from testbed.data.impression_log import LOTS, ImpressionLog
from testbed.metrics.lists import top_items_by_order
from testbed.metrics.ranking import discounts
from testbed.models import Model
from testbed.protocols.ranker_value import NO_ITEM, Jackknife, Tally, tally, value_of
from testbed.protocols.weighted_rows import WeightedRows

DEPTH = 10
FOLDS = 10
# Holding out a share h adds h/(1 − h) to the variance of the weights, which costs the noisiest models most. Scores
# without one fold and without two are extended in a line, to none.
EXTRAPOLATION = (FOLDS - 2) / FOLDS


def judging_rows(log: ImpressionLog) -> WeightedRows:
    if not log.has_random_rows:
        return WeightedRows.by_propensities(log, log)
    weighted = WeightedRows.by_random_rows(log, log.judging_rows)
    if log.lists_pairs_once:
        return replace(weighted, rows=replace(weighted.rows, requests=1.0 * (weighted.rows.requests > 0)))
    return weighted


def cross_validate(weighted: WeightedRows, models: list[Model], seed: Seed) -> list[Jackknife]:
    """Estimate each model's DCG on held-out folds. The models' settings are already chosen."""
    log = weighted.log
    rows = weighted.rows
    folds = seed.generator("folds").permutation(LOTS).reshape(FOLDS // 2, 2, -1)
    catalogue = seed.generator("ties").permutation(np.flatnonzero(log.random_shares)).astype(np.int32)

    def tallies_without(lots: Array, start: Seed) -> list[Tally]:
        training = log.without(lots)
        observed = training.observed()
        is_held_out = np.isin(rows.lots, lots)
        requests = rows.requests * len(lots) / LOTS if log.lists_pairs_once else rows.requests_among(is_held_out)
        users = np.flatnonzero(requests)
        is_narrowed = log.lists_pairs_once or log.sample.pool_size
        trained = training.impressions().pattern(len(log.item_ids)) if is_narrowed else None
        judges = _given_absence(weighted, len(lots) / LOTS)
        found = []
        for model in models:
            lists = np.full((len(requests), min(DEPTH, len(catalogue))), NO_ITEM, np.int32)
            if len(users):
                lists[users] = _lists(model.fit(observed, start).learned.values, users, catalogue, trained, log)
            found.append(tally(judges, np.flatnonzero(is_held_out), lists, requests[:, None]))
        return found

    totals: list[Tally] = []
    for number, pair in enumerate(folds):
        start = seed.child("fit", number)
        fits = [tallies_without(lots, start) for lots in (*pair, pair.ravel())]
        parts = [
            (one + other) * (1 + EXTRAPOLATION) + both * -EXTRAPOLATION for one, other, both in zip(*fits, strict=True)
        ]
        totals = [total + part for total, part in zip(totals, parts, strict=True)] if totals else parts
    values = [value_of(total, weighted, discounts(DEPTH)) for total in totals]
    # Without the unclicked rows there is nothing to normalise by.
    return [value.ips if log.clicks.all() else value.snips for value in values]


def _given_absence(weighted: WeightedRows, held_out_share: float) -> WeightedRows:
    """A pair that is listed once is ranked only if training lacks it, which makes its row that much likelier."""
    if weighted.log.has_random_rows or not weighted.log.lists_pairs_once:
        return weighted
    return replace(weighted, chances=weighted.chances / (1 - weighted.chances * (1 - held_out_share)))


def _lists(
    scores: CellValues, users: Array, catalogue: Array, trained: sparse.csr_array | None, log: ImpressionLog
) -> Array:
    """List these users' best items, among those that a random row can show.

    Where users have pools, that is the items which training shows them. Where a pair is listed once, it is the others.
    """

    def top(rows: slice) -> Array:
        block = np.broadcast_to(scores.grid(users[rows], catalogue), (rows.stop - rows.start, len(catalogue)))
        if trained is not None:
            is_known = trained[users[rows]].toarray()[:, catalogue] > 0
            block = np.where(is_known != log.lists_pairs_once, block, -np.inf)
        return np.append(catalogue, NO_ITEM)[top_items_by_order(block, DEPTH)]

    return np.vstack(list(ordered_map(top, row_blocks(len(users), len(catalogue), 2**19))))
