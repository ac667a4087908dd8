"""From events to clicks: apply the threshold, merge repeated events, and say what was read."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError
from scipy import sparse

from testbed.arrays import Array
from testbed.data.cells import Listed
from testbed.data.columns import STAR_NAMES, plain
from testbed.data.events import Events, LogFormat, read_events
from testbed.data.files import as_input
from testbed.data.observed import Observed
from testbed.errors import InputError
from testbed.kinds import explain

STAR_THRESHOLD = 4.0


class ClickFormat(LogFormat):
    threshold: float | None = None
    """The least value that is a click; by default 4 for star ratings. Feedback of 0 or 1 needs none."""


@dataclass(frozen=True)
class Pairs:
    """Distinct user–item pairs, by sorted `user × items + item`. A pair is a click if any of its events is."""

    keys: Array
    clicked: Array
    propensities: Array | None
    note: str

    def matrix(self, chosen: Array, shape: tuple[int, int]) -> sparse.csr_array:
        """Ones at the chosen pairs, which are already in CSR order."""
        keys = self.keys[chosen]
        indptr = np.searchsorted(keys, np.arange(shape[0] + 1) * shape[1]).astype(np.int32)
        keys %= shape[1]
        return sparse.csr_array((np.ones(len(keys), np.float32), keys.astype(np.int32), indptr), shape)

    def observed(self, user_ids: pd.Index, item_ids: pd.Index) -> Observed:
        shape = len(user_ids), len(item_ids)
        clicks = self.matrix(self.clicked, shape)
        if self.propensities is None:
            return Observed(clicks, user_ids, item_ids)
        return Observed(clicks, user_ids, item_ids, logged(self.keys, self.propensities, shape[1]))


def logged(keys: Array, propensities: Array, items: int) -> Listed:
    """Some models need θ for cells that the log never mentions; those get their item's average."""
    by_item = pd.Series(propensities).groupby(keys % items).mean()
    fallback = by_item.reindex(range(items), fill_value=propensities.mean() if len(keys) else 1.0).to_numpy()
    return Listed(keys, propensities, fallback)


def read_log(source: Any, threshold: float | None = None, **options: Any) -> Observed:
    """Clicks from a file, a DataFrame or a matrix. Options: `columns`, `separator`, `header` and `layout`.

    A table has a row per event. A matrix is users × items, with 0 for no rating. A value of at least `threshold` is
    a click.

    >>> read_log(np.array([[5, 0, 2], [0, 4, 3]]), threshold=3).clicks.toarray().tolist()
    [[1.0, 0.0, 0.0], [0.0, 1.0, 1.0]]
    """
    try:
        form = ClickFormat(threshold=threshold, **options)
    except ValidationError as error:
        raise InputError(
            "\n".join(f"{'.'.join(map(str, found['loc']))}: {explain(found)}" for found in error.errors())
        ) from None
    events = read_events(as_input(source), form)
    require_values([events], form.threshold)
    pairs = to_pairs(events, form.threshold, events.user_ids, events.item_ids)
    return replace(pairs.observed(events.user_ids, events.item_ids), note=pairs.note)


def _threshold(events: Events, given: float | None) -> float | None:
    """Yes-or-no feedback needs no threshold, and star ratings have a customary one."""
    if events.values is None:
        return None
    if ((events.values == 0) | (events.values == 1)).all() and (given is None or given > 1):
        return 1.0
    low, high = events.values.min(), events.values.max()
    stars = plain(events.value_name or "rating") in STAR_NAMES and low >= 0 and STAR_THRESHOLD <= high <= 5
    if given is None and not stars:
        raise InputError(
            f"{events.name}: {events.value_name or 'the feedback'} runs from {low:g} to {high:g}. Set `threshold` "
            "to the least value that counts as a click, or `columns.value` to none if every row is one."
        )
    return STAR_THRESHOLD if given is None else given


def require_values(sources: list[Events], threshold: float | None) -> None:
    if threshold is not None and all(events.values is None for events in sources):
        raise InputError(f"{sources[0].name} has no column for `threshold`. Name one with `columns.value`.")


def to_pairs(events: Events, threshold: float | None, user_ids: pd.Index, item_ids: pd.Index) -> Pairs:
    threshold = _threshold(events, threshold)
    keys = user_ids.get_indexer(events.user_ids)[events.users] * len(item_ids)
    keys += item_ids.get_indexer(events.item_ids).astype(np.int32)[events.items]
    rows, propensities = len(keys), None
    if events.values is None and events.propensities is None:
        keys.sort()
        keys = keys[np.append(True, keys[1:] != keys[:-1])]
        clicked = np.ones(len(keys), bool)
    else:
        order = np.argsort(keys)
        keys.sort()
        starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[:rows])
        passed = np.ones(rows, bool) if events.values is None or threshold is None else events.values >= threshold
        keys, clicked = keys[starts], np.logical_or.reduceat(passed[order], starts)
        if events.propensities is not None:
            propensities = np.maximum.reduceat(events.propensities[order], starts)
    rule = "every row is a click" if events.values is None else f"a value of at least {threshold:g} is a click"
    note = (
        f"{events.name}: {events.description}. {rows:,} rows, {len(events.user_ids):,} users, "
        f"{len(events.item_ids):,} items, {clicked.sum():,} clicks ({rule})."
    )
    if repeats := rows - len(keys):
        kept = "" if propensities is None else ", keeping the largest propensity"
        note += f" {repeats:,} rows repeat a pair and were merged{kept}."
    return Pairs(keys, clicked, propensities, note)
