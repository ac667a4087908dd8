"""Show one round's slates, and measure what they earn."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from testbed.core.arrays import Array
from testbed.core.compiling import compiled
from testbed.core.seeds import Seed
from testbed.data.observed import ClickNoise
from testbed.metrics.lists import gini, top_items
from testbed.metrics.names import Metric
from testbed.metrics.ranking import Ranking
from testbed.worlds.positions import Positions
from testbed.worlds.world import Block, World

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
    """Items with the same score share the examination of the positions that any of them fills."""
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


def best_clicks(appeal: Array, examination: Array) -> float:
    """Sum the users' expected clicks from ranking by γ, without random slates. `appeal` is users × items."""
    return float((np.sort(appeal, axis=1)[:, : -len(examination) - 1 : -1] @ examination).sum())


class RoundMeasures:
    """One round's measures, which are gathered block by block."""

    def __init__(self, world: World, examination: Array) -> None:
        self.world = world
        self.examination = examination
        self.exposure, self.shown, self.chosen = np.zeros((3, world.items))
        self.clicks = self.first_clicks = self.best_clicks = 0.0
        self.ndcgs: list[Array] = []

    def add(self, served: Served, scores: Array, clicked_before: Array, candidates: Array) -> None:
        """The arrays are the block's users × items."""
        block = served.block
        slate = len(self.examination)
        self.clicks += block.click_chance.sum()
        self.first_clicks += block.click_chance.sum(where=~clicked_before)
        self.best_clicks += best_clicks(appeal_of(block, self.world.click_noise) * candidates, self.examination)
        self.exposure += block.theta.sum(axis=0)
        self.shown += np.bincount(served.shown[served.is_filled], minlength=len(self.shown))
        self.chosen += np.bincount(served.chosen[served.is_filled], minlength=len(self.chosen))
        self.ndcgs.append(Ranking(scores, block.gamma, candidates, slate).per_user(Metric("ndcg", slate)))

    def values(self) -> dict[str, Any]:
        users = self.world.users
        ndcgs = np.concatenate(self.ndcgs)
        pairs = users * (users - 1)
        return {
            "clicks": self.clicks / users,
            # Rounding must not leave the best policy a regret below 0.
            "regret": max(self.best_clicks - self.clicks, 0.0) / users,
            "ndcg": np.nanmean(ndcgs) if np.isfinite(ndcgs).any() else np.nan,
            "coverage": np.mean(self.shown > 0),
            "own_coverage": np.mean(self.chosen > 0),
            "gini": gini(self.exposure),
            "similarity": self.shown @ (self.shown - 1) / (pairs * len(self.examination)) if pairs else np.nan,
            "first_clicks": self.first_clicks / users,
        }
