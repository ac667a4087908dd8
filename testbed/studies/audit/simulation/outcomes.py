"""A cell's outcomes: a click or none, and with impressions where it was shown. Exact moments and draws start here."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from testbed.core.arrays import Array, Values, indices
from testbed.core.compiling import compiled
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues
from testbed.estimators.base import Cells, Estimator, WeightedEstimator, Weights
from testbed.estimators.losses import LocalLosses
from testbed.estimators.propensities import KnownPropensity, Propensity
from testbed.models import Model
from testbed.models.imputing import on_another_draw
from testbed.worlds.world import Block, World


def weights_if(estimator: WeightedEstimator, click: float, cells: Cells) -> Weights:
    # An outcome that cannot happen may have any weight. What is left is checked for being finite.
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        pair = estimator.weights(click, estimator.own_copy(cells))
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise TypeError(f"`weights` of '{estimator.name}' must return two values, w¹ and w⁰.")
    return pair


class OutcomeWeights(NamedTuple):
    """w¹ and w⁰ without and with a click. Each has the full shape, or one row that stands for all."""

    relevant_unclicked: Array
    irrelevant_unclicked: Array
    relevant_clicked: Array
    irrelevant_clicked: Array

    @classmethod
    def of(cls, estimator: WeightedEstimator, cells: Cells, shape: tuple[int, ...]) -> "OutcomeWeights":
        def spread(weight: Values) -> Array:
            wanted = shape if np.ndim(weight) == 2 and np.shape(weight)[0] > 1 else (1, shape[1])
            return np.require(
                weight if np.shape(weight) == wanted else np.broadcast_to(weight, wanted), float, ["C", "W"]
            )

        pairs = [weights_if(estimator, click, cells) for click in (0.0, 1.0)]
        return cls(*map(spread, (*pairs[0], *pairs[1])))

    def one_side(self, relevant: bool) -> "OutcomeWeights":
        zero = np.zeros((1, self.relevant_clicked.shape[1]))
        if relevant:
            return self._replace(irrelevant_unclicked=zero, irrelevant_clicked=zero)
        return self._replace(relevant_unclicked=zero, relevant_clicked=zero)

    @property
    def jumps(self) -> tuple[Array, Array]:
        """What a click adds to w¹ and to w⁰."""
        return self.relevant_clicked - self.relevant_unclicked, self.irrelevant_clicked - self.irrelevant_unclicked

    def possible(self, chance: Array) -> "OutcomeWeights":
        """Where one outcome is certain, its weights stand for both."""
        return OutcomeWeights(
            np.where(chance >= 1, self.relevant_clicked, self.relevant_unclicked),
            np.where(chance >= 1, self.irrelevant_clicked, self.irrelevant_unclicked),
            np.where(chance > 0, self.relevant_clicked, self.relevant_unclicked),
            np.where(chance > 0, self.irrelevant_clicked, self.irrelevant_unclicked),
        )

    def expected(self, chance: Array) -> tuple[Array, Array]:
        def mean(unclicked: Array, clicked: Array) -> Array:
            return _expected(*np.atleast_2d(unclicked, clicked, chance)).reshape(chance.shape)

        return (
            mean(self.relevant_unclicked, self.relevant_clicked),
            mean(self.irrelevant_unclicked, self.irrelevant_clicked),
        )


class Outcomes(NamedTuple):
    """Σℓ₀ for each item, and ℓ₁ − ℓ₀ for each cell."""

    unclicked: Array
    jump: Array


def outcomes(weights: OutcomeWeights, losses: LocalLosses, chance: Array, out: Array | None = None) -> Outcomes:
    """Work out the loss under both outcomes. `chance` is users × items, as is `out`, which takes the jumps."""
    jump = np.empty(chance.shape) if out is None else out
    return Outcomes(_outcomes(*weights, *losses, chance, jump), jump)


@dataclass(frozen=True)
class EstimatorInputs:
    """Hands each estimator its view of a block. An estimated θ̂ is taken from one pilot draw and held fixed.

    So is a fitted ĝ: where it is to be fitted on each draw, the fixed one only stands in to judge the tails.
    """

    world: World
    pilot: dict[Propensity, CellValues]
    imputations: dict[Model, CellValues] = field(default_factory=dict)

    @classmethod
    def for_estimators(cls, world: World, estimators: list[Estimator], seed: Seed) -> "EstimatorInputs":
        models = {imputer for estimator in estimators if isinstance(imputer := estimator.needs().imputer, Model)}
        inputs = cls.gather(world, [estimator.propensity for estimator in estimators], seed)
        return replace(inputs, imputations={model: on_another_draw(model, world) for model in models})

    @classmethod
    def gather(cls, world: World, propensities: list[Propensity], seed: Seed) -> "EstimatorInputs":
        estimated = {propensity for propensity in propensities if not isinstance(propensity, KnownPropensity)}
        if not estimated:
            return cls(world, {})
        observed = world.observe(seed.child("pilot"), with_theta=False)
        share = max(each.random_share for each in estimated)
        observed = replace(observed, random_sample=world.random_sample(share, seed.child("pilot")))
        return cls(world, {each: each.resolve(each.own_copy(observed), seed) for each in estimated})

    def theta(self, propensity: Propensity, block: Block) -> Array:
        if isinstance(propensity, KnownPropensity):
            return propensity.distort(propensity.own_copy(block.theta), block.rows, Seed(self.world.seed.root))
        return self.pilot[propensity].grid(indices(block.rows), np.arange(self.world.items))

    def cells(self, estimator: Estimator, block: Block) -> Cells:
        """`seen` is as if clicks were all that is known: θ."""
        cells = estimator.cells(self.theta(estimator.propensity, block), block.gamma, self.world.click_noise)
        if not estimator.needs().impressions:
            return cells
        cells = cells.with_values(seen=block.theta, mean_theta=self.world.mean_theta)
        return cells.with_values(imputed=self.imputed(estimator, block)) if estimator.needs().imputer else cells

    def imputed(self, estimator: Estimator, block: Block) -> Array:
        if isinstance(imputer := estimator.needs().imputer, Model):
            return self.imputations[imputer].grid(indices(block.rows), np.arange(self.world.items))
        return imputer.of(self.world, block, "imputation")

    def weights(self, estimator: WeightedEstimator, block: Block) -> OutcomeWeights:
        return OutcomeWeights.of(estimator, self.cells(estimator, block), block.gamma.shape)


@compiled()
def _expected(unclicked: Array, clicked: Array, chance: Array) -> Array:
    """Return the mean weight, as users × items. An outcome that cannot happen may have any weight."""
    means = np.empty(chance.shape)
    for user in range(len(chance)):
        without, with_click = unclicked[user % len(unclicked)], clicked[user % len(clicked)]
        probabilities = chance[user]
        out = means[user]
        for item in range(len(out)):
            p = probabilities[item]
            mean = without[item] + p * (with_click[item] - without[item])
            out[item] = with_click[item] if p >= 1 else mean if p > 0 else without[item]
    return means


@compiled()
def _outcomes(
    relevant_0: Array,
    irrelevant_0: Array,
    relevant_1: Array,
    irrelevant_1: Array,
    if_relevant: Array,
    if_irrelevant: Array,
    chance: Array,
    jump: Array,
) -> Array:
    users, items = chance.shape
    unclicked = np.zeros(items)
    for user in range(users):
        a0, b0 = relevant_0[user % len(relevant_0)], irrelevant_0[user % len(irrelevant_0)]
        a1, b1 = relevant_1[user % len(relevant_1)], irrelevant_1[user % len(irrelevant_1)]
        up = if_relevant[user]
        down = if_irrelevant[user]
        p = chance[user]
        out = jump[user]
        for item in range(items):
            without = a0[item] * up[item] + b0[item] * down[item]
            with_click = a1[item] * up[item] + b1[item] * down[item]
            without = with_click if p[item] >= 1 else without
            unclicked[item] += without
            out[item] = with_click - without if p[item] > 0 else 0.0
    return unclicked


@dataclass(frozen=True)
class Moments:
    """Each array has one entry per item. `max_jump` bounds how far one independent term can lie from its mean."""

    mean: Array
    variance: Array
    third: Array
    max_jump: Array

    def __add__(self, other: "Moments") -> "Moments":
        sums = self.mean + other.mean, self.variance + other.variance, self.third + other.third
        return Moments(*sums, np.maximum(self.max_jump, other.max_jump))

    def facts(self, terms: float, exact_mean: bool, exact_variance: bool) -> dict[str, float]:
        """Describe the mean over `terms`. The Lyapunov ratio guards the normal approximation even as a proxy."""
        variance = self.variance.sum()
        return {
            "exact_mean": self.mean.sum() / terms if exact_mean else np.nan,
            "exact_variance": variance / terms**2 if exact_variance else np.nan,
            "lyapunov": self.third.sum() / variance / np.sqrt(variance) if variance != 0 else 0.0,
            "max_jump": self.max_jump.max() / terms,
        }


@dataclass(frozen=True)
class ImpressionOutcomes:
    """`probabilities` is outcomes × users × items, unshown first. `places` finds an outcome by its (seen, click)."""

    places: dict[tuple[float, float], int]
    probabilities: Array

    @classmethod
    def of(cls, block: Block) -> "ImpressionOutcomes":
        outcomes = block.outcomes()
        return cls({outcome: place for place, outcome in enumerate(outcomes)}, np.array(list(outcomes.values())))

    def weights(self, estimator: WeightedEstimator, cells: Cells) -> tuple[Array, Array]:
        """Return w¹ and w⁰, each as outcomes × users × items. They are 0 in an outcome that cannot happen."""
        weights = np.zeros((2, *self.probabilities.shape))
        for (seen, click), place in self.places.items():
            possible = self.probabilities[place] > 0
            for side, weight in zip(weights, weights_if(estimator, click, cells.with_values(seen=seen)), strict=True):
                np.copyto(side[place], weight, where=possible)
        return weights[0], weights[1]

    def expected(self, values: Array) -> Array:
        return np.einsum("oui,oui->ui", self.probabilities, values)

    def moments(self, values: Array) -> Moments:
        return Moments(*_moments(values, self.probabilities))


@compiled()
def _moments(values: Array, probabilities: Array) -> tuple[Array, Array, Array, Array]:
    outcomes, users, items = probabilities.shape
    total, variance, third, max_jump = np.zeros(items), np.zeros(items), np.zeros(items), np.zeros(items)
    for user in range(users):
        mean = np.zeros(items)
        for outcome in range(outcomes):
            mean += probabilities[outcome, user] * values[outcome, user]
        total += mean
        for outcome in range(outcomes):
            for item in range(items):
                chance = probabilities[outcome, user, item]
                size = abs(values[outcome, user, item] - mean[item])
                variance[item] += chance * size * size
                third[item] += chance * size * size * size
                max_jump[item] = max(max_jump[item], size if chance > 0 else 0.0)
    return total, variance, third, max_jump
