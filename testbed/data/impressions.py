"""What was shown, clicked or not."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from scipy import sparse

from testbed.core.arrays import Array
from testbed.data.cells import Listed, cell_keys


@dataclass(frozen=True)
class Impressions:
    """Rows in order of user and item. Each stands for `counts` impressions that are alike.

    `seen` is the chance that such an impression was looked at, and `theta` what weights it, if that is known.
    `requests` has each user's number of requests, of which each draws relevance anew.
    """

    users: Array
    items: Array
    clicks: Array
    seen: Array
    theta: Array | None
    counts: Array
    requests: Array

    def only(self, kept: Array | slice) -> Self:
        by_row = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "requests"}
        return replace(self, **{name: column[kept] for name, column in by_row.items() if column is not None})

    @property
    def shares(self) -> Array:
        """Each row's count as a share of its user's requests."""
        return self.counts / self.requests[self.users]

    def cell_starts(self) -> Array:
        """Each cell's first row."""
        changes = (self.users[1:] != self.users[:-1]) | (self.items[1:] != self.items[:-1])
        return np.flatnonzero(np.append(True, changes)[: len(self.users)])

    def by_cell(self, values: Array, item_count: int) -> Listed:
        """Each cell's sum of these values of the rows."""
        starts = self.cell_starts()
        keys = cell_keys(self.users[starts], self.items[starts], item_count)
        return Listed(keys, np.add.reduceat(values, starts), np.zeros(item_count, values.dtype))

    def pattern(self, item_count: int) -> sparse.csr_array:
        """Ones at the cells that have a row."""
        starts = self.cell_starts()
        indptr = np.searchsorted(self.users[starts], np.arange(len(self.requests) + 1)).astype(np.int32)
        layout = np.ones(len(starts), np.float32), self.items[starts], indptr
        return sparse.csr_array(layout, (len(self.requests), item_count))

    def effective_theta(self, item_count: int) -> Listed | None:
        """Give θ for methods that know only whether a cell was ever clicked: its inverse is ΣY/θ per request.

        At a click it may pass 1. Other cells take their item's average.
        """
        if self.theta is None:
            return None
        clicked = self.only(self.clicks)
        weights = clicked.by_cell(clicked.shares / clicked.theta, item_count)
        totals = np.bincount(self.items, self.counts * self.theta, item_count)
        counts = np.bincount(self.items, self.counts, item_count)
        overall = totals.sum() / counts.sum() if counts.any() else 1.0
        return Listed(weights.keys, 1 / weights.values, np.where(counts > 0, totals / np.maximum(counts, 1), overall))
