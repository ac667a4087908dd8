"""From events to clicks: apply the threshold, merge repeated events, and say what was read."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from testbed.arrays import Array
from testbed.data.cells import Listed, cell_keys
from testbed.data.columns import plain
from testbed.data.events import Events, LogFormat, read_events
from testbed.data.files import as_input
from testbed.data.observed import Observed, click_matrix
from testbed.errors import InputError

STAR_THRESHOLD = 4.0


@dataclass(frozen=True)
class Pairs:
    """Distinct user–item pairs, by sorted `user × items + item`. A pair is a click if any of its events is."""

    keys: Array
    clicked: Array
    propensities: Array | None
    note: str

    def observed(self, user_ids: pd.Index, item_ids: pd.Index) -> Observed:
        shape = len(user_ids), len(item_ids)
        clicks = click_matrix(*np.divmod(self.keys[self.clicked], shape[1]), shape)
        if self.propensities is None:
            return Observed(clicks, user_ids, item_ids)
        # Some models need θ for cells that the log never mentions; those get their item's average.
        by_item = pd.Series(self.propensities).groupby(self.keys % shape[1]).mean()
        fallback = by_item.reindex(range(shape[1]), fill_value=self.propensities.mean()).to_numpy()
        return Observed(clicks, user_ids, item_ids, Listed(self.keys, self.propensities, fallback))


def read_log(source: Any, threshold: float | None = None, **options: Any) -> Observed:
    """Clicks from a file, a DataFrame or a matrix. Options: `columns`, `separator`, `header` and `layout`."""
    events = read_events(as_input(source), LogFormat(**options))
    threshold = choose_threshold([events], threshold)
    return to_pairs(events, threshold, events.user_ids, events.item_ids).observed(events.user_ids, events.item_ids)


def choose_threshold(sources: list[Events], given: float | None) -> float | None:
    """Without a given threshold, only yes-or-no feedback and star ratings have an obvious one."""
    valued = [(events, events.values) for events in sources if events.values is not None]
    if given is not None and not valued:
        raise InputError(f"{sources[0].name} has no column for `threshold`. Name one with `columns.value`.")
    if given is not None or not valued:
        return given
    if all(((values == 0) | (values == 1)).all() for _, values in valued):
        return 1.0
    for events, values in valued:
        low, high = values.min(initial=np.inf), values.max(initial=0)
        if plain(events.value_name or "rating") != "rating" or low < 0 or not STAR_THRESHOLD <= high <= 5:
            raise InputError(
                f"{events.name}: {events.value_name or 'the feedback'} runs from {low:g} to {high:g}. Set `threshold` "
                "to the least value that counts as a click, or `columns.value` to none if every row is one."
            )
    return STAR_THRESHOLD


def to_pairs(events: Events, threshold: float | None, user_ids: pd.Index, item_ids: pd.Index) -> Pairs:
    users, items = user_ids.get_indexer(events.user_ids), item_ids.get_indexer(events.item_ids)
    keys = cell_keys(users[events.users], items[events.items], len(item_ids))
    passed = np.ones(len(keys), bool) if events.values is None or threshold is None else events.values >= threshold
    order = np.argsort(keys)
    keys = keys[order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    clicked = np.logical_or.reduceat(passed[order], starts)
    propensities = None if events.propensities is None else np.maximum.reduceat(events.propensities[order], starts)
    rule = "every row is a click" if events.values is None else f"a value of at least {threshold:g} is a click"
    note = (
        f"{events.name}: {events.description}. {len(keys):,} rows, {len(events.user_ids):,} users, "
        f"{len(events.item_ids):,} items, {clicked.sum():,} clicks ({rule})."
    )
    if repeats := len(keys) - len(starts):
        kept = "" if propensities is None else ", keeping the largest propensity"
        note += f" {repeats:,} rows repeat a pair and were merged{kept}."
    return Pairs(keys[starts], clicked, propensities, note)
