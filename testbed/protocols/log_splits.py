"""Split real data into what is trained on and what is judged, as its `Collection` says."""

from dataclasses import replace

import numpy as np

from testbed.core.arrays import row_blocks
from testbed.core.errors import InputError
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues, Listed, cell_keys
from testbed.data.impression_log import FOLD_IDS, ImpressionLog
from testbed.data.impressions import Impressions
from testbed.data.observed import Observed, click_matrix
from testbed.data.ratings import RandomSample
from testbed.protocols.collection import JudgedOn
from testbed.protocols.dataset import Dataset
from testbed.protocols.options import Data
from testbed.protocols.splits import (
    LOG_BLOCK_CELLS,
    HeldOutClicks,
    Judgements,
    Split,
    click_split,
    hold_out,
    random_test_split,
)


def data_split(dataset: Dataset, seed: Seed, set_aside: float = 0.0) -> Split:
    """`set_aside` is the share of a random test that models may be given, and that is then not scored."""
    data = dataset.options
    observed = dataset.observed
    judged_on = dataset.collection.judged_on
    if dataset.complete:
        return _with_ratings(dataset.complete.split(observed, dataset.relevant), dataset)
    if judged_on == JudgedOn.TESTED_ITEMS:
        return _with_ratings(_random_test(dataset, seed, set_aside), dataset)
    if judged_on == JudgedOn.OTHER_CLICKS:
        assert dataset.weighted_users is not None
        theta = _metric_theta(data, replace(observed, theta=dataset.test_theta or observed.theta), seed)
        return click_split(observed, HeldOutClicks(dataset.relevant, theta, 1.0, dataset.weighted_users))
    if dataset.log and judged_on == JudgedOn.LAST_REQUESTS:
        return _by_click_rate(dataset.log.period(late=False).observed(), dataset.log.period(late=True).impressions())
    if dataset.log:
        return _split_rows(dataset.log, data, judged_on, seed)
    return hold_out(observed, _metric_theta(data, observed, seed), data.test_share, seed)


def _random_test(dataset: Dataset, seed: Seed, set_aside: float) -> Split:
    """The sample may hold pairs that repeat a training pair. Without them it would lack what users choose to rate."""
    observed, tested, rows = dataset.observed, dataset.tested, dataset.test_rows
    if set_aside and rows:
        order = seed.generator("set aside").permutation(len(rows.users))
        sample = RandomSample(rows.only(order), 1.0).first(set_aside)
        observed = replace(observed, random_sample=sample)
        tested = tested - tested * click_matrix(sample.ratings.users, sample.ratings.items, observed.shape)
    return random_test_split(observed, dataset.relevant, tested)


def _with_ratings(split: Split, dataset: Dataset) -> Split:
    if not (dataset.observed.rating_scale and (rows := dataset.test_rows)):
        return split
    items = dataset.observed.shape[1]
    return replace(split, ratings=Listed(cell_keys(rows.users, rows.items, items), rows.outcomes, np.zeros(items)))


def _metric_theta(data: Data, observed: Observed, seed: Seed) -> CellValues:
    """The θ that weights the test clicks."""
    return data.propensity.resolve(data.propensity.own_copy(observed), Seed(seed.root))


def _split_rows(log: ImpressionLog, data: Data, judged_on: JudgedOn, seed: Seed) -> Split:
    training, test, share = _training_and_test(log, data, seed)
    observed = training.observed()
    items = len(log.item_ids)
    rows = test.impressions()
    if judged_on == JudgedOn.RANDOM_ROWS:
        rows = rows.only(test.is_random)
    if not rows.clicks.any():
        raise InputError(
            f"{data.train}: none of the held-out rows is a click. Raise `test_share`, or give a `test` file."
        )
    if judged_on == JudgedOn.RANDOM_ROWS:
        return _by_click_rate(observed, rows)
    clicks = rows.only(rows.clicks).pattern(items)
    if judged_on == JudgedOn.HELD_OUT_CLICKS:
        # A log of clicks alone lists a user without a training click only thanks to a held-out one.
        counted = np.diff(observed.clicks.indptr) > 0 if log.clicks.all() else log.requests > 0
        return click_split(observed, HeldOutClicks(clicks, _metric_theta(data, log.observed(), seed), share, counted))
    rows = replace(rows, counts=rows.counts / share)
    if (per_request := rows.effective_theta(items)) and data.propensity.kind in ("auto", "true"):
        # A click on any other cell would be weighted per request too.
        theta: CellValues = replace(per_request, fallback=per_request.fallback / np.median(rows.shares))
    else:
        theta = _metric_theta(data, log.observed(), seed)
    return _among_all_items(observed, HeldOutClicks(clicks, theta, 1.0, test.requests > 0, ranks_training_clicks=True))


def _training_and_test(log: ImpressionLog, data: Data, seed: Seed) -> tuple[ImpressionLog, ImpressionLog, float]:
    """Return the training rows, the test rows, and the test's share of the judging rows of its period."""
    if data.needs_times:
        return log.period(late=False), log.period(late=True), 1.0
    fold_ids = seed.generator("test rows").permutation(FOLD_IDS)[
        : np.clip(round(data.test_share * FOLD_IDS), 1, FOLD_IDS - 1)
    ]
    return log.without(fold_ids), log.only(fold_ids), len(fold_ids) / FOLD_IDS


def _by_click_rate(observed: Observed, rows: Impressions) -> Split:
    items = observed.shape[1]
    rates = rows.pattern(items)
    rates.data = rows.by_cell(rows.counts * rows.clicks, items).values / rows.by_cell(rows.counts, items).values
    return random_test_split(observed, rates, rows.pattern(items))


def _among_all_items(observed: Observed, held_out: HeldOutClicks) -> Split:
    """Each request draws relevance anew, so an item that was clicked in training is a candidate like any other."""

    def judgements(users: slice) -> Judgements:
        gains = held_out.clicks[users].toarray()
        return Judgements(np.arange(observed.shape[1]), gains, np.ones(gains.shape, bool))

    return Split(observed, row_blocks(*observed.shape, LOG_BLOCK_CELLS), judgements, held_out)
