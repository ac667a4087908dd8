"""The predictions whose loss is audited. None depends on the drawn clicks."""

import math
from abc import abstractmethod
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field

from testbed.core.arrays import Array, Values
from testbed.core.errors import InputError
from testbed.core.given import Given
from testbed.core.kinds import Part
from testbed.core.seeds import Seed
from testbed.readers.files import File
from testbed.readers.matrices import in_order_of, read_probabilities, require_shape
from testbed.worlds.recipes import Arrays, Recipe
from testbed.worlds.world import Block, World

# Generated predictions keep this far from 0 and 1, where the log loss is infinite.
EDGE = 1e-6
# Where γ leaves less of the variance of relevance to chance, noise in the logit hardly moves it. Generated worlds leave
# over half by default, and a matrix of 0 and 1 leaves none.
LEAST_CHANCE = 0.4
# A bias as a share of a smaller squared loss says little.
LEAST_LOSS = 1e-3


class Prediction(Part, family="prediction"):
    follows_relevance: ClassVar[bool] = False

    @abstractmethod
    def values(self, world: World, block: Block, seed: Seed) -> Values:
        """Predicted relevance for the block, in any shape that broadcasts to it."""

    def check(self, shape: tuple[int, int], takes_logs: bool) -> None:
        """Raise InputError if this prediction does not suit the world or the loss."""

    def matched(self, recipe: Recipe) -> Self:
        """Give this prediction with its rows and columns in the world's order."""
        return self

    def of(self, world: World, block: Block, stream: str = "prediction") -> Array:
        """An imputation has a `stream` of its own, so that its errors are not those of the audited prediction."""
        values = self.values(world, self.own_copy(block), world.seed.child(stream, self.kind, block.rows.start))
        if stream == "prediction":
            values = _towards_one_half(values, _pull(self._squared_loss(world), LEAST_LOSS))
        return np.ascontiguousarray(np.broadcast_to(values, block.gamma.shape), dtype=float)

    def _squared_loss(self, world: World) -> float:
        """About its ideal squared loss, where that can be near 0 without the user's asking for it."""
        return math.inf

    @property
    def given(self) -> Given:
        """What a method that imputes with it is told of γ."""
        return Given.DISTORTED_GAMMA if self.follows_relevance else Given.NOTHING

    def whole(self, world: World) -> Array:
        return world.stack(lambda block: self.of(world, block))


class NoisyTruth(Prediction, kind="noisy_truth"):
    """σ(logit γ + shift + noise·z): a good model. It [errs](mathematics.md#the-predictions) even if γ is 0 or 1."""

    follows_relevance = True

    noise: Annotated[float, Field(ge=0, le=10)] = 0.5
    """The standard deviation of the error in the logit."""
    shift: Annotated[float, Field(ge=-10, le=10)] = 0.0
    """An error in the logit that all cells share."""

    @property
    def given(self) -> Given:
        return Given.DISTORTED_GAMMA if self.noise or self.shift else Given.TRUE_GAMMA

    def values(self, world: World, block: Block, seed: Seed) -> Values:
        # Errors of different sizes are independent, so that two such rankers differ as real ones do.
        errors = seed.generator(str(self.noise)).standard_normal(block.gamma.shape, dtype=np.float32)
        gamma = _towards_one_half(block.gamma, self._pull_on_gamma(world))
        odds = np.exp(np.float32(self.noise) * errors + np.float32(self.shift)) * gamma
        odds /= odds + (1 - gamma)
        return np.clip(odds, EDGE, 1 - EDGE, out=odds)

    def _pull_on_gamma(self, world: World) -> float:
        _, mean, chance = world._item_means.mean(axis=1)
        return _pull(chance, LEAST_CHANCE * mean * (1 - mean)) if self.noise or self.shift else 0.0

    def _squared_loss(self, world: World) -> float:
        if not (self.noise or self.shift):
            return math.inf
        chance = world._item_means[2].mean()
        return chance + self._pull_on_gamma(world) ** 2 * (0.25 - chance)


class Popularity(Prediction, kind="popularity"):
    """Each item's expected click rate: a model that mistakes exposure for relevance."""

    def values(self, world: World, block: Block, seed: Seed) -> Values:
        return np.clip(world.item_click_rates, EDGE, 1 - EDGE)

    def _squared_loss(self, world: World) -> float:
        rates, relevance, _ = world._item_means
        return np.mean((rates - relevance) ** 2 + relevance * (1 - relevance))


class Random(Prediction, kind="random"):
    """Uniform between 0 and 1 in each cell."""

    def values(self, world: World, block: Block, seed: Seed) -> Values:
        return seed.generator().uniform(EDGE, 1 - EDGE, block.gamma.shape)


class Constant(Prediction, kind="constant"):
    """One value everywhere. At 0.5 both local losses are equal, which hides the naive loss's bias."""

    value: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The prediction."""

    def values(self, world: World, block: Block, seed: Seed) -> Values:
        return self.value


class FromFile(Prediction, kind="file"):
    """Your own users × items matrix, in CSV or .npy."""

    path: File
    """The file."""

    def check(self, shape: tuple[int, int], takes_logs: bool) -> None:
        matrix = read_probabilities(self.path)
        require_shape(self.path, matrix, shape, "the world")
        if takes_logs and len(certain := np.argwhere((matrix == 0) | (matrix == 1))):
            row, column = certain[0]
            raise InputError(
                f"{self.path}, row {row + 1}, column {column + 1}: the log loss of a prediction of "
                f"{matrix[row, column]:g} is infinite. Keep predictions strictly between 0 and 1, "
                "or audit pointwise estimators with `losses: squared`."
            )

    def matched(self, recipe: Recipe) -> Self:
        if not isinstance(recipe, Arrays):
            return self
        return self.model_copy(update={"path": in_order_of(self.path, recipe.gamma, recipe.theta)})

    def values(self, world: World, block: Block, seed: Seed) -> Values:
        return read_probabilities(self.path)[block.rows]


def _pull(amount: float, least: float) -> float:
    """The share of the way to 0.5: half at an amount of 0, and none from `least` on."""
    return 0.5 * max(1 - amount / least, 0.0) if least > 0 else 0.5


def _towards_one_half(values: Values, pull: float) -> Values:
    """This keeps their order."""
    return values + pull * (0.5 - values) if pull else values
