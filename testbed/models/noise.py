"""The noise that clicks put into a loss's gradient: as drawn, and as the propensities lead one to expect."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from testbed.core.arrays import Array
from testbed.core.parallel import ordered_map
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues, Factored
from testbed.models.folds import Rectangle
from testbed.models.objective import Objective, Terms

MAX_TILES = 300


@dataclass(frozen=True)
class GradientNoise:
    """The noise is measured where every cell has the same `score`."""

    objective: Objective
    score: float

    @property
    def l2_level(self) -> float:
        """The L2 weight at which factors could just begin to fit pure noise: half its spectral norm."""
        return float(np.sqrt(self._expected_total) * sum(size**-0.5 for size in self.objective.observed.shape) / 2)

    @property
    def is_mostly_unseen(self) -> bool:
        """Whether most of the variance lies in heavy weights that did not happen to be drawn."""
        return self._expected_total > 2 * self._drawn.sum()

    def unseen_error(self, model: Factored, start: float) -> float:
        """The part of the standard error of loss(model) − loss(start) that the drawn clicks do not show.

        A held-out IPS loss is unbiased, but in most draws it lacks its heaviest weights. It then rewards a model for
        calling rarely exposed cells irrelevant, just as the training loss does. This is added to it in that case.
        """

        def tile_variance(tile: Rectangle, unclicked: Terms) -> float:
            return float((self._expected(tile, unclicked) * (model.grid(*tile) - start) ** 2).sum())

        expected = self._click_rate * self._sum(tile_variance)
        drawn = self._drawn @ (model.pairs(*self.objective.observed.clicked_cells) - start) ** 2
        return max(0.0, float(np.sqrt(expected) - np.sqrt(drawn)))

    @cached_property
    def _drawn(self) -> Array:
        scores = np.full(self.objective.observed.clicks.nnz, self.score, np.float32)
        return np.square(self.objective.click_slopes(scores), dtype=float)

    @cached_property
    def _expected_total(self) -> float:
        if self.objective.observed.theta is None:
            return float(self._drawn.sum())
        return self._click_rate * self._sum(lambda tile, unclicked: _total(self._expected(tile, unclicked), tile))

    @cached_property
    def _click_rate(self) -> float:
        """This is the number of clicks for each unit of exposure."""
        exposure = self._sum(lambda tile, _: _total(self._theta.grid(*tile), tile))
        return self.objective.observed.clicks.nnz / exposure if exposure else 0.0

    @property
    def _theta(self) -> CellValues:
        return self.objective.observed.require_theta()

    def _sum(self, part: Callable[[Rectangle, Terms], float]) -> float:
        """Sum `part` over the tiles or, in a very large matrix, estimate that sum from a sample of them."""
        tiles = self.objective.tiles
        chosen = Seed(0).generator("tiles").permutation(len(tiles))[:MAX_TILES]
        total = sum(ordered_map(lambda index: part(*tiles[index]), list(chosen)))
        return self.objective.tile_weight * total * len(tiles) / max(len(chosen), 1)

    def _expected(self, tile: Rectangle, unclicked: Terms) -> Array:
        """θ × (the change in slope that a click makes)². For IPS that is 1/θ, as in Theorem 4.4."""
        theta = self._theta.grid(*tile)
        with np.errstate(over="ignore", invalid="ignore"):
            clicked = self.objective.loss(1.0, lambda values: values.grid(*tile))
            shape = np.broadcast_shapes(theta.shape, np.shape(clicked.total - clicked.relevant))
            jump = clicked.slope(np.full(shape, self.score)) - unclicked.slope(np.full(shape, self.score))
            return np.where(theta > 0, theta * jump**2, 0)


def _total(values: Array, tile: Rectangle) -> float:
    return float(values.mean()) * len(tile[0]) * len(tile[1])
