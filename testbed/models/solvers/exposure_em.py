"""EM for ExpoMF (Liang, Charlin, McInerney and Blei, WWW 2016).

An unclicked cell's posterior of exposure is largest at score 0, where it depends on the item alone. Bounding the
M-step's weights by that value gives all rows one Gram matrix, so a step costs O(cells × k), not O(cells × k²), and
still never lowers the objective.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from testbed.core.arrays import Array, Values
from testbed.core.parallel import ordered_map
from testbed.data.cells import Factored
from testbed.data.observed import Observed, item_clicks
from testbed.models.folds import Fold, Rectangle
from testbed.models.solvers.least_squares import RowProblems
from testbed.models.solvers.sparse_products import Pattern, add_rows, times

CONJUGATE_GRADIENT_STEPS = 12


def posterior(scores: Array, exposure: Values, precision: float) -> Array:
    """P(exposed | no click) = μφ/(μφ + 1 − μ), with φ the normal density of 0 around the score."""
    odds = np.square(scores)
    odds *= -precision / 2
    np.exp(odds, out=odds)
    odds *= np.asarray(np.sqrt(precision / (2 * np.pi)) * exposure / (1 - exposure), scores.dtype)
    odds /= odds + 1
    return odds


@dataclass
class ExposureEM:
    """Maximises log P(clicks | factors, μ) + log Beta(μ; prior) − precision·l2·Σfactors²/2 over a fold."""

    observed: Observed
    fold: Fold
    l2: float
    precision: float
    prior: tuple[float, float]

    def __post_init__(self) -> None:
        self.observed = self.fold.clicks_of(self.observed)
        self.pattern = Pattern(self.observed.clicks)
        self.tiles = self.fold.tiles()
        self.user_rectangles, self.item_rectangles = self.fold.rectangles(), self.fold.transposed().rectangles()

    def iterations(self, model: Factored, exposure: Array) -> Iterator[tuple[Factored, Array]]:
        """Yield the factors and each item's μ after each iteration. An E-step precedes each of the three updates."""
        while True:
            model = Factored(self._update_factors(model, exposure, for_users=True), model.item_factors)
            model = Factored(model.user_factors, self._update_factors(model, exposure, for_users=False))
            exposure = self._update_exposure(model, exposure)
            yield model, exposure

    def _update_factors(self, model: Factored, exposure: Array, for_users: bool) -> Array:
        users, items = model.user_factors, model.item_factors
        bound = posterior(np.zeros(len(items), items.dtype), exposure, self.precision)

        def slack(scores: Array, columns: Array) -> Array:
            excess = posterior(scores, exposure[columns], self.precision)
            np.subtract(bound[columns], excess, out=excess)
            excess *= scores
            return excess

        def tile_pull(tile: Rectangle) -> Array:
            left = users[tile[0]]
            right = items[tile[1]] if len(tile[1]) < len(items) else items
            excess = slack(left @ right.T, tile[1])
            return excess @ right if for_users else excess.T @ left

        clicked_users, clicked_items = self.observed.clicked_cells
        targets = 1 - slack(model.pairs(clicked_users, clicked_items), clicked_items)
        arrange = self.pattern.by_user if for_users else self.pattern.by_item
        current, other = (users, items) if for_users else (items, users)
        pull = times(arrange(targets), other)
        for tile, part in zip(self.tiles, ordered_map(tile_pull, self.tiles), strict=True):
            add_rows(pull, tile[0 if for_users else 1], part)
        rectangles = self.user_rectangles if for_users else self.item_rectangles
        by_row, by_column = (None, bound) if for_users else (bound, None)
        extra = arrange(1 - bound[clicked_items])
        problems = RowProblems(rectangles, self.l2, extra, by_row, by_column, CONJUGATE_GRADIENT_STEPS)
        return problems.solve(current, other, pull)

    def _update_exposure(self, model: Factored, exposure: Array) -> Array:
        def tile_sum(tile: Rectangle) -> Array:
            return posterior(model.grid(*tile), exposure[tile[1]], self.precision).sum(axis=0, dtype=float)

        users, items = self.observed.clicked_cells
        at_clicks = posterior(model.pairs(users, items), exposure[items], self.precision)
        exposed = item_clicks(self.observed.clicks) - np.bincount(items, at_clicks, len(exposure)).astype(float)
        cells = np.zeros(len(exposure))
        for (rows, columns), part in zip(self.tiles, ordered_map(tile_sum, self.tiles), strict=True):
            exposed[columns] += part
            cells[columns] += len(rows)
        alpha, beta = self.prior
        return np.clip((alpha + exposed - 1) / np.maximum(alpha + beta + cells - 2, 1e-9), 1e-9, 1 - 1e-6)
