"""An estimator's loss on impressions. The cells that were shown take the place of the clicks in an `Objective`."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from testbed.core.arrays import Array, Values
from testbed.data.cells import CellValues, Factored, Listed
from testbed.data.impressions import Impressions
from testbed.data.observed import Observed
from testbed.estimators.base import Cells, PointwiseEstimator
from testbed.estimators.losses import LossName
from testbed.models.folds import Fold
from testbed.models.objective import NOTHING, PROBES, CellLoss, Link, Lookup, Objective, Terms, WeightedTerms

ROWS_AT_ONCE = 2**20


@dataclass(frozen=True)
class RequestWeights:
    """A cell's weights are their mean over the user's requests, in most of which it was not shown."""

    estimator: PointwiseEstimator
    observed: Observed

    @classmethod
    def of(cls, estimator: PointwiseEstimator, observed: Observed) -> "RequestWeights":
        """The last estimator's weights are kept between the trials of one fit."""
        last = observed.memo.get("request weights")
        if last is None or last.estimator != estimator:
            # They hold a copy of the observations, since a circle of references would outlive the fit.
            last = observed.memo["request weights"] = cls(estimator, replace(observed))
        return last

    def objective(self, loss: LossName, link: Link, fold: Fold, by_requests: bool = False) -> Objective:
        """With `by_requests` a user counts in proportion to their requests, and the mean user still for 1."""
        cells, relevant_jump, total_jump = self._jumps
        requests = self.observed.require_impressions().requests
        weights = (requests / requests.mean()).astype(np.float32) if by_requests and np.ptp(requests) else None
        by_user = None if weights is None else Factored(weights[:, None], np.ones((cells.shape[1], 1), np.float32))

        def terms(is_shown: float, lookup: Lookup) -> Terms:
            if not is_shown and self._unshown_form == "nothing":
                return NOTHING
            relevant, total = self._unshown(lookup)
            if is_shown:
                relevant = relevant + lookup(relevant_jump)
                total = total + lookup(total_jump)
            if by_user:
                relevant, total = relevant * lookup(by_user), total * lookup(by_user)
            return WeightedTerms(np.asarray(relevant, np.float32), np.asarray(total, np.float32), loss, link)

        imputed = self.observed.imputed
        if link == "identity" and self._unshown_form == "imputed" and isinstance(imputed, Factored):
            return LeastSquares(terms, cells, fold, imputed, weights)
        if link == "identity" and self._unshown_form == "irrelevant" and by_user:
            return LeastSquares(terms, cells, fold, None, weights)
        return Objective(terms, cells, fold)

    def _cells(self, theta: Array, seen: Array | float, lookup: Lookup) -> Cells:
        observed = self.observed
        cells = self.estimator.cells(theta, lookup(observed.gamma) if observed.gamma else None, observed.click_noise)
        if not self.estimator.needs().impressions:
            return cells
        cells = cells.with_values(seen=seen, mean_theta=self._mean_seen)
        return cells.with_values(imputed=lookup(observed.imputed)) if observed.imputed else cells

    @cached_property
    def _mean_seen(self) -> float:
        rows = self.observed.require_impressions()
        return float(rows.shares @ rows.seen) / math.prod(self.observed.shape)

    @cached_property
    def _unshown_form(self) -> str:
        """Dense work is spared if an unshown cell's weights are (0, 0), (0, 1) or (ĝ, 1 − ĝ), whatever its θ."""
        if self.estimator.uses_relevance:
            return "any"
        theta = PROBES[:, None]
        guess = np.linspace(0, 1, 11)
        cells = self.estimator.cells(theta, None, self.observed.click_noise).with_values(seen=0.0)
        if self.observed.imputed:
            cells = cells.with_values(imputed=guess)
        relevant, irrelevant = self.estimator.weights(0.0, cells.with_values(mean_theta=self._mean_seen))
        forms = {"nothing": (0, 0), "irrelevant": (0, 1), "imputed": (guess, 1 - guess)}
        for name, weights in forms.items():
            if np.all(relevant == weights[0]) and np.all(irrelevant == weights[1]):
                return name
        return "any"

    def _unshown(self, lookup: Lookup) -> tuple[Values, Values]:
        """Return w¹ and w¹ + w⁰ for cells that were not shown."""
        if self._unshown_form != "any":
            imputed = self.observed.imputed if self._unshown_form == "imputed" else None
            return lookup(imputed) if imputed else 0.0, float(self._unshown_form != "nothing")
        theta = np.ones(1) if self.observed.theta is None else lookup(self.observed.theta)
        relevant, irrelevant = self.estimator.weights(0.0, self._cells(theta, 0.0, lookup))
        return relevant, relevant + irrelevant

    @cached_property
    def _jumps(self) -> tuple[Observed, Listed, Listed]:
        """The cells whose weights differ from those of an unshown cell, and by how much."""
        rows = self.observed.require_impressions()
        items = self.observed.shape[1]
        jumps = np.empty((2, len(rows.users)), np.float32)
        for start in range(0, len(rows.users), ROWS_AT_ONCE):
            part = slice(start, start + ROWS_AT_ONCE)
            jumps[:, part] = self._row_jumps(rows.only(part))
        # w¹ + (1 − w¹) must count as exactly 1, or least squares would take it for a weight.
        jumps[1, np.abs(jumps[1]) < 1e-9] = 0
        moves = (jumps[0] != 0) | (jumps[1] != 0)
        rows = rows.only(moves)
        jumps = jumps[:, moves]
        cells = Observed(rows.pattern(items), self.observed.user_ids, self.observed.item_ids)
        return cells, rows.by_cell(jumps[0], items), rows.by_cell(jumps[1], items)

    def _row_jumps(self, rows: Impressions) -> tuple[Array, Array]:
        def lookup(values: CellValues) -> Array:
            return values.pairs(rows.users, rows.items)

        theta = np.ones(1) if rows.theta is None else rows.theta.astype(float)
        relevant, irrelevant = self.estimator.weights(
            1.0 * rows.clicks, self._cells(theta, rows.seen.astype(float), lookup)
        )
        unshown, unshown_total = self._unshown(lookup)
        return rows.shares * (relevant - unshown), rows.shares * (relevant + irrelevant - unshown_total)


class LeastSquares(Objective):
    """An unshown cell's target is of low rank and its weight its user's, so Gram matrices again replace dense work."""

    def __init__(
        self, loss: CellLoss, observed: Observed, fold: Fold, base: Factored | None, user_weights: Array | None
    ) -> None:
        super().__init__(loss, observed, fold)
        self.base = base
        self.user_weights = user_weights

    @property
    def is_plain_least_squares(self) -> bool:
        return True

    def value(self, model: Factored) -> float:
        total = super().value(model) + self._unclicked_sums[0].sum()
        if base := self.base:
            for rows, columns in self.fold.rectangles():
                users = model.user_factors[rows].T.astype(float) @ self._weighted(base.user_factors[rows], rows)
                total -= 2 * np.vdot(users, model.item_factors[columns].T.astype(float) @ base.item_factors[columns])
        return float(total)

    @cached_property
    def _unclicked_sums(self) -> Array:
        sums = np.zeros((2, self.observed.shape[1]))
        for rows, columns in self.fold.rectangles():
            sums[1, columns] += self._weighted(np.ones((len(rows), 1)), rows).sum()
            if base := self.base:
                sums[0, columns] += base.item_factors[columns] @ self._weighted(base.user_factors[rows], rows).sum(
                    axis=0
                )
        return sums
