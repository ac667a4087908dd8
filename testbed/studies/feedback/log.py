"""A loop's log so far. Rows that are alike are counted, so that its size is bounded by the cells, not the rounds."""

from dataclasses import replace

import numpy as np

from testbed.core.arrays import Array
from testbed.data.cells import cell_keys
from testbed.data.impressions import Impressions
from testbed.data.observed import Observed

ROW = np.dtype([("cell", np.int64), ("click", bool), ("seen", float), ("theta", float)])


def rows_of(cells: Array, clicks: Array, seen: Array, theta: Array) -> Array:
    """Pack one round's impressions into rows, sorted by cell. A request shows no cell twice."""
    return np.rec.fromarrays([cells, clicks, seen, theta], ROW)[np.argsort(cells)].view(ROW, np.ndarray)


class LoopLog:
    """The first draw counts as one request of each user, like every round after it."""

    def __init__(self, first: Observed) -> None:
        shown = first.require_impressions()
        assert shown.theta is not None
        cells = cell_keys(shown.users, shown.items, first.shape[1])
        self.rows = rows_of(cells, shown.clicks, shown.seen, shown.theta)
        self.counts = shown.counts.copy()
        self.first = first
        self.requests = 1

    def add_round(self, rows: Array) -> None:
        places = np.searchsorted(self.rows, rows)
        known = places < len(self.rows)
        known[known] = self.rows[places[known]] == rows[known]
        self.counts[places[known]] += 1
        self.rows = np.insert(self.rows, places[~known], rows[~known])
        self.counts = np.insert(self.counts, places[~known], 1)
        self.requests += 1

    def observed(self) -> Observed:
        """Read it like any log of impressions: a cell is clicked if it ever was, and its θ gives the mean of Y/θ."""
        if self.requests == 1:
            return self.first
        user_count, item_count = self.first.shape
        users, items = (part.astype(np.int32) for part in np.divmod(self.rows["cell"], item_count))
        clicks, seen, theta = (self.rows[name].copy() for name in ("click", "seen", "theta"))
        shown = Impressions(users, items, clicks, seen, theta, self.counts.copy(), np.full(user_count, self.requests))
        clicked = shown.only(clicks).pattern(item_count)
        return replace(self.first, clicks=clicked, theta=shown.effective_theta(item_count), impressions=shown)
