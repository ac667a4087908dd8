"""A world: known exposure θ and relevance γ for every cell, handed out in blocks of users."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from testbed.arrays import Array, row_blocks
from testbed.data.cells import Stored
from testbed.data.events import numbered_ids
from testbed.data.observed import ClickNoise, Observed, click_matrix
from testbed.errors import InputError
from testbed.lending import read_only
from testbed.parallel import ordered_map
from testbed.seeds import Seed, as_seed
from testbed.worlds.sampling import Clicks, independent_clicks, slate_clicks

# From a block's rows to its θ and γ.
Source = Callable[[slice], tuple[Array, Array]]


@dataclass(frozen=True)
class Block:
    """Some users × all items. `theta` is a single row where all these users share it."""

    rows: slice
    theta: Array
    gamma: Array
    click_chance: Array
    slates: bool
    clicked_if_relevant: Array

    def relevance_if_unclicked(self, kept: float = 1.0) -> Array:
        """P(R = 1 given no click) where a share of the clicks is `kept`; in the plain case γ(1−θ)/(1−θγ)."""
        missed, unclicked = self.gamma * (1 - kept * self.clicked_if_relevant), 1 - kept * self.click_chance
        return np.divide(missed, unclicked, out=self.gamma.copy(), where=unclicked > 0)

    def draw(self, replications: int, seed: Seed) -> Clicks:
        """The clicks of several replications, in chunks. The same arguments replay the same clicks."""
        generator = seed.generator(self.rows.start)
        if self.slates:
            return slate_clicks(self.theta, self.click_chance, replications, generator)
        return independent_clicks(self.click_chance, replications, generator)


@dataclass(frozen=True)
class World:
    """Known exposure θ and relevance γ, each users × items. Get one from a recipe's `build`, or `from_arrays`.

    >>> world = World.from_arrays(theta=[[1.0, 0.5]], gamma=[[0.2, 0.8]])
    >>> (world.theta() * world.gamma()).tolist()  # the chance of a click
    [[0.2, 0.4]]
    """

    users: int
    items: int
    source: Source
    seed: Seed = field(default_factory=lambda: Seed(0))
    click_noise: ClickNoise = field(default_factory=ClickNoise)
    confounding: float = 1.0
    no_support: float = 0.0
    slates: bool = False

    @classmethod
    def from_arrays(cls, theta: ArrayLike, gamma: ArrayLike, click_noise: ClickNoise | None = None) -> "World":
        """A world from two users × items matrices of probabilities.

        >>> world = World.from_arrays(theta=[[1.0, 0.5]], gamma=[[0.2, 0.8]])
        >>> world.users, world.items
        (1, 2)
        """
        exposure, relevance = np.array(theta, dtype=float), np.array(gamma, dtype=float)
        if exposure.ndim != 2 or exposure.shape != relevance.shape or not exposure.size:
            raise InputError(f"θ has shape {exposure.shape} and γ {relevance.shape}. Give both as users × items.")
        if not all(((matrix >= 0) & (matrix <= 1)).all() for matrix in (exposure, relevance)):
            raise InputError("θ and γ are probabilities. Every cell must lie between 0 and 1.")
        users, items = exposure.shape
        noise = click_noise or ClickNoise()
        return cls(users, items, lambda rows: (exposure[rows], relevance[rows]), click_noise=noise)

    @property
    def shape(self) -> tuple[int, int]:
        """Users and items.

        >>> Synthetic(users=4, items=3).build().shape
        (4, 3)
        """
        return self.users, self.items

    @property
    def cells(self) -> int:
        return self.users * self.items

    @property
    def row_blocks(self) -> list[slice]:
        return row_blocks(self.users, self.items)

    def block(self, rows: slice) -> Block:
        """One of `row_blocks`. Under confounding its θ is the average over relevance, all a learner could know."""
        theta, gamma = map(read_only, self.source(rows))
        if self.no_support:
            theta = theta * (self.seed.generator("support", rows.start).random(gamma.shape) >= self.no_support)
        click_chance, if_relevant = theta * gamma, theta
        if self.confounding != 1 or self.click_noise != ClickNoise():
            if_relevant = self.click_noise.relevant * theta
            seen_irrelevant = theta / self.confounding * (1 - gamma)
            if self.confounding != 1:
                theta = np.minimum(click_chance + seen_irrelevant, 1)
            click_chance = self.click_noise.relevant * click_chance + self.click_noise.irrelevant * seen_irrelevant
        return Block(rows, theta, gamma, click_chance, self.slates, if_relevant)

    def theta(self) -> Array:
        """The whole users × items matrix.

        >>> world = World.from_arrays(theta=[[1.0, 0.5]], gamma=[[0.2, 0.8]])
        >>> world.theta().tolist()
        [[1.0, 0.5]]
        """
        return self.stack(lambda block: block.theta)

    def gamma(self) -> Array:
        """The whole users × items matrix.

        >>> world = World.from_arrays(theta=[[1.0, 0.5]], gamma=[[0.2, 0.8]])
        >>> world.gamma().tolist()
        [[0.2, 0.8]]
        """
        return self.stack(lambda block: block.gamma)

    def stack(self, part: Callable[[Block], Array]) -> Array:
        """A whole users × items matrix from its blocks."""
        whole = np.empty(self.shape)
        for rows in self.row_blocks:
            whole[rows] = part(self.block(rows))
        return whole

    @property
    def item_click_rates(self) -> Array:
        return self._item_click_rates.copy()

    @cached_property
    def _item_click_rates(self) -> Array:
        sums = ordered_map(lambda rows: self.block(rows).click_chance.sum(axis=0), self.row_blocks)
        return sum(sums, np.zeros(self.items)) / self.users

    def observe(self, seed: int | Seed = 0, with_theta: bool = True) -> Observed:
        """Draw clicks once.

        They are users × items. Without `with_theta` a learner is not told the true θ.

        >>> world = World.from_arrays(theta=[[1, 1, 0]], gamma=[[1, 0, 1]])
        >>> world.observe(seed=1).clicks.toarray().tolist()
        [[1.0, 0.0, 0.0]]
        """

        def draw(rows: slice) -> Array:
            chunks = self.block(rows).draw(1, as_seed(seed).child("clicks"))
            return np.concatenate([chunk.cell.astype(np.int64) for chunk in chunks]) + rows.start * self.items

        users, items = np.divmod(np.concatenate(list(ordered_map(draw, self.row_blocks))), self.items)
        theta = Stored(self._compact_theta()) if with_theta else None
        ids = numbered_ids(self.users), numbered_ids(self.items)
        return Observed(click_matrix(users, items, self.shape), *ids, theta, self.click_noise)

    def _compact_theta(self) -> Array:
        """One row if all users share it."""
        first = self.block(self.row_blocks[0]).theta
        shared = len(first) == 1 and all(np.array_equal(self.block(rows).theta, first) for rows in self.row_blocks[1:])
        return first if shared else self.theta()
