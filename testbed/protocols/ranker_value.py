"""What a ranker would earn, from the rows that happen to show its items.

A row at position j with chance p, whose item the ranker puts at rank ρ, stands for Y·c(ρ)/(p·eⱼ). The credit c is the
chance of a look for clicks, and the discount for a DCG. The support, Σc(ρ)/p over all the credit that the ranker hands
out, needs no clicks and should be 1. Dividing by it gives the self-normalised estimate.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import ndtri

from testbed.core.arrays import Array, Values
from testbed.core.intervals import LEVEL, Interval, interval
from testbed.data.cells import cell_keys
from testbed.data.impression_log import ImpressionLog
from testbed.protocols.weighted_rows import WeightedRows

# In a ranker's list: the list has ended, or it has an item that the log never shows.
NO_ITEM, UNLOGGED = -1, -2
LARGEST_RATIO = 1e6
ESTIMATORS = "snips", "ips", "dr"


@dataclass(frozen=True)
class Jackknife:
    """`values` has an estimate, and then the same without each group of users.

    `step_up` and `step_down` are what one more typical click, drawn or not, would add to it or take from it.
    """

    values: Array
    step_up: float = 0.0
    step_down: float = 0.0

    def __sub__(self, other: "Jackknife") -> "Jackknife":
        return Jackknife(self.values - other.values, self.step_up + other.step_down, self.step_down + other.step_up)

    @property
    def estimate(self) -> float:
        return float(self.values[0])

    @property
    def error(self) -> float:
        return float(np.sqrt((len(self.values) - 2) * self.values[1:].var()))

    def interval(self) -> Interval:
        without = self.values[1:]
        if len(without) < 2 or not np.isfinite(self.values).all():
            return Interval(self.estimate)
        pseudo_values = self.estimate + (len(without) - 1) * (without.mean() - without)
        square = ndtri(1 - LEVEL / 2) ** 2
        return interval(pseudo_values, down=square * self.step_down, up=square * self.step_up)

    def ratio_bounds(self, other: Self) -> tuple[float, float]:
        """Give Fieller's interval of self / other: each ratio r for which self − r·other may be 0."""

        def gap(ratio: float) -> Interval:
            return (self - Jackknife(ratio * other.values, ratio * other.step_up, ratio * other.step_down)).interval()

        if not other.estimate > 0:
            return np.nan, np.nan
        middle = self.estimate / other.estimate
        if not gap(middle).ci_low < 0 < gap(middle).ci_high:
            return middle, middle
        low = brentq(lambda ratio: gap(ratio).ci_low, 0, middle) if gap(0).ci_low > 0 else 0.0
        is_bounded = gap(LARGEST_RATIO).ci_high < 0
        return low, brentq(lambda ratio: gap(ratio).ci_high, middle, LARGEST_RATIO) if is_bounded else np.inf


@dataclass(frozen=True)
class Lists:
    """A ranker's lists, with an entry for each user and rank, so that one long list costs only its own length."""

    users: Array
    ranks: Array
    items: Array

    @classmethod
    def of_matrix(cls, items: Array) -> Self:
        """`items` is users × ranks."""
        users, ranks = np.nonzero(items != NO_ITEM)
        return cls(users, ranks, items[users, ranks])

    def matches(self, log: ImpressionLog) -> tuple[Array, Array]:
        """Find the rows whose item is in their user's list, and its rank."""
        is_logged = self.items != UNLOGGED
        listed = cell_keys(self.users[is_logged], self.items[is_logged], len(log.item_ids))
        shown = cell_keys(log.users, log.items, len(log.item_ids))
        starts = np.searchsorted(shown, listed)
        counts = np.searchsorted(shown, listed, "right") - starts
        rows = np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)
        return rows, np.repeat(self.ranks[is_logged], counts)


@dataclass(frozen=True)
class Tally:
    """Sums from which a ranker's value follows for any position curve. Tallies of different rows add up.

    `matches` has sums over the rows that show a listed item, by group, rank and divisor. `slots` has, by group and
    rank, the `requests` that the ranker fills there, and the sum of its items' `guesses` at relevance.
    """

    matches: pd.DataFrame
    slots: pd.DataFrame

    def __add__(self, other: Self) -> "Tally":
        return Tally(self.matches.add(other.matches, fill_value=0), self.slots.add(other.slots, fill_value=0))

    def __mul__(self, factor: float) -> "Tally":
        return Tally(self.matches * factor, self.slots * factor)


