"""Estimators that need a replication's whole click matrix, evaluated literally on dense arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from testbed.core.arrays import Array
from testbed.core.parallel import ordered_map
from testbed.core.seeds import Seed
from testbed.data.cells import Stored
from testbed.data.impressions import Impressions
from testbed.data.observed import Observed
from testbed.data.ratings import RandomSample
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

    def of(self, propensity: Propensity, clicks: Array, observed: Observed | None = None) -> Array:
        """Give `observed` if the propensity reads more than the clicks."""
        if propensity in self.known:
            return self.known[propensity]
        world = self.inputs.world
        values = propensity.resolve(observed or _clicks_alone(clicks), world.seed)
        theta = values.grid(np.arange(world.users), np.arange(world.items))
        return np.broadcast_to(theta, world.shape)

    def of_draw(self, propensity: Propensity, clicks: Array, seed: Seed) -> Array:
        """The same, with any random sample that it reads drawn from `seed`."""
        sample = self.inputs.world.random_sample(propensity.random_share, seed)
        return self.of(propensity, clicks, replace(_clicks_alone(clicks), random_sample=sample) if sample else None)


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
        if any(is_imputed_anew(each) or each.needs().random_share for each in estimators):
            propensities.append(Auto())
        fixed = [each for each in estimators if each.needs().imputer and not is_imputed_anew(each)]
        return cls(
            DenseTheta.prepare(inputs, propensities),
            world.gamma() if any(estimator.uses_relevance for estimator in estimators) else None,
            {each.name: world.stack(partial(inputs.imputed, each)) if guess is None else guess for each in fixed},
        )

    def of(self, estimator: Estimator, clicks: Array, seen: Array | None, seed: Seed | None = None) -> Cells:
        """`seed` is the draw's own, for a random sample."""
        world = self.thetas.inputs.world
        needs = estimator.needs()
        seen = seen if needs.impressions else None
        sample = world.random_sample(needs.random_share, seed) if seed else None
        observed = self._observed(clicks, seen, sample) if sample or is_imputed_anew(estimator) else None
        theta = self.thetas.of(estimator.propensity, clicks, observed if sample else None)
        cells = estimator.cells(theta, self.gamma, world.click_noise)
        if seen is None:
            return cells
        cells = cells.with_values(seen=seen, mean_theta=world.mean_theta)
        if observed and is_imputed_anew(estimator):
            cross_fit = estimator.imputed_from == "cross_fit"
            values = on_this_draw(needs.imputer, observed, world.seed, cross_fit)
            return cells.with_values(imputed=values.grid(np.arange(world.users), np.arange(world.items)))
        return cells.with_values(imputed=self.imputed[estimator.name]) if estimator.needs().imputer else cells

    def _observed(self, clicks: Array, seen: Array | None, sample: RandomSample | None) -> Observed:
        observed = replace(_clicks_alone(clicks), random_sample=sample)
        if seen is None:
            return observed
        theta = self.thetas.known[Auto()]
        users, items = (part.astype(np.int32) for part in np.nonzero(seen))
        by_row = clicks[users, items] > 0, seen[users, items], theta[users, items], np.ones(len(users))
        shown = Impressions(users, items, *by_row, np.ones(len(clicks)))
        return replace(observed, theta=Stored(theta), impressions=shown)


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

    def evaluate(batch: Batch, numbered: tuple[int, tuple[Array, Array | None]]) -> list[float]:
        number, drawn = numbered
        clicks = drawn[0].astype(float)
        cells = {name: known.of(estimator, *drawn, batch.seed.child(number)) for name, estimator in estimators.items()}
        return [
            estimator.estimate_safely(clicks, cells[estimator.name], losses[prediction.name, loss])
            for prediction, loss, estimator in requests
        ]

    by_batch = (ordered_map(partial(evaluate, batch), enumerate(draws(batch))) for batch in batches)
    return np.array([values for found in by_batch for values in found]).T
