"""From a file's rows to an `ImpressionLog`: count each user's requests, and gather rows that are alike."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from testbed.core.arrays import Array
from testbed.core.errors import InputError
from testbed.data.cells import cell_keys
from testbed.data.impression_log import LOTS, ROW_COLUMNS, ImpressionLog, RequestShapes
from testbed.data.request_sample import SAMPLED_ROWS, RequestSample
from testbed.readers.context import Context
from testbed.readers.events import Events
from testbed.readers.formats import ClickFormat

# What is held out by time: the latest share of the rows, each user's last request, or nothing.
Late = float | Literal["last"] | None

# Of users with a single request, one in this many is held out.
ONLY_REQUESTS_FOR_ONE = 5
NAME_REQUESTS = "Name the log's requests with `columns.request`"


def gather(
    events: Events, clicks: Array, user_ids: pd.Index, item_ids: pd.Index, form: ClickFormat, late: Late
) -> tuple[ImpressionLog, str, list[str]]:
    """The log, a note on it, and a warning for each guess."""
    context = events.context or Context()
    users = user_ids.get_indexer(events.user_ids).astype(np.int32)[events.users]
    items = item_ids.get_indexer(events.item_ids).astype(np.int32)[events.items]
    hashes, guesses = _hash_requests(users, context)
    requests = pd.factorize(hashes)[0].astype(np.int32)
    is_late = np.zeros(len(users), bool)
    if late == "last":
        is_late = _last_requests(events, users, requests, hashes)[requests]
        if events.times is None:
            guesses.append(
                "without times, the request that is held out for a user is a random one, so models learn from later "
                "ones too. Name the times with `columns.time`."
            )
    elif late:
        assert events.times is not None
        is_late = later_rows(events.name, pd.Series(events.times).groupby(requests).transform("min").to_numpy(), late)
    user_of_request = np.zeros(requests.max() + 1, np.int32)
    request_is_late = np.zeros(requests.max() + 1, bool)
    user_of_request[requests] = users
    request_is_late[requests] = is_late
    positions = np.zeros(len(users), np.int16) if context.positions is None else context.positions
    is_random = np.zeros(len(users), bool) if context.is_random is None else context.is_random
    note = f"They are impressions in {len(user_of_request):,} requests, and {is_random.sum():,} of them are random."
    if late and late != "last" and events.times is not None:
        note += f" {events.cut_off(events.times[is_late].min())}"
    kept: Array | slice = slice(None)
    if context.requests is not None or context.positions is None:
        firsts = _first_of_each(cell_keys(requests, items, len(item_ids)), clicks, events.propensities)
        if firsts is not None:
            if context.requests is None and context.moments is None and form.repeats != "merge":
                raise InputError(
                    f"{events.name}: {len(users) - len(firsts):,} rows repeat a pair, and each must be weighted by how "
                    f"many requests its user made. {NAME_REQUESTS}, or set `repeats: merge` if a propensity is the "
                    "pair's over the whole log."
                )
            note += f" {len(users) - len(firsts):,} rows repeat an item within a request and were merged."
            kept = firsts
    request_shapes, shape_of_request = _shapes(events, form, requests, kept)
    if np.bincount(user_of_request).max() == 1:
        hashes = _mixed(users, items)
        is_judged = is_random
    else:
        is_judged = (request_shapes.drawn > 0)[shape_of_request][requests]
    lots = (hashes % np.uint64(LOTS)).astype(np.uint8) * (is_judged | ~is_random.any())
    del hashes
    shapes = shape_of_request[requests]
    columns = {"user": users, "request": requests, "item": items, "position": positions}
    columns |= {"click": clicks, "random": is_random} | ({} if events.times is None else {"time": events.times})
    sample = RequestSample(_sampled({name: column[kept] for name, column in columns.items()}), len(item_ids))
    del requests, columns
    propensities = events.propensities
    if by_slot := form.propensity_of == "slot":
        if propensities is None or context.positions is None:
            raise InputError(f"{events.name}: `propensity_of: slot` needs `columns.propensity` and `columns.position`.")
        propensities = propensities * request_shapes.lengths[shapes]
    by_row = [users, items, clicks, positions, is_random, is_late, lots, propensities, shapes]
    by_row = [None if column is None else column[kept] for column in by_row]
    totals = np.bincount(user_of_request, None, len(user_ids)).astype(float)
    late_totals = np.bincount(user_of_request, request_is_late, len(user_ids)).astype(float)
    counted = dict(zip([*ROW_COLUMNS, "counts"], _counted(by_row, len(item_ids)), strict=True))
    log = ImpressionLog(
        user_ids,
        item_ids,
        totals,
        late_totals,
        **counted,
        request_shapes=request_shapes,
        sample=sample,
        by_slot=by_slot,
    )
    if context.positions is not None and not (log.has_random_rows or by_slot) and positions.any():
        guesses.append(
            "without random rows, position bias cannot be told from relevance, so every position counts as seen. "
            "Name them with `columns.random`, or set `propensity_of: slot` if a propensity is that of the item in its "
            "slot."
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


def _last_requests(events: Events, users: Array, requests: Array, hashes: Array) -> Array:
    """Mark each user's last request, but an only request for just a share of the users. A hash settles ties."""
    times = np.zeros(len(users)) if events.times is None else events.times
    table = pd.DataFrame({"user": users, "time": times, "hash": hashes}).groupby(requests).min()
    table = table.sort_values(["time", "hash"])
    can_spare = table.user.duplicated(keep=False) | (table.hash % ONLY_REQUESTS_FOR_ONE == 0)
    is_last = ~table.user.duplicated(keep="last") & can_spare
    if len(table) == len(requests):
        raise InputError(
            f"{events.name} has one row in each request, which leaves `candidates: request` nothing to rank. Remove "
            "the key, or correct `columns.request`."
        )
    if is_last.all() or not is_last.any():
        raise InputError(f"{events.name} has too few requests for `candidates: request`. {NAME_REQUESTS}.")
    return is_last.sort_index().to_numpy()


