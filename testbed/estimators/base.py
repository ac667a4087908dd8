"""The forms an estimator can take."""

from abc import abstractmethod
from dataclasses import dataclass, field

import numpy as np

from testbed.arrays import Array, Values
from testbed.data.observed import ClickNoise
from testbed.estimators.losses import LocalLosses
from testbed.estimators.privileges import Method

# Stands in for θ = 0, where no click can happen, so that 0/θ counts as 0 in any estimator.
NEVER_EXPOSED = 1e-100

Weights = tuple[Values, Values]


@dataclass(frozen=True)
class Cells:
    """What an estimator knows of some cells. `theta` comes from its `propensity` option."""

    theta: Array
    click_noise: ClickNoise = field(default_factory=ClickNoise)
    revealed_gamma: Array | None = None

    @property
    def gamma(self) -> Array:
        if self.revealed_gamma is None:
            raise ValueError("γ is privileged. Set `uses_relevance = True` on the estimator; reports then mark it.")
        return self.revealed_gamma


class Estimator(Method, family="estimator"):
    def cells(self, theta: Array, gamma: Array | None, click_noise: ClickNoise) -> Cells:
        return Cells(np.maximum(theta, NEVER_EXPOSED), click_noise, gamma if self.uses_relevance else None)

    @abstractmethod
    def estimate(self, clicks: Array, cells: Cells, losses: LocalLosses) -> float:
        """The estimated loss, from dense users × items arrays."""

    def estimate_safely(self, clicks: Array, cells: Cells, losses: LocalLosses) -> float:
        """For arrays that are used again."""
        return float(self.estimate(self.lent(clicks), self.lent(cells), self.lent(losses)))


class WeightedEstimator(Estimator):
    """An estimator that gives each cell two weights."""

    @abstractmethod
    def weights(self, click: Values, cells: Cells) -> Weights:
        """A cell's weights as relevant (w¹) and as irrelevant (w⁰), from that cell's values alone."""

    def parts(self, clicks: Array, cells: Cells, losses: LocalLosses) -> tuple[float, float]:
        relevant, irrelevant = self.weights(clicks, cells)
        return float(np.mean(relevant * losses.if_relevant)), float(np.mean(irrelevant * losses.if_irrelevant))


class PointwiseEstimator(WeightedEstimator):
    """mean[w¹δ¹ + w⁰δ⁰]. Exact moments, the audit and MF training all follow from `weights`."""

    def estimate(self, clicks: Array, cells: Cells, losses: LocalLosses) -> float:
        return sum(self.parts(clicks, cells, losses))


class CoupledEstimator(WeightedEstimator):
    """A function of mean[w¹δ¹] and mean[w⁰δ⁰], which has no closed-form moments."""

    @abstractmethod
    def combine(self, relevant: Values, irrelevant: Values) -> Values:
        """The estimate, for one replication or an array of them."""

    def estimate(self, clicks: Array, cells: Cells, losses: LocalLosses) -> float:
        return float(self.combine(*self.parts(clicks, cells, losses)))


class PairwiseEstimator(WeightedEstimator):
    """The mean over users and ordered pairs i ≠ j of w¹ᵢ·w⁰ⱼ·ℓᵢⱼ. The ideal weight is γᵢ(1−γⱼ)."""

    def estimate(self, clicks: Array, cells: Cells, losses: LocalLosses) -> float:
        """`losses` are log losses, which determine the scores: s = δ⁰ − δ¹."""
        first, second = (np.broadcast_to(weight, clicks.shape) for weight in self.weights(clicks, cells))
        users, items = clicks.shape
        total = 0.0
        for user, scores in enumerate(losses.if_irrelevant - losses.if_relevant):
            active = np.flatnonzero(first[user])
            pairs = np.where(active[:, None] == np.arange(items), 0, np.logaddexp(0, scores - scores[active, None]))
            total += first[user, active] @ pairs @ second[user]
        return total / (users * items * (items - 1))
