"""Estimate each model's DCG@10 over the whole catalogue, by cross-validation on the random rows.

A random row picks an item blindly, so its click, times the credit of that item's rank, times the number of items,
has the DCG as its mean. Without random rows, every row serves, weighted by its propensity.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from testbed.core.arrays import Array, row_blocks
from testbed.core.parallel import ordered_map
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues
from testbed.data.impression_log import LOTS, ImpressionLog
from testbed.metrics.lists import top_items
from testbed.metrics.ranking import discounts
from testbed.models import Model

DEPTH = 10
FOLDS = 10
# Holding out a share h adds h/(1 − h) to the variance of the weights, which costs the noisiest models most. Scores
# without one fold and without two are extended in a line, to none.
EXTRAPOLATION = (FOLDS - 2) / FOLDS


@dataclass(frozen=True)
class DCGByUser:
    """`totals` is models × users, and a model's DCG is its sum over that of `sizes`.

    `spread` is models × models: the variance of the difference that one random row would show.
    """

    totals: Array
    sizes: Array
    spread: Array


def cross_validate(log: ImpressionLog, models: list[Model], seed: Seed) -> DCGByUser:
    """Estimate each model's DCG on held-out folds. The models' settings are already chosen."""
    judged = log.only(np.arange(LOTS))
    users = len(log.requests)
    folds = seed.generator("folds").permutation(LOTS).reshape(FOLDS // 2, 2, -1)
    worth, constant = _worth(judged)
    totals = np.zeros((len(models), users))
    products = np.zeros((len(models), len(models)))

    def held_out(lots: Array) -> Array:
        return np.flatnonzero(np.isin(judged.lots, lots) & (worth != 0))

    def credits_without(lots: Array, start: Seed) -> Array:
        """Fit without these lots, and return the credits as models × held-out rows."""
        training = log.without(lots)
        rows = held_out(lots)
        observed = training.observed()
        cells = judged.users[rows], judged.items[rows]
        barred = training.impressions().pattern(len(log.item_ids)) if log.lists_pairs_once else None
        fits = (model.fit(observed, start).learned.values for model in models)
        credits = np.array([_credits(scores, *cells, barred, log, seed) for scores in fits])
        if barred is not None and not log.has_random_rows and judged.propensities is not None:
            # The chance that the pair is not in training, and so is ranked at all.
            credits *= 1 - judged.propensities[rows] / training.upweight
        return credits

    for number, pair in enumerate(folds):
        start = seed.child("fit", number)
        without_both = credits_without(pair.ravel(), start)
        for lots in pair:
            rows = held_out(lots)
            credits = credits_without(lots, start)
            credits += EXTRAPOLATION * (credits - without_both[:, np.isin(judged.lots[held_out(pair)], lots)])
            for total, model_credits in zip(totals, credits, strict=True):
                total += np.bincount(judged.users[rows], judged.counts[rows] * worth[rows] * model_credits, users)
            # Without random rows, a click weighted by 1/θ stands for all the random rows that would have it.
            squares = worth[rows] ** 2 if log.has_random_rows else len(log.item_ids) * worth[rows]
            products += credits * judged.counts[rows] * squares @ credits.T
    sizes = np.bincount(judged.users, judged.counts, users) if log.has_random_rows else log.requests
    spread = (products.diagonal()[:, None] + products.diagonal() - 2 * products) / sizes.sum()
    return DCGByUser(totals + constant * sizes, sizes, spread)


def _worth(judged: ImpressionLog) -> tuple[Array, float]:
    """What each row adds for a credit of 1, and what every model gets besides.

    Every ranking hands out the same total credit, so the mean click rate can be taken out, which lowers the variance.
    """
    if not judged.has_random_rows:
        return judged.clicks / judged.propensities, 0.0
    rate, look = (
        np.average(by_row, weights=judged.counts) for by_row in (judged.clicks, judged.looks[judged.positions])
    )
    depth = min(DEPTH, int(np.count_nonzero(judged.random_shares)))
    return (judged.clicks - rate) / (look * judged.random_shares[judged.items]), discounts(depth).sum() * rate / look


def _credits(
    scores: CellValues, users: Array, items: Array, barred: sparse.csr_array | None, log: ImpressionLog, seed: Seed
) -> Array:
    """The discount at each item's rank for its user. Items that random slates leave out are not ranked."""
    catalogue = np.flatnonzero(log.random_shares) if log.has_random_rows else np.arange(len(log.item_ids))
    distinct, places = np.unique(users, return_inverse=True)

    def top(rows: slice) -> Array:
        block = np.broadcast_to(scores.grid(distinct[rows], catalogue), (rows.stop - rows.start, len(catalogue)))
        if barred is not None:
            block = np.where(barred[distinct[rows]][:, catalogue].toarray(), -np.inf, block)
        return np.append(catalogue, -1).astype(np.int32)[top_items(block, DEPTH, seed.generator("ties", rows.start))]

    if not len(users):
        return np.zeros(0)
    lists = np.vstack(list(ordered_map(top, row_blocks(len(distinct), len(catalogue)))))
    return (lists[places] == items[:, None]) @ discounts(lists.shape[1])
