"""The kinds of world that a scenario can name."""

from abc import abstractmethod
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from testbed.core.costs import Size
from testbed.core.kinds import Count, Part
from testbed.core.seeds import Seed, as_seed
from testbed.data.observed import ClickNoise
from testbed.readers.files import File
from testbed.readers.matrices import in_order_of, read_probabilities, require_shape
from testbed.worlds.exposure import Exposure, Popularity, Ranked, Traffic, expose, require_possible
from testbed.worlds.observed_relevance import ObservedRelevance
from testbed.worlds.positions import Positions
from testbed.worlds.relevance import Latents, LowRank, Relevance
from testbed.worlds.world import BlockMaker, World

MAX_CELLS = 10**11
SAMPLE_USERS = 64


class Recipe(Part, family="world"):
    default_kind = "synthetic"

    click_noise: ClickNoise = ClickNoise()
    """Missed and accidental clicks."""
    confounding: Annotated[float, Field(ge=1, le=1e12)] = 1.0
    """How many times likelier a relevant item is to be seen than an irrelevant one, unknown to the learner."""
    no_support: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of cells, chosen at random, that are never exposed."""

    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """Users and items, found without building the world."""

    @abstractmethod
    def source(self, seed: Seed) -> BlockMaker:
        """A function from a block's rows to its θ and γ."""

    @property
    def shows_slates(self) -> bool:
        return False

    @property
    def positions(self) -> Positions | None:
        return None

    @property
    def _ranked(self) -> Ranked | None:
        return None

    @property
    def _has_traffic(self) -> bool:
        """Whether its log has quirks that θ leaves out."""
        return self._ranked is not None and self._ranked.traffic != Traffic()

    def why_no_posterior(self) -> str | None:
        """Why the low-rank prior, with P(click) = θγ, is not all that a learner could know of γ."""
        return "only a `synthetic` world has a known prior"

    def latents(self, seed: int) -> Latents:
        """Give the latents of the world that `build` makes. Call it only if `why_no_posterior` has no objection."""
        raise NotImplementedError

    def estimated_size(self) -> Size:
        """Estimate the size cheaply, for planning memory."""
        users, items = self.shape()
        return Size(users, items, users * items / 10, 32 * users * items, theta_by_cell=True)

    def build(self, seed: int | Seed = 0) -> World:
        """The users × items world. The same seed gives the same θ and γ.

        >>> Synthetic(users=4, items=3).build(seed=1).shape
        (4, 3)
        """
        world_seed = as_seed(seed).child("world")
        users, items = self.shape()
        source = self.source(world_seed)
        departures = self.click_noise, self.confounding, self.no_support
        world = World(users, items, source, world_seed, *departures, self.shows_slates, self.positions)
        if not as_seed(seed).path:
            world.origin.extend([self, world_seed.root])
        return world


class Synthetic(Recipe, kind="synthetic"):
    """Generated exposure, on relevance that is generated or read from a file.

    `build` gives a world whose θ and γ are users × items.

    >>> world = Synthetic(users=1, items=3, exposure={"kind": "popularity", "power": 1}).build(seed=1)
    >>> world.theta().round(2).tolist()
    [[1.0, 0.5, 0.33]]
    """

    users: Annotated[Count, Field(le=10**7)] = 1000
    """The number of users."""
    items: Annotated[Count, Field(le=10**6)] = 300
    """The number of items."""
    relevance: Relevance = LowRank()
    """How γ is made."""
    exposure: Exposure = Popularity()
    """How θ is made."""

    @model_validator(mode="after")
    def _sized_by_its_file(self) -> Self:
        if isinstance(self.relevance, ObservedRelevance):
            for name, size in zip(("users", "items"), self.relevance.shape(), strict=True):
                if name in self.model_fields_set and getattr(self, name) != size:
                    raise ValueError(f"{self.relevance.path} has {size:,} {name}. Remove `{name}`, or cut the file.")
                # Validation may still set options here, since they are frozen only afterwards.
                object.__setattr__(self, name, size)
        return self

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.users * self.items > MAX_CELLS:
            raise ValueError(f"users × items is {self.users * self.items:,}. The limit is {MAX_CELLS:,} cells.")
        require_possible(self.exposure, self.items, self.confounding)
        if self._has_traffic and self.no_support:
            raise ValueError("`no_support` does not go with `exposure.traffic`. Use `exposure.candidates`.")
        return self

    @property
    def shows_slates(self) -> bool:
        return self.exposure.shows_slates

    @property
    def positions(self) -> Positions | None:
        return self.exposure._positions

    @property
    def _ranked(self) -> Ranked | None:
        return self.exposure if isinstance(self.exposure, Ranked) else None

    def shape(self) -> tuple[int, int]:
        return self.users, self.items

    def why_no_posterior(self) -> str | None:
        if not self.is_built_in or self.relevance.kind != "low_rank":
            return "its prior is that of a `synthetic` world with `low_rank` relevance"
        if self.exposure.may_follow_relevance:
            return f"exposure '{self.exposure.name}' can depend on γ, so that θ itself tells of relevance"
        if self.confounding != 1:
            return "under `confounding` the θ that a learner is given depends on γ, and so tells of relevance"
        if self.click_noise.irrelevant:
            return "its likelihood has no accidental clicks (`click_noise.irrelevant`)"
        return None

    def latents(self, seed: int) -> Latents:
        assert isinstance(self.relevance, LowRank)
        return self.relevance.latents(self.users, self.items, Seed(seed).child("world", "relevance"))

    def estimated_size(self) -> Size:
        users, items = self.shape()
        resident = 8 * (users + items) * getattr(self.relevance, "rank", 0)
        if isinstance(self.relevance, ObservedRelevance):
            resident = 16 * users * items
        if resident > 1e9 or not (self.exposure.is_built_in and self.relevance.is_built_in):
            return Size(users, items, users * items / 10, resident, theta_by_cell=True)
        # The first users stand for all; they are the most active, so this errs on the high side.
        sample = self.model_copy(update={"users": min(users, SAMPLE_USERS)}).build()
        block = sample.block(slice(0, max(min(2, sample.users), sample.row_blocks[0].stop)))
        clicks, views = (float(np.mean(chance)) * users * items for chance in (block.click_chance, block.theta))
        shown = users * self.positions.k if self.positions else views
        return Size(users, items, clicks, resident, len(block.theta) > 1, known_impressions=shown)

    def source(self, seed: Seed) -> BlockMaker:
        relevance = self.relevance.prepare(self.users, self.items, seed.child("relevance"))
        return expose(relevance, self.exposure, seed)


class Arrays(Recipe, kind="arrays"):
    """Your own θ and γ, each a users × items matrix in CSV or .npy.

    >>> np.save("theta.npy", [[1.0, 0.5]])
    >>> np.save("gamma.npy", [[0.2, 0.8]])
    >>> Arrays(theta="theta.npy", gamma="gamma.npy").build().gamma().tolist()
    [[0.2, 0.8]]
    """

    theta: File
    """Exposure."""
    gamma: File
    """Relevance."""

    @model_validator(mode="after")
    def _same_shape(self) -> Self:
        require_shape(self.theta, read_probabilities(self.theta), self.shape(), self.gamma.name)
        in_order_of(self.theta, self.gamma)
        return self

    def shape(self) -> tuple[int, int]:
        users, items = read_probabilities(self.gamma).shape
        return users, items

    def source(self, seed: Seed) -> BlockMaker:
        theta = read_probabilities(in_order_of(self.theta, self.gamma))
        gamma = read_probabilities(self.gamma)
        return lambda rows: (theta[rows], gamma[rows])
