"""Whole requests of a sample of users, and what they show of how the random rows were drawn."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from testbed.data.checks import Check, count_check, even_weights

SAMPLED_ROWS = 3_000_000
PERIODS = 20
# In standard deviations, how far requests with random rows may differ from the others.
LIKE_ENOUGH = 0.2


@dataclass(frozen=True, eq=False)
class RequestSample:
    """`rows` has the columns user, request, item, position, click and random, and time if the log has that."""

    rows: pd.DataFrame
    item_count: int

    @cached_property
    def requests(self) -> pd.DataFrame:
        """Each request's user and time, its `length` in rows, and how many of those were `drawn` at random."""
        columns = {"user": ("user", "first"), "length": ("item", "size"), "drawn": ("random", "sum")}
        return self.rows.groupby("request").agg(**columns, **{"time": ("time", "min")} if self.has_times else {})

    @property
    def has_times(self) -> bool:
        return "time" in self.rows

    @cached_property
    def every_user(self) -> Check:
        """How often two requests of one user both have random rows, over what one rate for all users gives."""
        by_user = (self.requests.drawn > 0).groupby(self.requests.user).agg(["sum", "size"]).to_numpy(float)
        explored, requests = by_user.T
        rate = explored.sum() / max(requests.sum(), 1)
        expected = rate**2 * _pairs(requests)
        return count_check(_pairs(explored), expected, even_weights(expected), most=1.1)

    @cached_property
    def like_requests(self) -> Check:
        """1 plus the most that requests with random rows differ from the others, in length, time or user's activity."""
        requests = self.requests
        explored = requests.drawn > 0
        if explored.all() or not explored.any():
            return Check()
        traits = [requests.length]
        if self.has_times:
            traits.append(requests.time.rank())
        if not self.every_user.fails:
            traits.append(np.log(requests.groupby("user").user.transform("size")))
        gaps = [
            abs(each[explored].mean() - each[~explored].mean()) / each.std() for each in traits if each.nunique() > 1
        ]
        error = np.sqrt(1 / explored.sum() + 1 / (~explored).sum())
        return Check(1 + max(gaps, default=0), error, most=1 + LIKE_ENOUGH)

    @cached_property
    def whole_catalogue(self) -> Check:
        """How often two random rows of one user show the same item, over how often any two do."""
        check = self._repeats_within(self._random_rows.user)
        if check.status == "unchecked" and (by_policy := self._meetings_with_policy()).status != "unchecked":
            return by_policy
        return check

    @cached_property
    def steady_catalogue(self) -> Check:
        """How often two random rows of one period show the same item, over how often any two do."""
        if not self.has_times:
            return Check()
        times = self._random_rows.time
        return self._repeats_within((times.rank(method="min") - 1) * PERIODS // len(times))

    @property
    def pool_size(self) -> float | None:
        """About how many items a user's random rows are drawn from, if that is clearly not all."""
        return 1 / (self.whole_catalogue.value * self._repeat_rate) if self.whole_catalogue.fails else None

    def inserts_avoid_slate(self, draw_chance: float) -> bool:
        """Tell whether an inserted item is drawn from outside the policy's slate, or from all candidates alike.

        In the first case it is seldom an item that the policy shows its user in other requests.
        """
        requests = self.requests
        is_mixed = (requests.drawn > 0) & (requests.drawn < requests.length)
        if not is_mixed.any():
            return True
        by_policy = ~self.rows.random
        others = requests.user.value_counts().reindex(self.rows.user).to_numpy() - 1
        elsewhere = by_policy.groupby([self.rows.user, self.rows.item]).transform("sum") - by_policy
        usual = elsewhere / np.maximum(others, 1)
        in_mixed = is_mixed.reindex(self.rows.request).to_numpy() & (others > 0)
        if not in_mixed.any():
            return True
        slate = requests.length[is_mixed].mean()
        overlap = usual[in_mixed & by_policy].mean()
        return bool(usual[in_mixed & ~by_policy].mean() <= slate * draw_chance * (1 - overlap / 2))

    @cached_property
    def _random_rows(self) -> pd.DataFrame:
        return self.rows[self.rows.random]

    @cached_property
    def _repeat_rate(self) -> float:
        rows = self._random_rows
        pairs = _pairs(len(rows)) - _pairs(self.requests.drawn).sum()
        return _pairs(rows.item.value_counts()).sum() / max(pairs, 1)

    def _repeats_within(self, groups: pd.Series) -> Check:
        rows = self._random_rows
        if rows.empty:
            return Check()
        repeats, in_one_request = (
            _pairs(rows.groupby([groups.rename("group"), column]).size()).groupby("group").sum().to_numpy()
            for column in ("item", "request")
        )
        pairs = _pairs(rows.groupby(groups).size()).to_numpy() - in_one_request
        # An inserted item is none of those that the policy shows beside it.
        beside = (self.requests.length - self.requests.drawn)[self.requests.drawn > 0].mean()
        expected = pairs * self._repeat_rate
        return count_check(
            repeats, expected, even_weights(expected), most=1.05 / max(1 - beside / self.item_count, 0.5)
        )

    def _meetings_with_policy(self) -> Check:
        """Where few users get two random slates, count the random rows with an item that the policy showed them too.

        Clicked rows are left out, because a policy may learn from those.
        """
        drawn = self._random_rows[~self._random_rows.click]
        by_policy = self.rows.loc[~self.rows.random, ["user", "item"]].drop_duplicates()
        users = self.rows.user.max() + 1
        shares = np.bincount(drawn.item, minlength=self.item_count) / max(len(drawn), 1)
        probabilities = np.bincount(by_policy.user, shares[by_policy.item], users)
        expected = np.bincount(drawn.user, minlength=users) * probabilities
        meetings = np.bincount(drawn.merge(by_policy).user, minlength=users)
        return count_check(meetings, expected, even_weights(expected), most=1.25)


def _pairs(counts: pd.Series | float) -> pd.Series:
    return counts * (counts - 1.0) / 2