def _shapes(events: Events, form: ClickFormat, requests: Array, kept: Array | slice) -> tuple[RequestShapes, Array]:
    """Give the distinct shapes, and each request's among them."""
    context = events.context or Context()
    requests = requests[kept]
    rows = np.bincount(requests)
    drawn = np.zeros_like(rows) if context.is_random is None else np.bincount(requests, context.is_random[kept])

    def largest(values: Array) -> Array:
        return pd.Series(values[kept]).groupby(requests).max().to_numpy()

    if context.positions is None:
        slots = np.zeros(rows.max(), int)
        lengths = rows
    else:
        slots = np.flatnonzero(np.bincount(context.positions))
        lengths = np.searchsorted(slots, largest(context.positions)) + 1
    if context.candidate_counts is None:
        candidates = np.full(len(rows), form.candidate_count or 0)
    elif form.candidate_count:
        raise InputError(f"{events.name}: both a column and `candidate_count` count the candidates. Remove the key.")
    else:
        candidates = largest(context.candidate_counts)
    if (too_few := (candidates > 0) & (candidates < rows)).any():
        raise InputError(
            f"{events.name}: a request shows {rows[too_few][0]:,} items, but its `candidate_count` is "
            f"{candidates[too_few][0]:,}. Count all that it could have shown, with those that it did."
        )
    table = pd.DataFrame({"lengths": lengths, "rows": rows, "drawn": drawn, "candidates": candidates}).astype(np.int32)
    groups = table.groupby(list(table))
    distinct = groups.size().index.to_frame().to_numpy()
    shape_of_request = groups.ngroup().to_numpy(np.min_scalar_type(len(distinct)))
    return RequestShapes(*distinct.T, slots=slots), shape_of_request  # type: ignore[misc]


def _sampled(columns: dict[str, Array]) -> pd.DataFrame:
    """Keep all rows of some users, who are chosen by a hash so that the file's order does not matter."""
    rows_by_user = np.bincount(columns["user"])
    order = np.argsort(pd.util.hash_array(np.arange(len(rows_by_user))))
    is_chosen = np.zeros(len(order), bool)
    is_chosen[order] = np.cumsum(rows_by_user[order]) - rows_by_user[order] < SAMPLED_ROWS
    chosen = is_chosen[columns["user"]]
    return pd.DataFrame({name: column[chosen] for name, column in columns.items()})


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
    users, items, clicks, positions, is_random, is_late, lots, propensities, shapes = by_row
    keys = cell_keys(users, items, item_count)
    keys *= int(positions.max()) + 1
    keys += positions
    keys *= LOTS
    keys += lots
    for flag in clicks, is_random, is_late:
        keys <<= 1
        keys += flag
    order = np.lexsort((shapes, keys) if propensities is None else (shapes, propensities, keys))
    keys.sort()
    differs = keys[1:] != keys[:-1]
    del keys
    differs |= np.diff(shapes[order]) != 0
    if propensities is not None:
        differs |= np.diff(propensities[order]) != 0
    starts = np.flatnonzero(np.append(True, differs))
    counts = np.diff(starts, append=len(order)).astype(np.float32)
    order = order[starts]
    return [*(None if column is None else column[order] for column in by_row), counts]
