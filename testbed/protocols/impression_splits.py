"""Test models on a log's own impressions: its random rows if it has any, and otherwise its weighted clicks."""

from dataclasses import replace

import numpy as np

from testbed.core.arrays import row_blocks
from testbed.core.errors import InputError
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues
from testbed.data.impression_log import LOTS, ImpressionLog
from testbed.protocols.options import Data
from testbed.protocols.splits import LOG_BLOCK_CELLS, HeldOutClicks, Judgements, Split, click_split, random_test_split


def shares_one_draw(log: ImpressionLog, data: Data) -> bool:
    """Whether held-out clicks come from the very requests that are trained on, as in a plain log of clicks."""
    return log.lists_pairs_once and not (log.has_random_rows or data.needs_times or data.test)


def impression_split(log: ImpressionLog, data: Data, seed: Seed) -> Split:
    """Each request draws relevance anew, so an item that was clicked in training is a candidate like any other."""
    if data.needs_times:
        training, test, share = log.period(late=False), log.period(late=True), 1.0
    else:
        lots = seed.generator("test rows").permutation(LOTS)[: np.clip(round(data.test_share * LOTS), 1, LOTS - 1)]
        training, test, share = log.without(lots), log.only(lots), len(lots) / LOTS
    observed, rows, items = training.observed(), test.impressions(), len(log.item_ids)
    if log.has_random_rows:
        rows = rows.only(test.is_random)
    if not rows.clicks.any():
        raise InputError(
            f"{data.train}: none of the held-out rows is a click. Raise `test_share`, or give a `test` file."
        )
    clicks = rows.only(rows.clicks).pattern(items)
    if log.has_random_rows:
        tested, rates = rows.pattern(items), rows.pattern(items)
        rates.data = rows.by_cell(rows.counts * rows.clicks, items).values / rows.by_cell(rows.counts, items).values
        return random_test_split(observed, rates, tested)
    if shares_one_draw(log, data):
        theta = data.propensity.resolve(data.propensity.lent(log.observed()), Seed(seed.root))
        # A log of clicks alone lists a user without a training click only thanks to a held-out one.
        counted = np.diff(observed.clicks.indptr) > 0 if log.clicks.all() else log.requests > 0
        return click_split(observed, HeldOutClicks(clicks, theta, share, counted))
    rows = replace(rows, counts=rows.counts / share)
    if (per_request := rows.effective_theta(items)) and data.propensity.kind in ("auto", "true"):
        # A click on any other cell would be weighted per request too.
        weights: CellValues = replace(per_request, fallback=per_request.fallback / np.median(rows.shares))
    else:
        weights = data.propensity.resolve(data.propensity.lent(log.observed()), Seed(seed.root))
    held_out = HeldOutClicks(clicks, weights, 1.0, test.requests > 0, ranks_training_clicks=True)

    def judgements(users: slice) -> Judgements:
        gains = clicks[users].toarray()
        return Judgements(np.arange(items), gains, np.ones(gains.shape, bool))

    return Split(observed, row_blocks(*observed.shape, LOG_BLOCK_CELLS), judgements, held_out)