@dataclass(frozen=True)
class Value:
    """`matches` is the number of equally weighted rows that would be as precise. `has_clicks` is about those rows."""

    snips: Jackknife
    ips: Jackknife
    dr: Jackknife
    support: Jackknife
    matches: float
    has_clicks: bool


def tally(
    weighted: WeightedRows, hits: Array, ranks: Array, lists: Lists, filled: Array, guesses: Array | None = None
) -> Tally:
    """Count the rows `hits`, whose items a ranker puts at `ranks`. Each entry of its `lists` is `filled` so many times.

    `guesses` is 2 × items: the relevance that DR imputes for the even groups of users, and for the odd ones.
    """
    rows = weighted.rows
    groups = weighted.groups[rows.users[hits]]
    guesses = np.zeros((2, len(rows.item_ids))) if guesses is None else guesses
    inverses = 1 / weighted.propensities[hits]
    weights = rows.counts[hits] * inverses
    sizes = weighted.group_count, int(ranks.max(initial=0)) + 1, weighted.divisors.shape[1]
    entries, keys = pd.factorize(np.ravel_multi_index((groups, ranks, weighted.divisor_of(hits)), sizes), sort=True)
    factors: dict[str, Values] = {"weights": 1, "clicks": rows.clicks[hits], "squares": inverses}
    factors["guesses"] = guesses[groups % 2, rows.items[hits]]
    index = pd.MultiIndex.from_arrays(np.unravel_index(keys, sizes), names=["group", "rank", "divisor"])
    sums = {name: np.bincount(entries, weights * factor, len(keys)) for name, factor in factors.items()}

    list_groups = weighted.groups[lists.users]
    imputed = np.where(lists.items == UNLOGGED, guesses.mean(), guesses[list_groups % 2, lists.items.clip(min=0)])
    slots = pd.DataFrame({"group": list_groups, "rank": lists.ranks, "requests": filled, "guesses": filled * imputed})
    return Tally(pd.DataFrame(sums, index, dtype=float), slots.groupby(["group", "rank"]).sum())


def value_of(counted: Tally, weighted: WeightedRows, credits: Array) -> Value:
    """Give the value per request. `credits` is by rank, or (1 + groups) × ranks if it is estimated too."""
    replicates = 1 + weighted.group_count
    credits = np.broadcast_to(credits, (replicates, credits.shape[-1]))
    groups, ranks, divisors = (counted.matches.index.get_level_values(level).to_numpy(int) for level in range(3))
    slot_groups, slot_ranks = (counted.slots.index.get_level_values(level).to_numpy(int) for level in range(2))
    weights, clicks, guesses, squares = counted.matches[["weights", "clicks", "guesses", "squares"]].to_numpy().T
    slots = counted.slots[["requests", "guesses"]].to_numpy()
    sums = np.empty((replicates, 5))
    for replicate in range(replicates):
        credit = credits[replicate, ranks] * (groups != replicate - 1)
        due, imputed = credits[replicate, slot_ranks] * (slot_groups != replicate - 1) @ slots
        earned = credit / weighted.divisors[replicate, divisors] @ clicks
        sums[replicate] = earned, credit @ weights, credit @ guesses, due, imputed
    earned, found, guessed, due, imputed = sums.T
    requests = weighted.replicated(np.arange(len(weighted.groups)), weighted.rows.requests)
    credit = credits[0, ranks]
    with np.errstate(divide="ignore", invalid="ignore"):
        support = found / due
        step = float(np.nan_to_num(credit**2 / weighted.divisors[0, divisors] @ squares / found[0] / requests[0]))
        ips = Jackknife(earned / requests, step)
        return Value(
            snips=Jackknife(ips.values / support, float(np.nan_to_num(step / support[0]))),
            ips=ips,
            dr=replace(ips, values=(imputed + earned - guessed) / requests),
            support=Jackknife(support),
            matches=float(np.nan_to_num(found[0] ** 2 / (credit**2 @ squares))),
            has_clicks=bool(earned[0] > 0),
        )
