"""Read a file of `user,item,score` rows."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd

from testbed.core.errors import InputError
from testbed.readers.columns import SCORE_NAMES, plain
from testbed.readers.events import Events, read_events
from testbed.readers.files import InputFile
from testbed.readers.formats import LogFormat


@lru_cache(maxsize=4)
def read_scores(file: InputFile, form: LogFormat) -> Events:
    events = read_events(file, form, holds_scores=True)
    if events.values is None:
        raise InputError(
            f"{file} has no column of scores. Call it `score` if the highest is best, or `rank` if the lowest is. "
            "A column named as `columns.value` is read as scores."
        )
    if form.columns.value is None and plain(events.value_name or "") == "rank":
        events = replace(events, values=-events.values, description=f"{events.description}; the lowest rank is best")
    elif plain(events.value_name or "") not in SCORE_NAMES and _count_up(events):
        guess = (
            f"{file}: each user's values count up like ranks, but the highest was taken for the best. Call the column "
            "`score` to confirm, or `rank` to reverse that, and remove `columns.value`."
        )
        events = replace(events, guesses=(*events.guesses, guess))
    assert events.values is not None
    keys = events.users.astype(np.int64) * len(events.item_ids) + events.items
    order = np.argsort(keys)
    clashes = order[1:][(np.diff(keys[order]) == 0) & (np.diff(events.values[order]) != 0)]
    if len(clashes):
        user = events.user_ids[events.users[clashes[0]]]
        item = events.item_ids[events.items[clashes[0]]]
        raise InputError(f"{file} gives user '{user}' and item '{item}' two different scores. Keep one.")
    return events


def _count_up(events: Events) -> bool:
    """Whether each user's values are 1, 2, 3 and so on, or the same from 0."""
    values = pd.Series(events.values)
    if values.min() not in (0, 1) or values.max() < 2 or (values % 1).any():
        return False
    return bool((values.groupby(events.users).rank(method="first") == values + 1 - values.min()).all())
