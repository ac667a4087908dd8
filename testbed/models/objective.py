"""A loss summed over a fold's cells: as if nothing were clicked, plus a correction at each click."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

import numpy as np

from testbed.core.arrays import Array, Values, sigmoid, softplus
from testbed.core.parallel import ordered_map
from testbed.data.cells import CellValues, Factored
from testbed.data.observed import Observed
from testbed.estimators.losses import LossName
from testbed.models.folds import Fold, Rectangle
from testbed.models.solvers.sparse_products import Pattern, add_rows

# A logit of 10 predicts relevance to within 5e-5. Good fits of strong tastes pass it, but in few cells.
SCORE_LIMIT = 10
TOLERATED_OVERSHOOT = 0.02

Link = Literal["sigmoid", "identity"]
Lookup = Callable[[CellValues], Array]
# Values of θ at which an estimator is tried, to learn whether a cell without a click needs its θ at all.
PROBES = np.concatenate([np.zeros(1), np.geomspace(1e-12, 1, 5000), np.linspace(0, 1, 5001)])


class Terms(Protocol):
    """Some cells' losses as a function of their scores. Σrelevant / Σtotal is about the best constant prediction."""

    @property
    def relevant(self) -> Values: ...
    @property
    def total(self) -> Values: ...
    def value(self, scores: Array) -> Array: ...
    def slope(self, scores: Array) -> Array:
        """Return each loss's derivative in its score. It may overwrite `scores`."""


# From the click (0 or 1) and a way to look up values at some cells, to those cells' terms.
CellLoss = Callable[[float, Lookup], Terms]


@dataclass(frozen=True)
class WeightedTerms:
    """w¹δ¹ + w⁰δ⁰, held as `relevant` = w¹ and `total` = w¹ + w⁰."""

    relevant: Values
    total: Values
    loss: LossName
    link: Link

    @classmethod
    def of(cls, relevant: Values, irrelevant: Values, loss: LossName, link: Link) -> "WeightedTerms":
        return cls(np.asarray(relevant, np.float32), np.asarray(relevant + irrelevant, np.float32), loss, link)

    def value(self, scores: Array) -> Array:
        if self.loss == "log":
            return self.total * softplus(scores) - self.relevant * scores
        prediction = sigmoid(scores) if self.link == "sigmoid" else scores
        return (self.total * prediction - 2 * self.relevant) * prediction + self.relevant

    def slope(self, scores: Array) -> Array:
        if self.loss == "log":
            # The hot loop of training: total·σ(s) − relevant in place, with σ(s) = (1 + tanh(s/2))/2.
            scores *= 0.5
            np.tanh(scores, out=scores)
            scores *= self.total / 2
            scores += self.total / 2 - self.relevant
            return scores
        prediction = sigmoid(scores) if self.link == "sigmoid" else scores
        residual = 2 * (self.total * prediction - self.relevant)
        return residual * prediction * (1 - prediction) if self.link == "sigmoid" else residual


# For a loss that only the listed cells add to.
NOTHING = WeightedTerms(0.0, 0.0, "log", "sigmoid")


