"""Why a file cannot serve as the random sample of a log."""

from dataclasses import replace

import numpy as np

from testbed.data.observed import click_matrix, item_clicks
from testbed.data.ratings import LIKED
from testbed.protocols.dataset import Dataset
from testbed.protocols.validity import is_random_test
from testbed.studies.diagnosis.share import FEWEST_ITEMS

# A sample whose clicks are nearly all in the log too was most likely left in it.
MOST_IN_LOG = 0.9
FEWEST_TO_TELL = 10


def why_no_sample(dataset: Dataset) -> str | None:
    log, file, sample = dataset.options.train, dataset.options.test, dataset.test_rows
    if sample is None or dataset.tested is None:
        return (
            f"{file} must list each random row with its outcome, clicked or not. Give it a `click` column of 0 and 1, "
            "and leave `candidates` unset."
        )
    liked = sample.only(sample.outcomes >= LIKED)
    if not len(liked.users):
        return f"{file} has no rating that is high enough to count as a click. Set `threshold`."
    items = np.unique(sample.items)
    if (count := np.count_nonzero(item_clicks(dataset.observed.clicks)[items])) < FEWEST_ITEMS:
        return (
            f"{file} has rows for only {count} of the items that are clicked in {log}, and at least {FEWEST_ITEMS} are "
            "needed. Draw its items from the whole catalogue."
        )
    is_in_log = dataset.observed.clicks[liked.users, liked.items] > 0
    if len(is_in_log) >= FEWEST_TO_TELL and is_in_log.mean() > MOST_IN_LOG:
        return (
            f"{is_in_log.mean():.0%} of the clicks in {file} are in {log} too, so the sample would measure itself. "
            "Export the log without the random rows."
        )
    # Pairs that repeat the log are not scored, but they are part of θ̂.
    every_pair = click_matrix(sample.users, sample.items, dataset.observed.shape)
    if not is_random_test(replace(dataset, tested=every_pair)):
        return (
            f"{file} does not look randomly exposed: it has requests or positions, or some items far more often than "
            f"others, or pairs that {log} predicts. Give only rows whose item was drawn uniformly at random, or mark "
            "those in a `random` column, and keep them out of the log. If that is done, say so with `candidates: test`."
        )
    return None
