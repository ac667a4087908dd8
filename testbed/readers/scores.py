"""Read a file of `user,item,score` rows."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from testbed.core.errors import InputError
from testbed.readers.columns import plain
from testbed.readers.events import Events, read_events
from testbed.readers.files import InputFile
from testbed.readers.formats import LogFormat


@lru_cache(maxsize=4)
def read_scores(file: InputFile, form: LogFormat) -> Events:
    events = read_events(file, form, holds_scores=True)
    if events.values is None:
        raise InputError(f"{file} has no column of scores. Name it with `columns.value`.")
    if form.columns.value is None and plain(events.value_name or "") == "rank":
        events = replace(events, values=-events.values, description=f"{events.description}; the lowest rank is best")
    assert events.values is not None
    keys = events.users.astype(np.int64) * len(events.item_ids) + events.items
    order = np.argsort(keys)
    clashes = order[1:][(np.diff(keys[order]) == 0) & (np.diff(events.values[order]) != 0)]
    if len(clashes):
        user = events.user_ids[events.users[clashes[0]]]
        item = events.item_ids[events.items[clashes[0]]]
        raise InputError(f"{file} gives user '{user}' and item '{item}' two different scores. Keep one.")
    return events