class Objective:
    # The target of every cell without a click, where that is not 0.
    base: Factored | None = None
    # What all of each user's cells count for in plain least squares, where that is not 1.
    user_weights: Array | None = None
    # How many cells each cell of `tiles` stands for.
    tile_weight = 1

    def __init__(self, loss: CellLoss, observed: Observed, fold: Fold) -> None:
        self.loss = loss
        self.fold = fold
        self.observed = fold.clicks_of(observed)
        users, items = self.observed.clicked_cells
        self.unclicked, self.clicked = (loss(y, lambda values: values.pairs(users, items)) for y in (0.0, 1.0))

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern(self.observed.clicks)

    @cached_property
    def tiles(self) -> list[tuple[Rectangle, Terms]]:
        return [] if self.unclicked is NOTHING else [(tile, self._terms_in(tile)) for tile in self.fold.tiles()]

    def _terms_in(self, tile: Rectangle) -> Terms:
        return self.loss(0.0, lambda values: values.grid(*tile))

    @property
    def is_plain_least_squares(self) -> bool:
        """Whether every unclicked cell's loss is its score squared. Gram matrices then replace all dense work."""
        terms = self.unclicked
        constant = isinstance(terms, WeightedTerms) and terms.link == "identity" and np.ndim(terms.total) == 0
        return bool(constant and terms.total == 1 and terms.relevant == 0)

    def value(self, model: Factored) -> float:
        def tile_value(entry: tuple[Rectangle, Terms]) -> float:
            tile, terms = entry
            return float(terms.value(model.grid(*tile)).sum(dtype=float))

        scores = model.pairs(*self.observed.clicked_cells)
        correction = (self.clicked.value(scores) - self.unclicked.value(scores)).sum(dtype=float)
        if not self.is_plain_least_squares:
            return self.tile_weight * sum(ordered_map(tile_value, self.tiles)) + float(correction)
        for rows, columns in self.fold.rectangles():
            users = model.user_factors[rows].astype(float)
            items = model.item_factors[columns].astype(float)
            correction += np.vdot(self._weighted(users, rows).T @ users, items.T @ items)
        return float(correction)

    def gradient(self, model: Factored) -> tuple[Array, Array]:
        """Return the gradients for the user factors (users × factors) and the item factors (items × factors).

        Every cell counts: sampling them is faster, but Adam then fits far worse.
        """
        slopes = self.click_slopes(model.pairs(*self.observed.clicked_cells))
        for_users, for_items = self.pattern.gradients(slopes, model)
        add_unclicked = self._add_square_gradients if self.is_plain_least_squares else self._add_dense_gradients
        add_unclicked(model, for_users, for_items)
        return for_users, for_items

    def _add_dense_gradients(self, model: Factored, for_users: Array, for_items: Array) -> None:
        def tile_gradient(entry: tuple[Rectangle, Terms]) -> tuple[Array, Array]:
            (rows, columns), terms = entry
            users = model.user_factors.take(rows, axis=0)
            items = model.item_factors.take(columns, axis=0)
            slopes = terms.slope(users @ items.T)
            return slopes @ items, slopes.T @ users

        gradients = ordered_map(tile_gradient, self.tiles)
        for ((rows, columns), _), (users, items) in zip(self.tiles, gradients, strict=True):
            add_rows(for_users, rows, self.tile_weight * users)
            add_rows(for_items, columns, self.tile_weight * items)

    def _add_square_gradients(self, model: Factored, for_users: Array, for_items: Array) -> None:
        """Add the gradients of Σ(score − base)² over the fold."""
        for rectangle in self.fold.rectangles():
            rows, columns = self.fold.as_indexers(rectangle)
            users = model.user_factors[rows]
            items = model.item_factors[columns]
            weighted = self._weighted(users, rows)
            for_users[rows] += 2 * weighted @ (items.T @ items)
            for_items[columns] += 2 * items @ (weighted.T @ users)
            if self.base:
                base_users = self._weighted(self.base.user_factors[rows], rows)
                base_items = self.base.item_factors[columns]
                for_users[rows] -= 2 * base_users @ (base_items.T @ items)
                for_items[columns] -= 2 * base_items @ (base_users.T @ users)

    def _weighted(self, table: Array, users: Array | slice) -> Array:
        """Multiply a table with a row for each of these users by their weights."""
        return table if self.user_weights is None else table * self.user_weights[users, None]

    def item_means(self, l2: float) -> Array:
        """Each item's best score under the squared loss, shrunk by `l2` towards the best constant."""
        relevant, total = self._item_sums
        mean = self.constant_score("identity")
        return mean + (relevant - total * mean) / (np.maximum(total, 0) + l2)

    def constant_score(self, link: Link) -> float:
        """The best score if every cell had the same."""
        relevant, total = self._item_sums.sum(axis=1)
        mean = float(np.clip(relevant / total, 1e-4, 0.9)) if total > 0 else 0.5
        return float(np.log(mean / (1 - mean))) if link == "sigmoid" else mean

    def item_logits(self, l2: float) -> Array:
        """Start with a Newton step from the best constant towards each item's best logit, shrunk by `l2`."""
        relevant, total = self._item_sums
        mean = self.constant_score("identity")
        step = (relevant - total * mean) / (np.maximum(total, 0) * mean * (1 - mean) + 2 * l2)
        return self.constant_score("sigmoid") + np.clip(step, -2, 2)

    @cached_property
    def _item_sums(self) -> Array:
        """The rows of this 2 × items array are Σrelevant and Σtotal."""
        items = self.observed.clicked_cells[1]
        jumps = self.clicked.relevant - self.unclicked.relevant, self.clicked.total - self.unclicked.total
        sums = np.array(
            [np.bincount(items, np.broadcast_to(jump, items.shape), self.observed.shape[1]) for jump in jumps], float
        )
        return sums + self._unclicked_sums

    @cached_property
    def _unclicked_sums(self) -> Array:
        sums = np.zeros((2, self.observed.shape[1]))
        if self.is_plain_least_squares:
            for rows, columns in self.fold.rectangles():
                sums[1, columns] += len(rows) if self.user_weights is None else self.user_weights[rows].sum()
            return sums
        for (rows, columns), terms in self.tiles:
            for side, part in zip(sums, (terms.relevant, terms.total), strict=True):
                side[columns] += np.atleast_2d(part).mean(axis=0, dtype=float) * len(rows)
        return self.tile_weight * sums

    def click_slopes(self, scores: Array) -> Array:
        """Return how much each click changes the slope of its cell's loss, given one score per click."""
        return self.clicked.slope(scores.copy()) - self.unclicked.slope(scores)


def has_run_away(scores: CellValues, objective: Objective) -> bool:
    """A negative w⁰ pulls a cell's score up, and a negative w¹ pulls it down. No other weight lets a loss fall below 0.

    Each such pull is multiplied by how far the score has followed it past the limit. The sum is set against all the
    weights of the clicks or impressions, so that one stray cell does not condemn a large fit.
    """
    users, items = objective.observed.clicked_cells
    relevant = np.broadcast_to(objective.clicked.relevant, users.shape)
    irrelevant = objective.clicked.total - relevant
    pulls = np.minimum(relevant, 0) - np.minimum(irrelevant, 0)
    if not pulls.any():
        return False
    overshoot = np.maximum(np.sign(pulls) * scores.pairs(users, items) - SCORE_LIMIT, 0)
    all_weights = np.abs(relevant).sum(dtype=float) + np.abs(irrelevant).sum(dtype=float)
    # Scores that have overflowed count too.
    return not np.abs(pulls) @ overshoot <= TOLERATED_OVERSHOOT * all_weights
