"""A loss summed over a region's cells: as if nothing were clicked, plus a correction at each click."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

import numpy as np

from testbed.arrays import Array, Values, sigmoid, softplus
from testbed.data.cells import CellValues, Factored
from testbed.data.observed import Observed
from testbed.estimators.losses import LossName
from testbed.models.regions import Rectangle, Region
from testbed.models.solvers.sparse_products import Pattern
from testbed.parallel import ordered_map

Link = Literal["sigmoid", "identity"]
Lookup = Callable[[CellValues], Array]

# Above this many cells, each gradient step visits a share of the unclicked part.
FULL_BATCH_CELLS = 2**20


class Terms(Protocol):
    """Some cells' losses as a function of their scores. Σrelevant / Σtotal is about the best constant prediction."""

    @property
    def relevant(self) -> Values: ...
    @property
    def total(self) -> Values: ...
    def value(self, scores: Array) -> Array: ...
    def slope(self, scores: Array) -> Array: ...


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
        prediction = sigmoid(scores) if self.link == "sigmoid" else scores
        residual = self.total * prediction
        residual -= self.relevant
        if self.loss == "log":
            return residual
        return 2 * residual * prediction * (1 - prediction) if self.link == "sigmoid" else 2 * residual


class Objective:
    def __init__(self, loss: CellLoss, observed: Observed, region: Region) -> None:
        self.loss, self.region, self.observed = loss, region, region.clicks_of(observed)
        users, items = self.observed.clicked_cells
        self.unclicked, self.clicked = (loss(y, lambda values: values.pairs(users, items)) for y in (0.0, 1.0))

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern(self.observed.clicks)

    @cached_property
    def _batches(self) -> list[list[tuple[Rectangle, Terms]]]:
        def bind(strip: Rectangle) -> tuple[Rectangle, Terms]:
            return strip, self.loss(0.0, lambda values: values.grid(*strip))

        users, items = self.observed.shape
        regions = [self.region]
        if users * items > FULL_BATCH_CELLS:
            regions = [self.region.only((diagonal,)) for diagonal in self.region.diagonals]
        return [[bind(strip) for strip in region.strips()] for region in regions]

    def value(self, model: Factored) -> float:
        def strip_value(entry: tuple[Rectangle, Terms]) -> float:
            return float(entry[1].value(model.grid(*entry[0])).sum(dtype=float))

        scores = model.pairs(*self.observed.clicked_cells)
        correction = (self.clicked.value(scores) - self.unclicked.value(scores)).sum(dtype=float)
        return sum(ordered_map(strip_value, [entry for batch in self._batches for entry in batch])) + float(correction)

    def gradient(self, model: Factored, step: int) -> tuple[Array, Array]:
        """For the user and item factors. Averaged over a cycle of steps it is the exact gradient of `value`."""

        def strip_gradient(entry: tuple[Rectangle, Terms]) -> tuple[Array, Array]:
            (rows, columns), terms = entry
            users, items = model.user_factors[rows], model.item_factors[columns]
            slopes = terms.slope(users @ items.T)
            return slopes @ items, slopes.T @ users

        batch, share = self._batches[step % len(self._batches)], len(self._batches)
        slopes = self._click_slopes(model.pairs(*self.observed.clicked_cells))
        for_users, for_items = self.pattern.gradients(slopes, model)
        for ((rows, columns), _), (users, items) in zip(batch, ordered_map(strip_gradient, batch), strict=True):
            for_users[rows] += share * users
            for_items[columns] += share * items
        return for_users, for_items

    def constant_score(self, link: Link) -> float:
        """Where to start: the best score if every cell had the same."""
        clicks = self.observed.clicks.nnz
        sums = np.array([_sums(self.clicked, clicks), -_sums(self.unclicked, clicks)]).sum(axis=0)
        for batch in self._batches:
            sums += sum(_sums(terms, len(rows) * len(columns)) for (rows, columns), terms in batch)
        mean = float(np.clip(sums[0] / sums[1], 1e-4, 0.9)) if sums[1] > 0 else 0.5
        return float(np.log(mean / (1 - mean))) if link == "sigmoid" else mean

    def noise_level(self, score: float) -> float:
        """The L2 weight at which factors could just begin to fit pure click noise: half its spectral norm."""
        slopes = self._click_slopes(np.full(self.observed.clicks.nnz, score, np.float32)).astype(float)
        return float(np.sqrt(slopes @ slopes) * sum(size**-0.5 for size in self.observed.shape) / 2)

    def _click_slopes(self, scores: Array) -> Array:
        return self.clicked.slope(scores) - self.unclicked.slope(scores)


def _sums(terms: Terms, cells: int) -> Array:
    return np.array([np.mean(part, dtype=float) * cells if cells else 0.0 for part in (terms.relevant, terms.total)])
