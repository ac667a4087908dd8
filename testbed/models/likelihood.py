"""MF that maximises the likelihood of the clicks."""

from dataclasses import dataclass, replace

import numpy as np

from testbed.core.arrays import Array, sigmoid, softplus
from testbed.data.impressions import Impressions
from testbed.data.observed import Observed
from testbed.estimators.needs import IfLogged, Needs
from testbed.models.folds import Fold
from testbed.models.objective import NOTHING, CellLoss, Objective
from testbed.models.pointwise import PointwiseMF


@dataclass(frozen=True)
class LikelihoodTerms:
    """−log P(Y), where P(Y = 1) = θ·σ(score), leaving out the constant −log θ of a click."""

    relevant: float
    total: Array

    def value(self, scores: Array) -> Array:
        return softplus(-scores) if self.relevant else -np.log(self._no_click(sigmoid(-scores)))

    def slope(self, scores: Array) -> Array:
        if self.relevant:
            return -sigmoid(-scores)
        irrelevant = sigmoid(-scores)
        return self.total * irrelevant * (1 - irrelevant) / self._no_click(irrelevant)

    def _no_click(self, irrelevant: Array) -> Array:
        """1 − θσ, written so that it stays above 0 where θ = 1."""
        return (1 - self.total + np.float32(1e-30)) + self.total * irrelevant


class ImpressionLikelihoodTerms:
    """Each shown cell's loss is −log P(Y) summed over its impressions, where P(Y = 1) = a·σ(score)."""

    def __init__(self, rows: Impressions) -> None:
        starts = rows.cell_starts()
        cells = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(rows.users)))
        self.relevant, self.total = (
            np.bincount(cells, rows.counts * per_row, len(starts)) for per_row in (rows.clicks, rows.seen)
        )
        self._cells = cells[~rows.clicks]
        self._counts = rows.counts[~rows.clicks]
        self._clicked, self._unclicked = (
            LikelihoodTerms(y, rows.seen[~rows.clicks].astype(np.float32)) for y in (1.0, 0.0)
        )

    def value(self, scores: Array) -> Array:
        return self._summed(self._clicked.value(scores), self._unclicked.value(scores[self._cells]))

    def slope(self, scores: Array) -> Array:
        return self._summed(self._clicked.slope(scores), self._unclicked.slope(scores[self._cells])).astype(
            scores.dtype
        )

    def _summed(self, of_a_click: Array, of_other_rows: Array) -> Array:
        return self.relevant * of_a_click + np.bincount(self._cells, self._counts * of_other_rows, len(of_a_click))


class LikelihoodMF(PointwiseMF, kind="likelihood_mf"):
    """Click-likelihood MF: P(click) = θ·σ(score). Its loss is bounded, and its optimum is γ.

    >>> from testbed.data import read_log
    >>> model = LikelihoodMF(factors=2, rounds=2, tune=False)
    >>> model.fit(read_log(np.eye(12, 10))).scores().shape
    (12, 10)
    """

    impressions: bool = False
    """Use what was shown, so that P(click) = a·σ(score) and no θ is needed. On a log of impressions it always does."""

    def needs(self) -> Needs:
        needs = Needs(impressions=True) if self.impressions else super().needs()
        return replace(needs, if_logged=IfLogged.USE_IN_PLACE_OF_THETA)

    def objective(self, observed: Observed, fold: Fold) -> Objective:
        if observed.impressions is None:
            return super().objective(observed, fold)
        rows = fold.clicks_of(observed).require_impressions()
        cells = Observed(rows.pattern(observed.shape[1]), observed.user_ids, observed.item_ids)
        terms = ImpressionLikelihoodTerms(rows)
        return Objective(lambda is_shown, _: terms if is_shown else NOTHING, cells, fold)

    def cell_loss(self, observed: Observed) -> CellLoss:
        return lambda click, lookup: LikelihoodTerms(click, lookup(observed.require_theta()).astype(np.float32))
