"""One round for some users: rank by the scores, show a slate, and draw the clicks."""

from dataclasses import dataclass, replace

import numpy as np

from testbed.core.arrays import Array
from testbed.core.compiling import compiled
from testbed.core.seeds import Seed
from testbed.data.observed import ClickNoise
from testbed.metrics.lists import top_items
from testbed.worlds.positions import Positions
from testbed.worlds.world import Block

LOWEST = np.finfo(float).min


@dataclass(frozen=True)
class Served:
    """`block` has this round's θ and chances of a click. The others are users × positions.

    `chosen` is what the model chose, and `shown` the same with some slates replaced by random ones. Where a user
    has no item left for a position, `is_filled` is false, and the item there was not shown.
    """

    block: Block
    chosen: Array
    shown: Array
    clicks: Array
    is_filled: Array


def appeal_of(block: Block, noise: ClickNoise) -> Array:
    """The chance of a click once an item is looked at."""
    return noise.irrelevant + (noise.relevant - noise.irrelevant) * block.gamma


def serve(
    block: Block, scores: Array, positions: Positions, noise: ClickNoise, seed: Seed, barred: Array | None = None
) -> Served:
    """No draw depends on the scores, so models that show a user the same item meet the same relevance.

    `scores` and `barred` are users × items. A barred item is in no slate, random or not.
    """
    appeal = appeal_of(block, noise)
    start = block.rows.start
    if barred is not None:
        scores = np.where(barred, LOWEST, np.maximum(scores, np.nextafter(LOWEST, 0)))
    chosen = top_items(scores, positions.k, seed.generator("ties", start))
    requests = list(positions.requests(chosen, np.ones(appeal.shape), 1, seed.generator("requests", start)))
    shown, looked = (np.vstack([getattr(each, name)[:, 0] for each in requests]) for name in ("items", "clicks"))
    if barred is None:
        barred = np.zeros(scores.shape, bool)
    else:
        is_random = np.concatenate([each.is_random[:, 0] for each in requests])
        blind = top_items(np.where(barred, 0, 1), positions.k, seed.generator("random slates", start))
        shown[is_random] = blind[is_random]
    is_filled = ~np.take_along_axis(barred, shown, 1)
    liked = seed.generator("relevance", start).random(appeal.shape) < appeal
    theta = propensities(scores, chosen, positions, barred)
    this_round = replace(block, theta=theta, click_chance=theta * appeal)
    return Served(this_round, chosen, shown, looked & is_filled & np.take_along_axis(liked, shown, 1), is_filled)


def propensities(scores: Array, chosen: Array, positions: Positions, barred: Array) -> Array:
    """Return the chance of a look, over the random slates and over the orders of tied scores.

    `chosen` is users × positions. The other arrays and the result are users × items.
    """
    candidates = np.maximum((~barred).sum(axis=1, keepdims=True), 1)
    examination = np.cumsum(positions.examination)[np.minimum(candidates, positions.k) - 1]
    by_choice = (1 - positions.exploration) * _shared_examination(scores, chosen, positions.examination)
    return np.where(barred, 0, np.minimum(by_choice + positions.exploration * examination / candidates, 1))


@compiled()
def _shared_examination(scores: Array, chosen: Array, examination: Array) -> Array:
    """Items with the same score share the looks of the positions that any of them fills."""
    shared = np.zeros(scores.shape)
    for user in range(len(scores)):
        row = scores[user]
        total = 0.0
        for place in range(len(examination)):
            level = row[chosen[user, place]]
            total = total + examination[place]
            if place + 1 == len(examination) or row[chosen[user, place + 1]] != level:
                tied = np.flatnonzero(row == level)
                shared[user][tied] = total / len(tied)
                total = 0.0
    return shared
