"""Ranked slates: a policy's top k in order or, now and then, a random slate, looked at less the further down."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from testbed.core.arrays import Array, indices, row_blocks
from testbed.core.compiling import compiled


class Requests(NamedTuple):
    """`items` and `clicks` are users × requests × positions, and `is_random` users × requests."""

    users: Array
    items: Array
    clicks: Array
    is_random: Array


class Reach(NamedTuple):
    """`pools` marks each user's candidates, as users × items. `exploration` has each user's share of random slates."""

    pools: Array
    exploration: Array


@dataclass(frozen=True)
class Positions:
    """In each method `top` is users × k: the policy's own slates, as columns of a catalogue of `items`.

    Without a `reach`, all users have all items for candidates, and the same share of random slates.
    """

    k: int
    exploration: float
    examination_power: float
    candidates: int | None = None
    bucket: float = 1.0

    @property
    def examination(self) -> Array:
        """The chance that each position is looked at."""
        return np.arange(1.0, self.k + 1) ** -self.examination_power

    def reach(self, shape: tuple[int, int], generator: np.random.Generator) -> Reach | None:
        if self.candidates is None and self.bucket == 1:
            return None
        size = self.candidates or shape[1]
        pools = np.zeros(shape, bool)
        np.put_along_axis(pools, np.argpartition(generator.random(shape), size - 1)[:, :size], True, axis=1)
        return Reach(pools, self.exploration * (generator.random(shape[0]) < self.bucket))

    def chance(self, top: Array, items: int, worth: Array, reach: Reach | None = None) -> Array:
        """Users × items: Σⱼ πⱼ·worthⱼ, where πⱼ is the chance to be shown at position j."""
        exploration = self.exploration if reach is None else reach.exploration[:, None]
        total = np.full((len(top), items), exploration * worth.sum() / (self.candidates or items))
        if reach:
            total *= reach.pools
        total[np.arange(len(top))[:, None], top] += (1 - exploration) * worth
        return total

    def requests(
        self, top: Array, appeal: Array, count: int, generator: np.random.Generator, reach: Reach | None = None
    ) -> Iterator[Requests]:
        """Yield requests, some users at a time. `appeal` is users × items: the chance of a click after a look."""
        for rows in row_blocks(len(top), count * self.k):
            users = indices(rows)
            exploration = self.exploration if reach is None else reach.exploration[rows, None]
            is_random = generator.random((len(users), count)) < exploration
            shown = np.repeat(top[rows, None, :], count, axis=1)
            slates = _random_slates(generator.random((is_random.sum(), self.k)), self.candidates or appeal.shape[1])
            if reach:
                pools = np.nonzero(reach.pools[rows])[1].reshape(len(users), -1)
                slates = pools[np.nonzero(is_random)[0][:, None], slates]
            shown[is_random] = slates
            clicks = generator.random(shown.shape) < self.examination * appeal[users[:, None, None], shown]
            yield Requests(users, shown, clicks, is_random)


@compiled()
def _random_slates(uniforms: Array, items: int) -> Array:
    """The first steps of a Fisher–Yates shuffle, which is uniform from any order."""
    order = np.arange(items)
    slates = np.empty(uniforms.shape, np.int64)
    for slate in range(len(slates)):
        for place in range(len(slates[slate])):
            other = place + int(uniforms[slate, place] * (items - place))
            order[place], order[other] = order[other], order[place]
            slates[slate, place] = order[place]
    return slates
