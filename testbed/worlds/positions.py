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


@dataclass(frozen=True)
class Positions:
    """In each method `top` is users × k: the policy's own slates, as columns of a catalogue of `items`."""

    k: int
    exploration: float
    examination: float

    @property
    def looks(self) -> Array:
        """The chance that each position is looked at."""
        return np.arange(1.0, self.k + 1) ** -self.examination

    def chance(self, top: Array, items: int, worth: Array) -> Array:
        """Users × items: Σⱼ πⱼ·worthⱼ, where πⱼ is the chance to be shown at position j. With `looks` that is θ."""
        total = np.full((len(top), items), self.exploration * worth.sum() / items)
        total[np.arange(len(top))[:, None], top] += (1 - self.exploration) * worth
        return total

    def requests(self, top: Array, appeal: Array, count: int, generator: np.random.Generator) -> Iterator[Requests]:
        """Yield requests, some users at a time. `appeal` is users × items: the chance of a click after a look."""
        for rows in row_blocks(len(top), count * self.k):
            users = indices(rows)
            is_random = generator.random((len(users), count)) < self.exploration
            shown = np.repeat(top[rows, None, :], count, axis=1)
            shown[is_random] = _random_slates(generator.random((is_random.sum(), self.k)), appeal.shape[1])
            clicks = generator.random(shown.shape) < self.looks * appeal[users[:, None, None], shown]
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
