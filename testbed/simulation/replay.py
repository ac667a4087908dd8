"""Estimators that need a replication's whole click matrix, evaluated literally on dense arrays."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from testbed.arrays import Array
from testbed.data.events import numbered_ids
from testbed.data.observed import Observed
from testbed.estimators.base import Estimator
from testbed.estimators.losses import LossName, local_losses
from testbed.estimators.propensities import KnownPropensity, Propensity
from testbed.parallel import ordered_map
from testbed.simulation.monte_carlo import Batch, dense_clicks
from testbed.simulation.outcomes import EstimatorInputs
from testbed.simulation.predictions import Prediction

Request = tuple[Prediction, LossName, Estimator]


@dataclass(frozen=True)
class DenseTheta:
    """θ for the whole world under each propensity: the known ones once, the estimated ones from each draw."""

    inputs: EstimatorInputs
    known: dict[Propensity, Array]

    @classmethod
    def prepare(cls, inputs: EstimatorInputs, propensities: list[Propensity]) -> "DenseTheta":
        world = inputs.world
        known: dict[Propensity, Array] = {
            propensity: world.stack(partial(inputs.theta, propensity))
            for propensity in set(propensities)
            if isinstance(propensity, KnownPropensity)
        }
        return cls(inputs, known)

    def of(self, propensity: Propensity, clicks: Array) -> Array:
        if propensity in self.known:
            return self.known[propensity]
        world = self.inputs.world
        observed = Observed(
            sparse.csr_array(clicks, dtype=np.float32), numbered_ids(world.users), numbered_ids(world.items)
        )
        theta = propensity.resolve(observed, world.seed).grid(np.arange(world.users), np.arange(world.items))
        return np.broadcast_to(theta, world.shape)


def replay_draws(inputs: EstimatorInputs, requests: list[Request], batches: list[Batch]) -> Array:
    """Requests × replications."""
    world = inputs.world
    thetas = DenseTheta.prepare(inputs, [estimator.propensity for *_, estimator in requests])
    gamma = world.gamma() if any(estimator.uses_relevance for *_, estimator in requests) else None
    losses = {}
    for prediction, loss, _ in requests:
        if (prediction.name, loss) not in losses:
            losses[prediction.name, loss] = local_losses(loss, prediction.whole(world))
    estimators = {estimator.name: estimator for *_, estimator in requests}

    def evaluate(drawn: Array) -> list[float]:
        clicks = drawn.astype(float)
        cells = {
            name: estimator.cells(thetas.of(estimator.propensity, drawn), gamma, world.click_noise)
            for name, estimator in estimators.items()
        }
        return [
            estimator.estimate_safely(clicks, cells[estimator.name], losses[prediction.name, loss])
            for prediction, loss, estimator in requests
        ]

    return np.array([values for batch in batches for values in ordered_map(evaluate, dense_clicks(world, batch))]).T
