"""The exact bias and variance of clipped IPS at every floor, from sums over cells binned by θ."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from testbed.arrays import Array
from testbed.estimators.base import NEVER_EXPOSED
from testbed.estimators.losses import local_losses
from testbed.parallel import ordered_map
from testbed.worlds.world import World

if TYPE_CHECKING:
    from testbed.studies.audit.study import Audit

STEPS_PER_DECADE, DECADES = 100, 9
FLOORS = np.append(0, np.logspace(-DECADES, 0, DECADES * STEPS_PER_DECADE + 1))


def clipping_curves(world: World, audit: "Audit") -> pd.DataFrame:
    """With true propensities, for no floor (0) and for floors 2.3% apart. `best` marks the least MSE."""
    targets = [(prediction, loss) for prediction in audit.predictions for loss in audit.losses]

    def block_sums(rows: slice) -> Array:
        block = world.block(rows)
        theta, p = np.maximum(block.theta, NEVER_EXPOSED), block.click_chance
        # A cell in bin n is clipped by FLOORS[n] and all higher floors.
        bins = np.broadcast_to(np.searchsorted(FLOORS, theta, side="right"), p.shape).ravel()
        sums = []
        for prediction, loss in targets:
            if_relevant, if_irrelevant = local_losses(loss, prediction.of(world, block))
            gap = if_relevant - if_irrelevant
            gain, spread = p * gap, p * (1 - p) * gap**2
            parts = gain, gain / theta, spread, spread / theta**2, block.gamma * gap, if_irrelevant
            sums.append([np.bincount(bins, part.ravel(), len(FLOORS) + 1) for part in parts])
        return np.array(sums)

    curves = []
    for (prediction, loss), sums in zip(targets, np.array(sum(ordered_map(block_sums, world.row_blocks))), strict=True):
        clipped, unclipped = np.cumsum(sums, axis=1)[:, :-1], np.cumsum(sums[:, ::-1], axis=1)[:, -2::-1]
        floors = np.maximum(FLOORS, NEVER_EXPOSED)
        bias = (clipped[0] / floors + unclipped[1] - sums[4].sum()) / world.cells
        variance = (clipped[2] / floors**2 + unclipped[3]) / world.cells**2
        curve = pd.DataFrame({"prediction": prediction.name, "loss": loss, "floor": FLOORS})
        curve = curve.assign(ideal=sums[4:].sum() / world.cells, exact_bias=bias, exact_variance=variance)
        # Floors below the smallest θ all give plain IPS, so keep only a few of those.
        first = min(int(np.argmax(np.append(clipped[2] > 0, True))), len(FLOORS) - 50) - 30
        curve = curve.assign(exact_mse=bias**2 + variance)[(FLOORS == 0) | (curve.index >= first)]
        curves.append(curve.assign(best=curve.index == curve.exact_mse.idxmin()))
    return pd.concat(curves, ignore_index=True)
