"""How often each position is looked at, from rows whose items have nothing to do with their position."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from testbed.core.arrays import Array


@dataclass(frozen=True)
class PositionCounts:
    """Impressions and their clicks, with an entry for each length of slate and position that has some.

    Slates of different lengths may be different screens, with click rates of their own. So a position is compared
    with the top one only within a length, and the lengths are pooled as by Mantel and Haenszel.
    """

    lengths: Array
    positions: Array
    shown: Array
    clicked: Array
    size: int

    @classmethod
    def of(cls, lengths: Array, positions: Array, weights: Array, clicks: Array, size: int) -> tuple[Self, Array]:
        """Count these rows, and give each one's entry too. `size` is the number of positions."""
        entries, keys = pd.factorize(lengths.astype(np.int64) * size + positions, sort=True)
        shown, clicked = (np.bincount(entries, amounts, len(keys)) for amounts in (weights, weights * clicks))
        return cls(keys // size, keys % size, shown, clicked, size), entries

    def minus(self, shown: Array, clicked: Array) -> Self:
        return replace(self, shown=self.shown - shown, clicked=self.clicked - clicked)

    def at_top(self, values: Array) -> Array:
        """For each entry, the value of the top position's entry of the same length, or 0."""
        is_top = self.positions == self.positions.min(initial=self.size)
        return np.bincount(self.lengths[is_top], values[is_top], self.lengths.max(initial=0) + 1)[self.lengths]

    def summed(self, values: Array) -> Array:
        """For each position, the sum over the lengths that have both it and the top position."""
        comparable = (self.at_top(self.shown) > 0) & (self.shown > 0)
        return np.bincount(self.positions[comparable], values[comparable], self.size)

    def against_top(self, added_clicks: float = 0.0) -> Array:
        """Each position's click rate over the top one's, or NaN where they cannot be compared."""
        top_shown = self.at_top(self.shown)
        both = np.maximum(top_shown + self.shown, 1e-12)
        here = self.summed(self.clicked * top_shown / both) + added_clicks / 2
        at_top = self.summed(self.at_top(self.clicked) * self.shown / both) + added_clicks / 2
        return np.divide(
            here, at_top, out=np.full(self.size, np.nan), where=(self.summed(self.shown) > 0) & (at_top > 0)
        )

    def examination(self) -> Array:
        """Scale the curve so that the best position has 1.

        Half a click is added, so that none has 0. A position without rows is like the one above it.
        """
        rates = pd.Series(self.against_top(added_clicks=0.5)).ffill().bfill().fillna(1).to_numpy()
        return rates / rates.max()
