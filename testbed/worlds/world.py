"""A world: known exposure θ and relevance γ for every cell, handed out in blocks of users."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from testbed.core.arrays import Array, read_only, row_blocks
from testbed.core.errors import InputError
from testbed.core.parallel import ordered_map
from testbed.core.seeds import Seed, as_seed
from testbed.data.cells import Stored
from testbed.data.impressions import Impressions
from testbed.data.observed import ClickNoise, Observed, click_matrix
from testbed.data.ratings import RandomSample, Ratings
from testbed.readers.events import numbered_ids
from testbed.worlds.positions import Positions, Reach, Requests
from testbed.worlds.sampling import (
    Clicks,
    Shown,
    independent_clicks,
    independent_impressions,
    ranked_impressions,
    slate_impressions,
)

# From a block's rows to its θ and γ.
BlockMaker = Callable[[slice], tuple[Array, Array]]


@dataclass(frozen=True)
class Block:
    """Some users × all items. `theta` is a single row where all these users share it."""

    rows: slice
    theta: Array
    gamma: Array
    click_chance: Array
    slates: bool
    clicked_if_relevant: Array
    positions: Positions | None = None
    top: Array | None = None
    reach: Reach | None = None

    def relevance_if_unclicked(self, kept: float = 1.0) -> Array:
        """P(R = 1 given no click) where a share of the clicks is `kept`; in the plain case γ(1−θ)/(1−θγ)."""
        missed = self.gamma * (1 - kept * self.clicked_if_relevant)
        unclicked = 1 - kept * self.click_chance
        return np.divide(missed, unclicked, out=self.gamma.copy(), where=unclicked > 0)

    def draw(self, replications: int, seed: Seed) -> Clicks:
        """The clicks of several replications, in chunks. The same arguments replay the same clicks."""
        if self.slates:
            return (shown.chunk for shown in self.show(replications, seed) if shown.click)
        return independent_clicks(self.click_chance, replications, seed.generator(self.rows.start))

    def show(self, replications: int, seed: Seed) -> Iterator[Shown]:
        """The same clicks as `draw` gives, and the impressions without one."""
        if self.positions:
            supported = np.broadcast_to(self.theta > 0, self.gamma.shape)
            return ranked_impressions(self.requests(replications, seed), self.positions.examination, supported)
        drawn = self.theta, self.click_chance, replications, seed.generator(self.rows.start)
        if self.slates:
            return slate_impressions(*drawn)
        return independent_impressions(*drawn, seed.generator("unclicked", self.rows.start))

    def requests(self, count: int, seed: Seed) -> Iterator[Requests]:
        assert self.positions and self.top is not None
        return self.positions.requests(self.top, self._appeal(), count, seed.generator(self.rows.start), self.reach)

    def outcomes(self) -> dict[tuple[float, float], Array]:
        """Each cell's chance of every (chance of being looked at, click). Not being shown comes first."""
        if not self.positions or self.top is None:
            shown = {(1.0, 0.0): np.maximum(self.theta - self.click_chance, 0), (1.0, 1.0): self.click_chance}
        else:
            shown = {}
            appeal = self._appeal()
            examination = self.positions.examination
            for seen in np.unique(examination):
                placed = self.positions.chance(self.top, appeal.shape[1], 1.0 * (examination == seen), self.reach)
                placed *= self.theta > 0
                shown |= {(seen, 0.0): placed * (1 - seen * appeal), (seen, 1.0): placed * seen * appeal}
        hidden = 1 - sum(shown.values())
        return {(0.0, 0.0): np.where(hidden > 1e-15, hidden, 0)} | shown

    def _appeal(self) -> Array:
        return np.divide(self.click_chance, self.theta, out=np.zeros(self.gamma.shape), where=self.theta > 0)


