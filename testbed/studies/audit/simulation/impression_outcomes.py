"""With impressions a cell has more outcomes than two: not shown, or shown at some position, with a click or without."""

from dataclasses import dataclass

import numpy as np

from testbed.core.arrays import Array
from testbed.core.compiling import compiled
from testbed.estimators.base import Cells, WeightedEstimator
from testbed.studies.audit.simulation.exact import Moments
from testbed.studies.audit.simulation.outcomes import weights_if
from testbed.worlds.world import Block


@dataclass(frozen=True)
class ImpressionOutcomes:
    """`probabilities` is outcomes × users × items, unshown first. `places` finds an outcome by its (seen, click)."""

    places: dict[tuple[float, float], int]
    probabilities: Array

    @classmethod
    def of(cls, block: Block) -> "ImpressionOutcomes":
        outcomes = block.outcomes()
        return cls({outcome: place for place, outcome in enumerate(outcomes)}, np.array(list(outcomes.values())))

    def weights(self, estimator: WeightedEstimator, cells: Cells) -> tuple[Array, Array]:
        """Return w¹ and w⁰, each as outcomes × users × items. They are 0 in an outcome that cannot happen."""
        weights = np.zeros((2, *self.probabilities.shape))
        for (seen, click), place in self.places.items():
            possible = self.probabilities[place] > 0
            for side, weight in zip(weights, weights_if(estimator, click, cells.with_values(seen=seen)), strict=True):
                np.copyto(side[place], weight, where=possible)
        return weights[0], weights[1]

    def expected(self, values: Array) -> Array:
        return np.einsum("oui,oui->ui", self.probabilities, values)

    def moments(self, values: Array) -> Moments:
        return Moments(*_moments(values, self.probabilities))


@compiled()
def _moments(values: Array, probabilities: Array) -> tuple[Array, Array, Array, Array]:
    outcomes, users, items = probabilities.shape
    total, variance, third, max_jump = np.zeros(items), np.zeros(items), np.zeros(items), np.zeros(items)
    for user in range(users):
        mean = np.zeros(items)
        for outcome in range(outcomes):
            mean += probabilities[outcome, user] * values[outcome, user]
        total += mean
        for outcome in range(outcomes):
            for item in range(items):
                chance = probabilities[outcome, user, item]
                size = abs(values[outcome, user, item] - mean[item])
                variance[item] += chance * size * size
                third[item] += chance * size * size * size
                max_jump[item] = max(max_jump[item], size if chance > 0 else 0.0)
    return total, variance, third, max_jump
