"""The exact bias and variance of clipped IPS at every floor, from sums over cells binned by θ."""

from collections.abc import Iterable
from itertools import product

import numpy as np
import pandas as pd

from testbed.core.arrays import Array
from testbed.core.compiling import compiled
from testbed.estimators.base import NEVER_EXPOSED
from testbed.estimators.losses import LocalLosses
from testbed.estimators.pointwise import IPS, ClippedIPS
from testbed.studies.audit.losses.options import AuditOptions
from testbed.worlds.world import Block, World

STEPS_PER_DECADE = 100
DECADES = 9
FLOORS = np.append(0, np.logspace(-DECADES, 0, DECADES * STEPS_PER_DECADE + 1))


def has_clipping_curves(world: World, audit: AuditOptions) -> bool:
    return not world.slates and any(isinstance(estimator, IPS | ClippedIPS) for estimator in audit.estimators)


def clipping_sums(block: Block, targets: Iterable[LocalLosses]) -> Array:
    """Return what `clipping_curves` needs of this block, as (prediction, loss) pairs × six sums × bins."""
    theta = np.maximum(block.theta, NEVER_EXPOSED)
    # A cell in bin n is clipped by FLOORS[n] and all higher floors.
    cells = np.searchsorted(FLOORS, theta, side="right"), theta, block.click_chance, block.gamma
    return np.array([_binned_sums(*cells, *losses, len(FLOORS) + 1) for losses in targets])


def clipping_curves(world: World, audit: AuditOptions, all_sums: Array) -> pd.DataFrame:
    """Tabulate bias and variance given true θ, for no floor (0) and floors 2.3% apart. `best` marks the least MSE."""
    curves = []
    for (prediction, loss), sums in zip(product(audit.predictions, audit.losses), all_sums, strict=True):
        clipped = np.cumsum(sums, axis=1)[:, :-1]
        unclipped = np.cumsum(sums[:, ::-1], axis=1)[:, -2::-1]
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


@compiled()
def _binned_sums(
    bins: Array, theta: Array, chance: Array, gamma: Array, if_relevant: Array, if_irrelevant: Array, size: int
) -> Array:
    """Return six sums × bins from arrays of users × items. `bins` and `theta` may be one row for all users."""
    sums = np.zeros((size, 6))
    users, items = chance.shape
    sharing = users // len(theta)
    by_item = np.empty((4, items))
    for row in range(len(theta)):
        # Users who share a row of θ share its bins, so they are summed first, in a loop that can be vectorised.
        by_item[:] = 0
        for user in range(row * sharing, (row + 1) * sharing):
            for item in range(items):
                p = chance[user, item]
                gap = if_relevant[user, item] - if_irrelevant[user, item]
                by_item[0, item] += p * gap
                by_item[1, item] += p * (1 - p) * gap**2
                by_item[2, item] += gamma[user, item] * gap
                by_item[3, item] += if_irrelevant[user, item]
        for item in range(items):
            place = bins[row, item]
            gain, spread = by_item[0, item], by_item[1, item]
            weight = 1 / theta[row, item]
            sums[place, 0] += gain
            sums[place, 1] += gain * weight
            sums[place, 2] += spread
            sums[place, 3] += spread * weight * weight
            sums[place, 4] += by_item[2, item]
            sums[place, 5] += by_item[3, item]
    return sums.T
