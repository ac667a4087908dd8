"""Estimators that need a replication's whole click matrix, evaluated literally on dense arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from testbed.core.arrays import Array
from testbed.core.parallel import ordered_map
from testbed.data.cells import Stored
from testbed.data.impressions import Impressions
from testbed.data.observed import Observed
from testbed.estimators.base import Cells, Estimator
from testbed.estimators.losses import LossName, local_losses
from testbed.estimators.propensities import Auto, KnownPropensity, Propensity
from testbed.models.imputing import on_this_draw
from testbed.readers.events import numbered_ids
from testbed.studies.audit.simulation.monte_carlo import Batch, dense_clicks, dense_impressions
from testbed.studies.audit.simulation.outcomes import EstimatorInputs
from testbed.worlds.predictions import Prediction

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
        theta = propensity.resolve(_clicks_alone(clicks), world.seed).grid(
            np.arange(world.users), np.arange(world.items)
        )
        return np.broadcast_to(theta, world.shape)


@dataclass(frozen=True)
class DenseCells:
    """What each estimator knows of the whole world in one draw."""

    thetas: DenseTheta
    gamma: Array | None
    imputed: dict[str, Array]

    @classmethod
    def prepare(cls, inputs: EstimatorInputs, estimators: list[Estimator], guess: Array | None = None) -> "DenseCells":
        """A `guess` takes the place of any fixed imputation."""
        world = inputs.world
        propensities = [estimator.propensity for estimator in estimators]
        if any(map(is_imputed_anew, estimators)):
            propensities.append(Auto())
        fixed = [each for each in estimators if each.needs().imputer and not is_imputed_anew(each)]
        return cls(
            DenseTheta.prepare(inputs, propensities),
            world.gamma() if any(estimator.uses_relevance for estimator in estimators) else None,
            {each.name: world.stack(partial(inputs.imputed, each)) if guess is None else guess for each in fixed},
        )

    def of(self, estimator: Estimator, clicks: Array, seen: Array | None) -> Cells:
        world = self.thetas.inputs.world
        cells = estimator.cells(self.thetas.of(estimator.propensity, clicks), self.gamma, world.click_noise)
        if seen is None or not estimator.needs().impressions:
            return cells
        cells = replace(cells, seen=seen, mean_theta=world.mean_theta)
        if is_imputed_anew(estimator):
            cross_fit = estimator.imputed_from == "cross_fit"
            values = on_this_draw(estimator.needs().imputer, self._observed(clicks, seen), world.seed, cross_fit)
            return replace(cells, imputed=values.grid(np.arange(world.users), np.arange(world.items)))
        return replace(cells, imputed=self.imputed[estimator.name]) if estimator.needs().imputer else cells

    def _observed(self, clicks: Array, seen: Array) -> Observed:
        theta = self.thetas.known[Auto()]
        users, items = (part.astype(np.int32) for part in np.nonzero(seen))
        by_row = clicks[users, items] > 0, seen[users, items], theta[users, items], np.ones(len(users))
        shown = Impressions(users, items, *by_row, np.ones(len(clicks)))
        return replace(_clicks_alone(clicks), theta=Stored(theta), impressions=shown)


def is_imputed_anew(estimator: Estimator) -> bool:
    return estimator.needs().imputation_source("another_draw") in ("cross_fit", "same_draw")


def _clicks_alone(clicks: Array) -> Observed:
    return Observed(sparse.csr_array(clicks, dtype=np.float32), *map(numbered_ids, clicks.shape))


def replay_draws(inputs: EstimatorInputs, requests: list[Request], batches: list[Batch]) -> Array:
    """Evaluate every request on every draw, as requests × replications."""
    world = inputs.world
    estimators = {estimator.name: estimator for *_, estimator in requests}
    known = DenseCells.prepare(inputs, list(estimators.values()))
    losses = {}
    for prediction, loss, _ in requests:
        if (prediction.name, loss) not in losses:
            losses[prediction.name, loss] = local_losses(loss, prediction.whole(world))

    def draws(batch: Batch) -> Iterator[Any]:
        if any(estimator.needs().impressions for estimator in estimators.values()):
            return dense_impressions(world, batch)
        return ((clicks, None) for clicks in dense_clicks(world, batch))

    def evaluate(drawn: tuple[Array, Array | None]) -> list[float]:
        clicks = drawn[0].astype(float)
        cells = {name: known.of(estimator, *drawn) for name, estimator in estimators.items()}
        return [
            estimator.estimate_safely(clicks, cells[estimator.name], losses[prediction.name, loss])
            for prediction, loss, estimator in requests
        ]

    return np.array([values for batch in batches for values in ordered_map(evaluate, draws(batch))]).T
