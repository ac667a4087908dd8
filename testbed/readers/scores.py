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
    keys = events.users.astype(np.int64) * len(events.item_ids) + events.items
    order = np.argsort(keys)
    clashes = order[1:][(np.diff(keys[order]) == 0) & (np.diff(events.values[order]) != 0)]
    if len(clashes):
        user = events.user_ids[events.users[clashes[0]]]
        item = events.item_ids[events.items[clashes[0]]]
        raise InputError(f"{file} gives user '{user}' and item '{item}' two different scores. Keep one.")
    name = plain(events.value_name or "")
    if name == "rank" and (form.columns.value is None or _look_like_ranks(events)):
        events = replace(events, values=-events.values, description=f"{events.description}; the lowest rank is best")
    elif name not in SCORE_NAMES and _look_like_ranks(events):
        raise InputError(
            f"{file}: each user's values count up like ranks. In a header, call the column `rank` if the lowest is "
            "best, or `score` if the highest is, and remove any `columns.value`."
        )
    return events


def _look_like_ranks(events: Events) -> bool:
    """Whether the values count from 0 or 1, without ties within a user. Items that were filtered out leave gaps."""
    rows = pd.DataFrame({"user": events.users, "value": events.values})
    if rows.value.min() not in (0, 1) or (rows.value % 1).any():
        return False
    return bool(2 <= rows.value.max() <= 2 * np.bincount(events.users).max() and not rows.duplicated().any())
