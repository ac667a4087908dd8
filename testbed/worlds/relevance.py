"""Relevance γ: the chance that a user would like an item."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.optimize import brentq

from testbed.core.arrays import Array, sigmoid
from testbed.core.kinds import Part, Positive, Power
from testbed.core.seeds import Seed


@dataclass(frozen=True)
class Latents:
    """What a low-rank γ is made of: unit normals (users × rank, items × rank and items), two scales and an offset."""

    tastes: Array
    traits: Array
    appeal: Array
    spread: float
    quality: float
    offset: float


class Relevance(Part, family="relevance"):
    default_kind = "low_rank"

    @abstractmethod
    def prepare(self, users: int, items: int, seed: Seed) -> Callable[[slice], Array]:
        """A function from a block's rows to its γ."""


class LowRank(Relevance, kind="low_rank"):
    """γ = σ(spread·z + quality·q + offset), with taste z of low rank and item quality q, both of unit variance."""

    rank: Annotated[int, Field(ge=1, le=1000)] = 8
    """The rank of z."""
    mean: Annotated[float, Field(gt=0, lt=1)] = 0.25
    """The average γ that the offset aims for."""
    spread: Power = 1.5
    """How much personal taste matters."""
    quality: Power = 1.0
    """How much some items appeal to everyone; 0 leaves only taste."""
    offset: Annotated[float, Field(ge=-50, le=50)] | None = None
    """A fixed offset, in place of `mean`."""

    def prepare(self, users: int, items: int, seed: Seed) -> Callable[[slice], Array]:
        latents = self.latents(users, items, seed)
        tastes = latents.tastes * self.spread / np.sqrt(self.rank)
        traits = latents.traits.T
        appeal = latents.appeal * self.quality + latents.offset
        return lambda rows: sigmoid(tastes[rows] @ traits + appeal)

    def latents(self, users: int, items: int, seed: Seed) -> Latents:
        tastes = seed.generator("users").standard_normal((users, self.rank))
        traits = seed.generator("items").standard_normal((items, self.rank))
        appeal = seed.generator("quality").standard_normal(items)
        offset = self.offset
        if offset is None:
            first_tastes = tastes[: max(64, 2**16 // items)] * self.spread / np.sqrt(self.rank)
            sample = first_tastes @ traits.T + appeal * self.quality
            bracket = np.abs(sample).max() + 750
            offset = brentq(lambda shift: sigmoid(sample + shift).mean() - self.mean, -bracket, bracket, xtol=1e-6)
        return Latents(tastes, traits, appeal, self.spread, self.quality, offset)


class Beta(Relevance, kind="beta"):
    """γ drawn independently for each cell from Beta(a, b), so there is no structure for a model to learn."""

    a: Positive = 1.0
    """The first shape; the mean is a/(a+b)."""
    b: Positive = 3.0
    """The second shape."""

    def prepare(self, users: int, items: int, seed: Seed) -> Callable[[slice], Array]:
        return lambda rows: seed.generator(rows.start).beta(self.a, self.b, (rows.stop - rows.start, items))
