"""From events to clicks: apply the threshold, merge repeated events, and say what was read."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from testbed.core.arrays import Array
from testbed.core.errors import InputError, printable
from testbed.core.kinds import validated
from testbed.core.seeds import Seed
from testbed.data.cells import Listed
from testbed.data.impression_log import ImpressionLog
from testbed.data.observed import Observed
from testbed.data.ratings import Ratings
from testbed.data.request_ids import NAME_REQUESTS
from testbed.data.requests import Late, gather
from testbed.data.thresholds import threshold_of
from testbed.readers.events import Events, read_events
from testbed.readers.files import InputFile, as_input
from testbed.readers.formats import ClickFormat


@dataclass(frozen=True)
class Pairs:
    """Distinct user–item pairs, by sorted `user × items + item`. A pair is a click if any of its events is."""

    keys: Array
    clicked: Array
    propensities: Array | None
    note: str
    # Set for ratings, and for a test that repeats pairs.
    outcomes: Array | None = None

    def ratings(self, item_count: int) -> Ratings:
        users, items = (part.astype(np.int32) for part in np.divmod(self.keys, item_count))
        return Ratings(users, items, 1.0 * self.clicked if self.outcomes is None else self.outcomes)

    def matrix(self, chosen: Array, shape: tuple[int, int]) -> sparse.csr_array:
        """Ones at the chosen pairs, which are already in CSR order."""
        keys = self.keys[chosen]
        indptr = np.searchsorted(keys, np.arange(shape[0] + 1) * shape[1]).astype(np.int32)
        keys %= shape[1]
        return sparse.csr_array((np.ones(len(keys), np.float32), keys.astype(np.int32), indptr), shape)

    def observed(self, user_ids: pd.Index, item_ids: pd.Index) -> Observed:
        shape = len(user_ids), len(item_ids)
        clicks = self.matrix(self.clicked, shape)
        theta = None if self.propensities is None else logged(self.keys, self.propensities, shape[1])
        rated = None if self.outcomes is None else self.ratings(shape[1]).impressions(shape[0], self.propensities)
        return Observed(clicks, user_ids, item_ids, theta, impressions=rated)


def logged(keys: Array, propensities: Array, items: int) -> Listed:
    """Some models need θ for cells that the log never mentions; those get their item's average."""
    by_item = pd.Series(propensities).groupby(keys % items).mean()
    fallback = by_item.reindex(range(items), fill_value=propensities.mean() if len(keys) else 1.0).to_numpy()
    return Listed(keys, propensities, fallback)


def read_log(source: Any, threshold: float | None = None, **options: Any) -> Observed:
    """Clicks from a file, a DataFrame or a matrix.

    A table has a row per event. A matrix is users × items, with 0 for no rating. A value of at least `threshold` is
    a click. Options are `columns`, `clicks`, `where`, `separator`, `header`, `layout`, `repeats`,
    `impressions`, `propensity_of` and `candidate_count`. The result's `note` says what was read. An ambiguous file is
    refused with the option that settles it.

    >>> read_log(np.array([[5, 0, 2], [0, 4, 3]]), threshold=3).clicks.toarray().tolist()
    [[1.0, 0.0, 0.0], [0.0, 1.0, 1.0]]
    """
    form = validated(ClickFormat, threshold=threshold, **options)
    return read_clicks(as_input(source), form)


def read_clicks(file: InputFile, form: ClickFormat) -> Observed:
    events = read_events(file, form, clicks=form.clicks or ())
    require_values([events], form)
    if events.context:
        log, note = to_impressions(events, form, events.user_ids, events.item_ids)
        return replace(log.observed(), note=note)
    pairs = to_pairs(events, form, events.user_ids, events.item_ids)
    return replace(pairs.observed(events.user_ids, events.item_ids), note=pairs.note)


def require_values(sources: list[Events], form: ClickFormat) -> None:
    if (form.threshold is not None or form.clicks) and all(events.values is None for events in sources):
        key = "clicks" if form.clicks else "threshold"
        raise InputError(f"{sources[0].name} has no column for `{key}`. Name one with `columns.value`.")


def _note(events: Events, threshold: float, clicks: int) -> str:
    rule = "every row is a click" if events.values is None else f"a value of at least {threshold:g} is a click"
    users = f"{len(events.user_ids):,}" if not events.context or events.context.has_users else "no"
    return (
        f"{events.name}: {events.description}. {len(events.users):,} rows, {users} users, "
        f"{len(events.item_ids):,} items, {clicks:,} clicks ({events.rule or rule})."
    )


def to_impressions(
    events: Events, form: ClickFormat, user_ids: pd.Index, item_ids: pd.Index, late: Late = None
) -> tuple[ImpressionLog, str]:
    """The log, and a note on what was read."""
    threshold = threshold_of(events, form)
    clicks = np.ones(len(events.users), bool) if events.values is None else events.values >= events.precision(threshold)
    log, note = gather(events, clicks, user_ids, item_ids, form, late)
    return log, printable(f"{_note(events, threshold, clicks.sum())} {note}")


def to_pairs(events: Events, form: ClickFormat, user_ids: pd.Index, item_ids: pd.Index, is_test: bool = False) -> Pairs:
    threshold = threshold_of(events, form)
    keys = user_ids.get_indexer(events.user_ids)[events.users] * len(item_ids)
    keys += item_ids.get_indexer(events.item_ids).astype(np.int32)[events.items]
    rows = len(keys)
    propensities = outcomes = None
    if events.values is None and events.propensities is None:
        keys.sort()
        keys = keys[np.append(True, keys[1:] != keys[:-1])]
        clicked = np.ones(len(keys), bool)
    else:
        order = np.argsort(keys)
        keys.sort()
        starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[:rows])
        passed = np.ones(rows, bool) if events.values is None else events.values >= events.precision(threshold)
        keys = keys[starts]
        clicked = np.logical_or.reduceat(passed[order], starts)
        if is_test and len(keys) < rows:
            outcomes = _of_one_showing(passed[order], starts, has_words=bool(events.rule))
        if events.propensities is not None:
            propensities = np.maximum.reduceat(events.propensities[order], starts)
    note = _note(events, threshold, clicked.sum())
    if repeats := rows - len(keys):
        if propensities is not None and form.repeats is None:
            raise InputError(
                f"{events.name}: {repeats:,} rows repeat a pair, and each must be weighted by how many requests its "
                f"user made. {NAME_REQUESTS}. Only if a propensity is already the pair's chance to be seen at least "
                "once in the whole log, set `repeats: merge`."
            )
        kept = "" if propensities is None else ", keeping the largest propensity"
        note += f" {repeats:,} rows repeat a pair and were merged{kept}."
    return Pairs(keys, clicked, propensities, printable(note), outcomes)


def _of_one_showing(passed: Array, starts: Array, has_words: bool) -> Array | None:
    """Draw one row's outcome for each pair. "A click in any row" would overstate a random sample's click rate.

    Where each click is an event beside its impression's row, those rows are one showing, and the merged pairs stand.
    """
    rates = np.add.reduceat(passed, starts, dtype=float) / np.diff(starts, append=len(passed))
    if has_words and rates.max() < 1:
        return None
    return 1.0 * (Seed(0).generator("repeated rows").random(len(rates)) < rates)
