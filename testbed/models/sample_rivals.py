"""The two trivial explanations of a gain from a random sample: its item means alone, and dividing scores by θ̂."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from testbed.core.arrays import Array
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues, Mapped
from testbed.data.observed import Observed
from testbed.estimators.base import PointwiseEstimator
from testbed.estimators.needs import Needs
from testbed.estimators.pointwise import Naive
from testbed.estimators.propensities import SampleEstimate, SampleShare
from testbed.models.base import Model
from testbed.models.fitted import Learned
from testbed.models.pointwise import EstimatorMF


class SampleMeans(Model, kind="sample_means"):
    """Each item's mean in a random sample, shrunk towards what its popularity suggests."""

    uses_propensity = False
    probabilities = True
    _takes_tuning = False

    share: SampleShare = 0.05
    """As for the propensity `random_sample`."""

    def needs(self) -> Needs:
        return Needs(sample_share=self.share)

    def learn(self, observed: Observed, seed: Seed) -> Array:
        return SampleEstimate(share=self.share).line(observed).relevance


class RescaledMF(EstimatorMF, kind="rescaled_mf"):
    """Naive MF, with each predicted chance of a click then divided by θ."""

    # θ enters only after tuning.
    _not_tunable = EstimatorMF._not_tunable | {"propensity"}

    def trained_on(self) -> PointwiseEstimator:
        return Naive()

    def in_stages(self, observed: Observed, seed: Seed, tuned_fit: Callable[[Observed], Learned]) -> Learned:
        plain = replace(observed, theta=None, theta_is_estimated=False, impressions=None)
        return rescaled(tuned_fit(plain), observed.require_theta())


def rescaled(naive: Learned, theta: CellValues) -> Learned:
    chances = Mapped(naive.values, naive.to_probabilities) if naive.logits else naive.values
    return replace(naive, values=Divided(chances, theta), logits=False, approximate=True)


@dataclass(frozen=True, eq=False)
class Divided(CellValues):
    """A cell that is never exposed has no estimate, and gets 0."""

    chances: CellValues
    theta: CellValues

    def grid(self, users: Array, items: Array) -> Array:
        return _over(self.chances.grid(users, items), self.theta.grid(users, items))

    def pairs(self, users: Array, items: Array) -> Array:
        return _over(self.chances.pairs(users, items), self.theta.pairs(users, items))


def _over(chances: Array, theta: Array) -> Array:
    return chances / np.where(theta > 0, theta, np.inf)
