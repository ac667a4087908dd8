"""Items' mean relevance as a power of their click rate, fitted to a random sample.

A click rate is exposure × relevance. If relevance goes as rate^slope, exposure goes as rate^(1 − slope).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import betaln

from testbed.core.arrays import Array
from testbed.data.observed import item_clicks
from testbed.data.ratings import LIKED, Ratings

SLOPES = np.linspace(-1, 2, 121)
RATE_POINTS = 120
EM_STEPS = 60
# The sample may cover only a part of the catalogue, and the prior of the rates must be that part's.
UNSAMPLED_WEIGHT = 0.02
# The line counts for this many random rows of an item, at least and at most.
LINE_WEIGHTS = 1.0, 1000.0
# With a row or two for each item the likelihood is flat in that weight, and a log-normal prior settles it.
USUAL_WEIGHT, WEIGHT_SPREAD = 20.0, 1.5
MEANS = 1e-6, 0.99
# One over the prior variances of the level, the slope and the bend that are added to the line.
BEND_PENALTIES = np.array([0, 1, 10.0])
NEWTON_STEPS = 12


@dataclass(frozen=True)
class PopularityLine:
    """For each item: its `clicks` among the log's `users`, its random `rows`, and how many of those were `liked`."""

    users: int
    clicks: Array
    rows: Array
    liked: Array

    @classmethod
    def of(cls, clicks: sparse.csr_array, sample: Ratings) -> Self:
        users, items = clicks.shape
        rows, liked = (np.bincount(sample.items, each, items) for each in (None, sample.outcomes >= LIKED))
        return cls(users, item_clicks(clicks), rows, liked)

    @cached_property
    def _is_on_line(self) -> Array:
        """An item without a click may be new, or filtered out of the log. A few such would decide the slope."""
        has_clicks = self.clicks > 0
        return has_clicks if self.liked[has_clicks].any() else np.ones(len(has_clicks), bool)

    @cached_property
    def _on_line(self) -> tuple[Array, Array]:
        """The rows, and the liked ones, that the line is fitted to."""
        return self.rows * self._is_on_line, self.liked * self._is_on_line

    @cached_property
    def _by_count(self) -> tuple[Array, Array]:
        """The distinct counts of clicks, and each item's place among them."""
        return np.unique(self.clicks, return_inverse=True)

    @cached_property
    def _posterior(self) -> tuple[Array, Array]:
        """A grid of click rates, and their chances given each distinct count, by empirical Bayes.

        A small count is mostly noise. Taken for the rate it would flatten the slope, and so overstate exposure.
        """
        counts, places = self._by_count
        lowest = max(counts[0] - 2 * np.sqrt(counts[0]), 0.05)
        rates = np.geomspace(lowest, counts[-1] + 0.5, RATE_POINTS) / (self.users + 1)
        logs = np.outer(counts, np.log(rates)) + np.outer(self.users - counts, np.log1p(-rates))
        likelihood = np.exp(logs - logs.max(axis=1, keepdims=True))
        weights = np.bincount(places, (self.rows > 0) + UNSAMPLED_WEIGHT)
        prior = np.ones(RATE_POINTS)
        for _ in range(EM_STEPS):
            prior = prior * (weights / (likelihood @ prior) @ likelihood)
        posterior = likelihood * prior
        return rates, posterior / posterior.sum(axis=1, keepdims=True)

    def _expected_rate(self, power: float) -> Array:
        """Each item's E[rate^power], given its clicks."""
        rates, posterior = self._posterior
        return (posterior @ rates**power)[self._by_count[1]]

    @cached_property
    def rates(self) -> Array:
        return self._expected_rate(1)

    @cached_property
    def misfit(self) -> Array:
        """For each of SLOPES, the mean log count of the liked rows' items, less what that slope expects. It falls."""
        counts, places = self._by_count
        rates, posterior = self._posterior
        rows, liked = (np.bincount(places, each) for each in self._on_line)
        expected = rows[:, None] * (posterior @ rates[:, None] ** SLOPES)
        popularity = np.log(counts + 0.5)
        return popularity @ liked / liked.sum() - popularity @ expected / expected.sum(axis=0)

    @cached_property
    def slope(self) -> float:
        return float(np.interp(0, -self.misfit, SLOPES))

    @cached_property
    def line(self) -> Array:
        """Each item's mean relevance according to the slope alone."""
        shape = self._expected_rate(self.slope)
        rows, liked = self._on_line
        return shape * liked.sum() / (shape @ rows)

    @cached_property
    def fitted(self) -> Array:
        """The line, bent as far as the sample shows.

        Along a flat tail of exposure more clicks mean more relevance, and at the head they do not. Items
        without a click share a mean of their own.
        """
        rows, liked = self._on_line
        logs = np.log(self.rates) - np.average(np.log(self.rates), weights=rows)
        terms = np.vander(logs.clip(logs[rows > 0].min(), logs[rows > 0].max()), 3, increasing=True)
        coefficients = np.zeros(3)
        for _ in range(NEWTON_STEPS):
            expected = rows * self.line * np.exp(terms @ coefficients)
            gradient = (liked - expected) @ terms - BEND_PENALTIES * coefficients
            step = np.linalg.solve(terms.T * expected @ terms + np.diag(BEND_PENALTIES), gradient)
            # A full step can overshoot at items with extreme counts.
            coefficients += step / max(np.abs(terms @ step).max(), 1)
        means = self.line * np.exp(terms @ coefficients)
        others = ~self._is_on_line
        pooled = self.liked[others].sum() + USUAL_WEIGHT * means[others]
        means[others] = pooled / (self.rows[others].sum() + USUAL_WEIGHT)
        return np.clip(means, *MEANS)

    @cached_property
    def line_weight(self) -> float:
        """How many of an item's own rows the line is worth, by the beta-binomial likelihood."""
        rows, liked, mean = (each[self.rows > 0] for each in (self.rows, self.liked, self.fitted))

        def loss(log_weight: float) -> float:
            yes, no = np.exp(log_weight) * mean, np.exp(log_weight) * (1 - mean)
            of_prior = ((log_weight - np.log(USUAL_WEIGHT)) / WEIGHT_SPREAD) ** 2 / 2
            return float(np.sum(betaln(yes, no) - betaln(yes + liked, no + rows - liked)) + of_prior)

        return float(np.exp(minimize_scalar(loss, bounds=np.log(LINE_WEIGHTS), options={"xatol": 0.01}).x))

    @cached_property
    def relevance(self) -> Array:
        """Each item's mean relevance: that of its rows, shrunk towards the line."""
        return (self.liked + self.line_weight * self.fitted) / (self.rows + self.line_weight)

    @cached_property
    def theta(self) -> Array:
        # An item's own rate cancels the luck in its clicks, but an unlucky item's would give them heavy weights.
        rates = np.maximum(self.clicks / self.users, self.rates)
        if (weights := self.relevance * self.clicks).any():
            # The clicks keep the total weight that the posterior rates give them.
            rates *= (weights / rates).sum() / (weights / self.rates).sum()
        error = np.sqrt(self.relevance * (1 - self.relevance) / (self.rows + self.line_weight + 1))
        # A random slot may get fewer clicks than the log's. A cap at 1 would then leave the top items uncorrected.
        excess = max(np.max(rates / (self.relevance + 3 * error)), 1)
        return np.minimum(rates / self.relevance / excess, 1)
