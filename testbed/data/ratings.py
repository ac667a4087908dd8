"""Cells whose outcome is known, because they were rated."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from testbed.core.arrays import Array
from testbed.data.impressions import Impressions

# Where a yes or a no is needed, a rating this far up its scale is a yes. On five stars that is 4.
LIKED = 0.75


class Scale(NamedTuple):
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"

    @property
    def span(self) -> float:
        return self.high - self.low

    @property
    def liked(self) -> float:
        return self.low + LIKED * self.span

    def outcomes(self, ratings: Array) -> Array:
        """Put ratings between 0 and 1."""
        return (ratings - self.low) / self.span


@dataclass(frozen=True)
class Ratings:
    """Each cell comes once, with an outcome from 0 to 1."""

    users: Array
    items: Array
    outcomes: Array

    @classmethod
    def of(cls, rows: Impressions) -> Self:
        """Undo `impressions`."""
        starts = rows.cell_starts()
        clicks, shown = (np.add.reduceat(each, starts) for each in (rows.counts * rows.clicks, rows.counts))
        return cls(rows.users[starts], rows.items[starts], clicks / shown)

    def only(self, kept: Array | slice) -> Self:
        return replace(self, users=self.users[kept], items=self.items[kept], outcomes=self.outcomes[kept])

    def impressions(self, user_count: int, theta: Array | None) -> Impressions:
        """A rated cell was shown. An outcome y counts as y of a click and 1 − y of none, so any loss is its mean."""
        counts = np.column_stack([1 - self.outcomes, self.outcomes])
        cells, clicks = np.nonzero(counts)
        return Impressions(
            self.users[cells],
            self.items[cells],
            clicks == 1,
            seen=np.ones(len(cells)),
            theta=None if theta is None else theta[cells],
            counts=counts[cells, clicks],
            requests=np.ones(user_count),
        )


@dataclass(frozen=True)
class RandomSample:
    """A `share` of the randomly exposed cells, in a random order, so that the first few are a random sample too."""

    ratings: Ratings
    share: float

    def first(self, share: float) -> "RandomSample":
        count = round(len(self.ratings.users) * share / self.share)
        return RandomSample(self.ratings.only(slice(max(count, 1))), share)