@dataclass(frozen=True)
class World:
    """Known exposure θ and relevance γ, each users × items. Get one from a recipe's `build`, or `from_arrays`.

    >>> world = World.from_arrays(theta=[[1.0, 0.5]], gamma=[[0.2, 0.8]])
    >>> (world.theta() * world.gamma()).tolist()  # the chance of a click
    [[0.2, 0.4]]
    """

    users: int
    items: int
    source: BlockMaker
    seed: Seed = field(default_factory=lambda: Seed(0))
    click_noise: ClickNoise = field(default_factory=ClickNoise)
    confounding: float = 1.0
    no_support: float = 0.0
    slates: bool = False
    positions: Positions | None = None
    # The recipe and the seed that built it. A changed copy starts without them.
    origin: list[Any] = field(default_factory=list, init=False, repr=False, compare=False)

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
        """Build one of `row_blocks`. Under confounding its θ is the mean over relevance, all a learner could know."""
        theta, gamma = map(read_only, self.source(rows))
        # The policy's own slate is the k cells with the largest θ.
        top = np.argsort(-theta, axis=1, kind="stable")[:, : self.positions.k] if self.positions else None
        # This must be the first draw from the stream, as it was for the policy.
        reach = (
            self.positions.reach(gamma.shape, self.seed.generator("exposure", rows.start)) if self.positions else None
        )
        if self.no_support:
            theta = theta * (self.seed.generator("support", rows.start).random(gamma.shape) >= self.no_support)
        click_chance = theta * gamma
        if_relevant = theta
        if self.confounding != 1 or self.click_noise != ClickNoise():
            if_relevant = self.click_noise.relevant * theta
            seen_irrelevant = theta / self.confounding * (1 - gamma)
            if self.confounding != 1:
                theta = np.minimum(click_chance + seen_irrelevant, 1)
            click_chance = self.click_noise.relevant * click_chance + self.click_noise.irrelevant * seen_irrelevant
        return Block(rows, theta, gamma, click_chance, self.slates, if_relevant, self.positions, top, reach)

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
        return self._item_means[0].copy()

    @cached_property
    def _item_means(self) -> Array:
        """Each item's mean over users of the chance of a click, of γ and of γ(1−γ), as 3 × items."""

        def sums(rows: slice) -> Array:
            block = self.block(rows)
            by_cell = block.click_chance, block.gamma, block.gamma * (1 - block.gamma)
            return np.array([each.sum(axis=0) for each in by_cell])

        return sum(ordered_map(sums, self.row_blocks), np.zeros((3, self.items))) / self.users

    def observe(self, seed: int | Seed = 0, with_theta: bool = True, with_impressions: bool = False) -> Observed:
        """Draw clicks once.

        They are users × items. Without `with_theta` a learner is not told the true θ. `with_impressions` adds
        what was shown, and leaves the clicks as they are.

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
        shown = self._impressions(as_seed(seed).child("clicks"), theta) if with_impressions else None
        return Observed(click_matrix(users, items, self.shape), *ids, theta, self.click_noise, impressions=shown)

    def random_sample(self, share: float, seed: Seed) -> RandomSample | None:
        """Draw the relevance of this share of the cells anew, as if they had been shown at random."""
        if not share:
            return None
        generator = seed.generator("random sample")
        users, items = np.divmod(generator.choice(self.cells, max(round(share * self.cells), 1), False), self.items)
        gamma = np.empty(len(users))
        for rows in self.row_blocks:
            inside = (users >= rows.start) & (users < rows.stop)
            gamma[inside] = self.source(rows)[1][users[inside] - rows.start, items[inside]]
        return RandomSample(Ratings(users, items, 1.0 * (generator.random(len(users)) < gamma)), share)

    @cached_property
    def mean_theta(self) -> float:
        return sum(self.block(rows).theta.mean() * (rows.stop - rows.start) for rows in self.row_blocks) / self.users

    def _impressions(self, seed: Seed, theta: Stored | None) -> Impressions:
        groups = [
            (rows.start * self.items, each) for rows in self.row_blocks for each in self.block(rows).show(1, seed)
        ]
        keys = np.concatenate([each.chunk.cell.astype(np.int64) + first for first, each in groups])
        order = np.argsort(keys)
        sizes = [len(each.chunk.cell) for _, each in groups]
        seen, clicks = np.repeat([each[:2] for _, each in groups], sizes, axis=0)[order].T
        users, items = (part.astype(np.int32) for part in np.divmod(keys[order], self.items))
        weights = theta.pairs(users, items) if theta else None
        return Impressions(users, items, clicks > 0, seen, weights, np.ones(len(keys)), np.ones(self.users))

    def _compact_theta(self) -> Array:
        """Give θ as users × items, or as 1 × items if all users share it."""
        first = self.block(self.row_blocks[0]).theta
        shared = len(first) == 1 and all(np.array_equal(self.block(rows).theta, first) for rows in self.row_blocks[1:])
        return first if shared else self.theta()
