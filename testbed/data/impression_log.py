"""A log of impressions: what its random rows reveal, and the weights that follow."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from testbed.core.arrays import Array
from testbed.data.impressions import Impressions
from testbed.data.observed import Observed

UNIFORMITY_LEVEL = 0.001
LOTS = 100
ROW_COLUMNS = ("users", "items", "clicks", "positions", "is_random", "is_late", "lots", "propensities")


@dataclass(frozen=True)
class ImpressionLog:
    """Rows in order of user and item, each for `counts` impressions that are alike. Positions count from 0.

    `propensities` are the logged chances that a request shows the item. `is_late` marks the rows after a split by
    time, and `late_requests` counts theirs among each user's `requests`.

    The judging rows are dealt into `lots`, to be held out. A request stays together: if its other rows stayed in
    training, the judged item alone would lack it. Only where each user has one request are single rows dealt.
    """

    user_ids: pd.Index
    item_ids: pd.Index
    requests: Array
    late_requests: Array
    users: Array
    items: Array
    clicks: Array
    positions: Array
    is_random: Array
    is_late: Array
    lots: Array
    propensities: Array | None
    counts: Array
    upweight: float = 1.0

    @property
    def has_random_rows(self) -> bool:
        return bool(self.is_random.any())

    @property
    def judging_rows(self) -> Array:
        """A mask of the rows that models are tested on: the random ones, if there are any."""
        return self.is_random if self.has_random_rows else np.ones(len(self.users), bool)

    @property
    def lists_pairs_once(self) -> bool:
        """If true, a pair is in training or is judged, never both, so training's pairs must not be ranked."""
        return bool(self.requests.max() <= 1)

    def with_counts(self, counts: Array) -> Self:
        """The same rows with these counts, and without those whose count is 0."""
        kept = counts > 0
        columns = {name: getattr(self, name) for name in ROW_COLUMNS}
        kept_columns = {name: column[kept] for name, column in columns.items() if column is not None}
        return replace(self, **kept_columns, counts=counts[kept])

    def without(self, lots: Array) -> Self:
        """Hold out these lots. The judging rows that are left count for more, so that no propensity changes."""
        upweight = LOTS / (LOTS - len(lots))
        factors = np.where(self.judging_rows, np.isin(self.lots, lots, invert=True) * np.float32(upweight), 1)
        return replace(self.with_counts(self.counts * factors), upweight=upweight)

    def only(self, lots: Array) -> Self:
        """The judging rows in these lots."""
        return self.with_counts(self.counts * (self.judging_rows & np.isin(self.lots, lots)))

    def period(self, late: bool) -> Self:
        requests = self.late_requests if late else self.requests - self.late_requests
        return replace(self.with_counts(self.counts * (self.is_late == late)), requests=requests)

    def random_by_position(self) -> tuple[Array, Array]:
        """The random rows at each position, and their clicks."""
        random = self.is_random
        size = int(self.positions.max(initial=0)) + 1
        shown = np.bincount(self.positions[random], self.counts[random], size)
        return shown, np.bincount(self.positions[random], (self.counts * self.clicks)[random], size)

    @cached_property
    def looks(self) -> Array:
        """For each position, its random rows' click rate over the top one's; 1 without random rows.

        Half a click is added, so that none is 0. A position without random rows is like the one above it.
        """
        shown, clicked = self.random_by_position()
        rates = pd.Series((clicked + 0.5) / (shown + 1)).where(shown > 0).ffill().bfill().fillna(1).to_numpy()
        return np.minimum(rates / rates[0], 1)

    @cached_property
    def random_shares(self) -> Array:
        """Each item's share of the random rows: equal, unless the rows clearly say otherwise."""
        shown = np.bincount(self.items[self.is_random], self.counts[self.is_random], len(self.item_ids))
        # Rows that count for more after a hold-out vary more.
        statistic = np.square(shown - shown.mean()).sum() / max(shown.mean(), 1e-12) / self.upweight
        is_uniform = len(shown) < 2 or chdtrc(len(shown) - 1, statistic) > UNIFORMITY_LEVEL
        return np.full(len(shown), 1 / len(shown)) if is_uniform else shown / shown.sum()

    def chances(self, rows: Impressions) -> Array | None:
        """Give the chance that a request shows each row's item.

        If it is not logged, it is how often the policy showed the item, plus what random rows add.
        """
        if self.propensities is not None or not self.has_random_rows:
            return self.propensities
        starts = rows.cell_starts()
        by_policy = np.add.reduceat(rows.shares * ~self.is_random, starts)
        by_chance = self.counts[self.is_random].sum(dtype=float) / self.requests.sum() * self.random_shares
        return np.repeat(by_policy, np.diff(starts, append=len(self.users))) + by_chance[self.items]

    def impressions(self) -> Impressions:
        seen = self.looks.astype(np.float32)[self.positions]
        rows = Impressions(self.users, self.items, self.clicks, seen, None, self.counts, np.maximum(self.requests, 1))
        return rows if (chances := self.chances(rows)) is None else replace(rows, theta=chances * seen)

    def observed(self) -> Observed:
        """A log of nothing but clicks does not say what else was shown, so it gives only its weights."""
        rows = self.impressions()
        items = len(self.item_ids)
        clicks = rows.only(rows.clicks).pattern(items)
        shown = None if self.clicks.all() else rows
        return Observed(clicks, self.user_ids, self.item_ids, rows.effective_theta(items), impressions=shown)
