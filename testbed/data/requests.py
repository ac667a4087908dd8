"""From a file's rows to an `ImpressionLog`: count each user's requests, and gather rows that are alike."""

from typing import Any

import numpy as np
import pandas as pd

from testbed.core.arrays import Array
from testbed.core.errors import InputError
from testbed.data.cells import cell_keys
from testbed.data.impression_log import LOTS, ImpressionLog
from testbed.readers.context import Context
from testbed.readers.events import Events

NAME_REQUESTS = "Name the log's requests with `columns.request`"


def gather(
    events: Events, clicks: Array, user_ids: pd.Index, item_ids: pd.Index, merge: bool, late_share: float | None
) -> tuple[ImpressionLog, str, list[str]]:
    """The log, a note on it, and a warning for each guess. With `merge`, a log without requests has one a user."""
    context = events.context or Context()
    users = user_ids.get_indexer(events.user_ids).astype(np.int32)[events.users]
    items = item_ids.get_indexer(events.item_ids).astype(np.int32)[events.items]
    hashes, guesses = _hash_requests(users, context)
    requests = pd.factorize(hashes)[0].astype(np.int32)
    is_late = np.zeros(len(users), bool)
    if late_share:
        assert events.times is not None
        is_late = later_rows(
            events.name, pd.Series(events.times).groupby(requests).transform("min").to_numpy(), late_share
        )
    user_of_request = np.zeros(requests.max() + 1, np.int32)
    request_is_late = np.zeros(requests.max() + 1, bool)
    user_of_request[requests] = users
    request_is_late[requests] = is_late
    positions = np.zeros(len(users), np.int16) if context.positions is None else context.positions
    is_random = np.zeros(len(users), bool) if context.is_random is None else context.is_random
    if np.bincount(user_of_request).max() == 1:
        hashes = _mixed(users, items)
    lots = (hashes % np.uint64(LOTS)).astype(np.uint8) * (is_random | ~is_random.any())
    del hashes
    by_row = [users, items, clicks, positions, is_random, is_late, lots, events.propensities]
    note = f"They are impressions in {len(user_of_request):,} requests, and {is_random.sum():,} of them are random."
    if context.requests is not None or context.positions is None:
        kept = _first_of_each(cell_keys(requests, items, len(item_ids)), clicks, events.propensities)
        if kept is not None:
            if context.requests is None and context.moments is None and not merge:
                raise InputError(
                    f"{events.name}: {len(users) - len(kept):,} rows repeat a pair, and each must be weighted by how "
                    f"many requests its user made. {NAME_REQUESTS}, or set `repeats: merge` if a propensity is the "
                    "pair's over the whole log."
                )
            note += f" {len(users) - len(kept):,} rows repeat an item within a request and were merged."
            by_row = [None if column is None else column[kept] for column in by_row]
    del requests
    totals = np.bincount(user_of_request, None, len(user_ids)).astype(float)
    late = np.bincount(user_of_request, request_is_late, len(user_ids)).astype(float)
    log = ImpressionLog(user_ids, item_ids, totals, late, *_counted(by_row, len(item_ids)))
    if context.positions is not None and not log.has_random_rows and positions.any():
        guesses.append(
            "without random rows, position bias cannot be told from relevance, so every position counts as seen. "
            "Name them with `columns.random`, or set `columns.position` to none."
        )
    if clicks.all() and totals.max() > 1:
        guesses.append("every row is a click, so requests without one are missing and go uncounted. Keep all rows.")
    return log, note, guesses


def later_rows(name: str, times: Array, share: float) -> Array:
    """Mark about the last `share` of the rows. Rows with the same time stay together."""
    late = times > np.quantile(times, 1 - share, method="lower")
    if not late.any():
        late = times == times.max()
    if late.all():
        raise InputError(f"{name}: all rows have the same time. Correct `columns.time`, or remove `split`.")
    return late


def _mixed(users: Array, within: Array) -> Array:
    return pd.util.hash_array(pd.util.hash_array(users) + within.astype(np.uint64, copy=False))


def _hash_requests(users: Array, context: Context) -> tuple[Array, list[str]]:
    """Give a hash of each row's request, and a warning for each guess. Ids need be distinct only within a user."""
    within = context.requests
    guesses = []
    if within is None and context.positions is not None:
        within = pd.Series(users).groupby([users, context.positions]).cumcount().to_numpy()
        if within.any():
            guesses = [f"a user's requests were counted by the rows at each position. {NAME_REQUESTS}."]
    elif within is None and context.moments is not None:
        within = context.moments
        guesses = [f"a user's rows with the same time were taken for one request. {NAME_REQUESTS}."]
    return _mixed(users, np.zeros(1) if within is None else within), guesses


def _first_of_each(keys: Array, clicks: Array, propensities: Array | None) -> Array | None:
    """Pick a row for each key: a click if there is one, and else the likeliest. Give None if no key repeats."""
    if np.diff(np.sort(keys)).all():
        return None
    order = np.lexsort((*(() if propensities is None else (-propensities,)), ~clicks, keys))
    return order[np.append(True, np.diff(keys[order]) != 0)]


def _counted(by_row: list[Any], item_count: int) -> list[Any]:
    """The distinct rows in order, whatever the file's order was, and then how often each came."""
    users, items, clicks, positions, is_random, is_late, lots, propensities = by_row
    keys = cell_keys(users, items, item_count)
    keys *= int(positions.max()) + 1
    keys += positions
    keys *= LOTS
    keys += lots
    for flag in clicks, is_random, is_late:
        keys <<= 1
        keys += flag
    order = np.argsort(keys) if propensities is None else np.lexsort((propensities, keys))
    keys.sort()
    differs = keys[1:] != keys[:-1]
    del keys
    if propensities is not None:
        differs |= np.diff(propensities[order]) != 0
    starts = np.flatnonzero(np.append(True, differs))
    counts = np.diff(starts, append=len(order)).astype(np.float32)
    order = order[starts]
    return [*(None if column is None else column[order] for column in by_row), counts]
