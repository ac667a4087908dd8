"""MF that maximises the likelihood of the clicks."""

from dataclasses import dataclass

import numpy as np

from testbed.arrays import Array, sigmoid, softplus
from testbed.data.observed import Observed
from testbed.models.objective import CellLoss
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


class LikelihoodMF(PointwiseMF, kind="likelihood_mf"):
    """Click-likelihood MF: P(click) = θ·σ(score). Its loss is bounded, and its optimum is γ.

    `fit` takes users × items clicks, and the scores have the same shape.

    >>> from testbed.data import read_log
    >>> model = LikelihoodMF(factors=2, rounds=2, tune=False)
    >>> model.fit(read_log(np.eye(12, 10))).scores().shape
    (12, 10)
    """

    _theta_copies = 2

    def cell_loss(self, observed: Observed) -> CellLoss:
        return lambda click, lookup: LikelihoodTerms(click, lookup(observed.propensities()).astype(np.float32))
