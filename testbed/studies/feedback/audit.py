"""Estimates of the ideal loss from a loop's log so far, in two forms.

`averaged` weights each round by its own θ and takes the mean. `pooled` first averages the clicks and θ over the rounds.
Later θ depend on earlier clicks, so only the first keeps IPS unbiased.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from testbed.core.arrays import Array
from testbed.core.seeds import Seed
from testbed.estimators import PointwiseEstimator
from testbed.estimators.base import Weights
from testbed.estimators.losses import LocalLosses, LossName, local_losses
from testbed.studies.audit.simulation.outcomes import EstimatorInputs, OutcomeWeights
from testbed.worlds.predictions import Prediction
from testbed.worlds.world import Block, World

AVERAGED, POOLED = "averaged", "pooled"


class LoopAudit:
    def __init__(
        self, world: World, estimators: list[PointwiseEstimator], prediction: Prediction, loss: LossName
    ) -> None:
        self.world = world
        self.estimators = estimators
        self.inputs = EstimatorInputs.for_estimators(world, list(estimators), Seed(0))
        self.losses = local_losses(loss, prediction.whole(world))
        self.ideal = _total((gamma := world.gamma(), 1 - gamma), self.losses)
        # Summed over the rounds: each cell's clicks, views and θ, and each estimator's loss and its expectation.
        self.by_cell = np.zeros((3, *world.shape))
        self.sums = defaultdict[str, float](float)
        self.expectations = defaultdict[str, float](float)
        self.mean_thetas: list[float] = []

    def start_round(self, mean_theta: float) -> None:
        self.mean_thetas.append(mean_theta)

    def add(self, block: Block, clicks: Array, seen: Array) -> None:
        """`block` has this round's θ. The others are its users × items."""
        for total, this_round in zip(self.by_cell[:, block.rows], (clicks, seen, block.theta), strict=True):
            total += this_round
        losses = LocalLosses(*(side[block.rows] for side in self.losses))
        for estimator in self.estimators:
            weights = self._weights(estimator, block, seen, self.mean_thetas[-1])
            self.sums[estimator.name] += _total(weights.expected(clicks), losses)
            # The expectation given earlier rounds. It is exact for weights that depend on the click alone.
            exact = np.nan if estimator.needs().impressions else _total(weights.expected(block.click_chance), losses)
            self.expectations[estimator.name] += exact

    def rows(self) -> list[dict[str, object]]:
        rounds = len(self.mean_thetas)
        found = []
        pooled = dict.fromkeys((each.name for each in self.estimators if each.uses_propensity), 0.0)
        for block in map(self.world.block, self.world.row_blocks if pooled else []):
            clicks, seen, theta = self.by_cell[:, block.rows] / rounds
            losses = LocalLosses(*(side[block.rows] for side in self.losses))
            for estimator in (each for each in self.estimators if each.name in pooled):
                weights = self._weights(estimator, replace(block, theta=theta), seen, float(np.mean(self.mean_thetas)))
                pooled[estimator.name] += _total(weights.expected(clicks), losses)
        for name in self.sums:
            found.append((name, AVERAGED, self.sums[name] / rounds, self.expectations[name] / rounds))
            found += [(name, POOLED, pooled[name], np.nan)] if name in pooled else []
        if broken := [name for name, _, estimate, _ in found if not np.isfinite(estimate)]:
            raise ValueError(
                f"The estimate of '{broken[0]}' is not finite. Look for a division by zero in its weights."
            )
        cells = self.world.cells
        return [
            {"estimator": name, "form": form, "ideal": self.ideal / cells}
            | {"estimate": estimate / cells, "expected": expected / cells}
            for name, form, estimate, expected in found
        ]

    def _weights(self, estimator: PointwiseEstimator, block: Block, seen: Array, mean_theta: float) -> OutcomeWeights:
        cells = self.inputs.cells(estimator, block)
        if estimator.needs().impressions:
            cells = cells.with_values(seen=seen, mean_theta=mean_theta)
        return OutcomeWeights.of(estimator, cells, block.gamma.shape)


def _total(weights: Weights, losses: LocalLosses) -> float:
    return float(np.vdot(weights[0], losses.if_relevant) + np.vdot(weights[1], losses.if_irrelevant))
