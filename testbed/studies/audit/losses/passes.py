"""One pass over the world for the estimators on clicks, and another for those on impressions."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from testbed.core.arrays import Array
from testbed.core.parallel import ordered_map
from testbed.estimators import SNIPS, ShownIPS
from testbed.estimators.base import CoupledEstimator, Estimator, PointwiseEstimator, WeightedEstimator
from testbed.estimators.losses import LocalLosses, LossName, local_losses
from testbed.estimators.pointwise import IPS, Naive
from testbed.estimators.propensities import KnownPropensity, PopularityEstimate
from testbed.studies.audit.losses.clipping import clipping_sums
from testbed.studies.audit.simulation import exact
from testbed.studies.audit.simulation.monte_carlo import Batch, ItemWeights, JumpSums, add_jumps, count_item_clicks
from testbed.studies.audit.simulation.outcomes import EstimatorInputs, ImpressionOutcomes, Moments, outcomes
from testbed.studies.audit.simulation.replay import is_imputed_anew
from testbed.worlds.predictions import Prediction
from testbed.worlds.world import Block

Target = tuple[str, LossName]
Key = tuple[Target, str]


def has_fixed_weights(estimator: Estimator) -> bool:
    known = isinstance(estimator.propensity, KnownPropensity) and not is_imputed_anew(estimator)
    return known and isinstance(estimator, WeightedEstimator)


def sums_over_cells(estimator: Estimator) -> bool:
    return isinstance(estimator, PointwiseEstimator | CoupledEstimator)


def has_item_weights(estimator: Estimator) -> bool:
    by_item = type(estimator.propensity) is PopularityEstimate and not estimator.uses_relevance
    return by_item and not estimator.needs().impressions and sums_over_cells(estimator)


@dataclass
class Sums:
    """Sums over some blocks. `totals` are replications × parts, with two where the estimator needs them apart."""

    expected_clicks: Array
    ideal: dict[Target, Array] = field(default_factory=dict)
    moments: dict[Key, Moments] = field(default_factory=dict)
    weight_error: dict[str, float] = field(default_factory=dict)
    totals: dict[Key, Array] = field(default_factory=dict)
    clipping: Array = field(default_factory=lambda: np.zeros(1))

    def __add__(self, other: "Sums") -> "Sums":
        def merge(name: str, combine: Any = add) -> dict[Any, Any]:
            return {key: combine(value, getattr(other, name)[key]) for key, value in getattr(self, name).items()}

        clicks = self.expected_clicks + other.expected_clicks
        clipping = self.clipping + other.clipping
        return Sums(clicks, merge("ideal"), merge("moments"), merge("weight_error", max), merge("totals"), clipping)


@dataclass(frozen=True)
class ClickPass:
    inputs: EstimatorInputs
    predictions: list[Prediction]
    losses: list[LossName]
    estimators: list[Estimator]
    with_clipping: bool = False

    def run(self, batches: list[Batch]) -> tuple[Sums, dict[Key, Array]]:
        """The exact sums, and the draws of the estimators that never need a whole click matrix."""
        world = self.inputs.world
        by_name = {estimator.name: estimator for estimator in self.estimators}
        by_item = [e for e in self.estimators if isinstance(e, WeightedEstimator) and has_item_weights(e)]
        draws = defaultdict(list)
        for batch in batches:
            counts = count_item_clicks(world, batch) if by_item else np.empty(0)
            item_weights = {estimator.name: ItemWeights(estimator, counts, world) for estimator in by_item}
            visit = partial(self._block_sums, batch, item_weights, batch is batches[0])
            sums = reduce(add, ordered_map(visit, world.row_blocks))
            if batch is batches[0]:
                first = sums
            for key, totals in sums.totals.items():
                estimator = by_name[key[1]]
                parts = totals.T / world.cells
                draws[key].append(estimator.combine(*parts) if isinstance(estimator, CoupledEstimator) else sum(parts))
        return first, {key: np.concatenate(parts) for key, parts in draws.items()}

    def _local_losses(self, block: Block) -> dict[Target, LocalLosses]:
        predicted = {prediction.name: prediction.of(self.inputs.world, block) for prediction in self.predictions}
        return {(name, loss): local_losses(loss, values) for name, values in predicted.items() for loss in self.losses}

    def _block_sums(self, batch: Batch, item_weights: dict[str, ItemWeights], with_exact: bool, rows: slice) -> Sums:
        block = self.inputs.world.block(rows)
        targets = self._local_losses(block)
        chance = block.click_chance
        sums = Sums(chance.sum(axis=0))
        adders = []
        parts = {each.name: _parts_summed(each) for each in self.estimators}
        shared = JumpSums(len(targets) * sum(parts.values()), block, batch.size)
        if with_exact:
            sums.ideal = {target: exact.ideal_loss(block.gamma, losses) for target, losses in targets.items()}
        if with_exact and self.with_clipping:
            sums.clipping = clipping_sums(block, targets.values())
        for estimator in self.estimators:
            weights = self.inputs.weights(_weighted_like(estimator), block)
            if with_exact:
                sums.weight_error[estimator.name] = exact.weight_error(weights, chance, block.gamma)
            for target, losses in targets.items():
                key = target, estimator.name
                whole = shared.add_loss(weights, losses) if parts[estimator.name] == 1 else None
                if with_exact:
                    sums.moments[key] = exact.moments(whole or outcomes(weights, losses, chance), chance)
                for side in (True, False) if parts[estimator.name] == 2 else ():
                    shared.add_loss(weights.one_side(side), losses)
                if parts[estimator.name]:
                    sums.totals[key] = shared.last(parts[estimator.name])
                elif estimator.name in item_weights:
                    sums.totals[key] = item_weights[estimator.name].without_clicks(losses)
                    adders.append(partial(item_weights[estimator.name].add_clicks, sums.totals[key], losses))
        if shared.count:
            adders.append(partial(shared.add_clicks))
        for chunk in batch.draw(block) if adders else ():
            for add_clicks in adders:
                add_clicks(chunk)
        return sums


def _weighted_like(estimator: Estimator) -> WeightedEstimator:
    """An arbitrary function shows no weights, so those of IPS stand in to judge how heavy its tail may be."""
    if isinstance(estimator, WeightedEstimator):
        return estimator
    if estimator.needs().impressions:
        return ShownIPS(propensity=estimator.propensity)
    return IPS(propensity=estimator.propensity) if estimator.uses_propensity else Naive()


def _parts_summed(estimator: Estimator) -> int:
    """How many sums of fixed jumps its draws come from: two where it needs the sides apart."""
    if not (has_fixed_weights(estimator) and sums_over_cells(estimator)):
        return 0
    return 2 if isinstance(estimator, CoupledEstimator) else 1


class ImpressionPass(ClickPass):
    def _block_sums(self, batch: Batch, item_weights: dict[str, ItemWeights], with_exact: bool, rows: slice) -> Sums:
        block = self.inputs.world.block(rows)
        targets = self._local_losses(block)
        outcomes = ImpressionOutcomes.of(block)
        sums = Sums(block.click_chance.sum(axis=0))
        series = list[tuple[Array, Array]]()
        if with_exact:
            sums.ideal = {target: exact.ideal_loss(block.gamma, losses) for target, losses in targets.items()}
        for estimator in self.estimators:
            stand_in = _weighted_like(estimator)
            weights = outcomes.weights(stand_in, self.inputs.cells(stand_in, block))
            if with_exact:
                errors = outcomes.expected(weights[0]) - block.gamma, outcomes.expected(weights[1]) - 1 + block.gamma
                sums.weight_error[estimator.name] = float(np.abs(errors).max())
            for target, losses in targets.items():
                key = target, estimator.name
                parts = np.array(stand_in._terms(weights, losses))
                loss = parts[0] if isinstance(stand_in, SNIPS) else parts[0] + parts[1]
                if with_exact:
                    sums.moments[key] = outcomes.moments(loss)
                if has_fixed_weights(estimator) and sums_over_cells(estimator):
                    apart = [loss] if isinstance(estimator, PointwiseEstimator) else list(parts)
                    totals = np.array([np.full(batch.size, part[0].sum()) for part in apart])
                    series += [(total, part - part[0]) for total, part in zip(totals, apart, strict=True)]
                    sums.totals[key] = totals.T
        for seen, click, chunk in batch.show(block) if series else ():
            for totals, jumps in series:
                add_jumps(totals, jumps[outcomes.places[seen, click]], chunk)
        return sums
