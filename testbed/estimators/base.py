"""The forms an estimator can take."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from testbed.core.arrays import Array, Values
from testbed.core.errors import InputError
from testbed.data.observed import ClickNoise
from testbed.estimators.losses import LocalLosses
from testbed.estimators.needs import Method

# Stands in for θ = 0, where no click can happen, so that 0/θ counts as 0 in any estimator.
NEVER_EXPOSED = 1e-100

Weights = tuple[Values, Values]


class Declared:
    """A field of `Cells` that is filled in only if the estimator's class sets `flag`. Otherwise it cannot be read."""

    def __init__(self, flag: str) -> None:
        self.flag = flag

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, cells: object, value: Any) -> None:
        vars(cells)[self.name] = value

    def __get__(self, cells: object, owner: type) -> Any:
        if cells is None:
            # The dataclass asks for the default.
            return None
        if (value := vars(cells)[self.name]) is None:
            raise InputError(f"`cells.{self.name}` was not given. Set `{self.flag} = True` on the estimator's class.")
        return value


@dataclass(frozen=True, repr=False, eq=False)
class Cells:
    """What an estimator knows of some cells. `theta` comes from its `propensity` option.

    `seen` is the chance that the user looked at the cell in this draw: 0 if it was not shown, and otherwise 1, or less
    further down a ranked list. `imputed` is a guess at γ, from the `imputation` option. All broadcast to the cells'
    shape, such as users × items. `mean_theta` is over all cells. It and `seen` need `uses_impressions = True` on the
    estimator's class, and `imputed` needs `uses_imputation = True`.

    >>> Cells(np.array([[0.5, 1.0]]), revealed_gamma=np.array([[0.2, 0.8]])).gamma.tolist()
    [[0.2, 0.8]]
    """

    theta: Array
    click_noise: ClickNoise = field(default_factory=ClickNoise)
    revealed_gamma: Array | None = None
    seen: Declared = Declared("uses_impressions")
    imputed: Declared = Declared("uses_imputation")
    mean_theta: Declared = Declared("uses_impressions")

    def __post_init__(self) -> None:
        if vars(self)["seen"] is not None and vars(self)["mean_theta"] is None:
            object.__setattr__(self, "mean_theta", float(np.mean(self.theta)))

    def with_values(self, **values: Any) -> "Cells":
        return Cells(**vars(self) | values)

    @property
    def gamma(self) -> Array:
        if self.revealed_gamma is None:
            raise InputError("γ is privileged. Set `uses_relevance = True` on the estimator; reports then mark it.")
        return self.revealed_gamma


class Estimator(Method, family="estimator"):
    """Any estimate of the ideal loss. Define `estimate`, on users × items arrays; the audit is then by Monte Carlo.

    >>> class ClicksOnly(Estimator):
    ...     def estimate(self, clicks, cells, losses):
    ...         return float(np.mean(clicks * losses.if_relevant))
    >>> ClicksOnly().estimate(np.eye(2), Cells(np.ones((2, 2))), LocalLosses(np.ones((2, 2)), np.ones((2, 2))))
    0.5
    """

    def cells(self, theta: Array, gamma: Array | None, click_noise: ClickNoise) -> Cells:
        """The caller fills in whatever else `needs` asks for."""
        return Cells(np.maximum(theta, NEVER_EXPOSED), click_noise, gamma if self.uses_relevance else None)

    @abstractmethod
    def estimate(self, clicks: Array, cells: Cells, losses: LocalLosses) -> float:
        """The estimated loss, from dense users × items arrays.

        >>> losses = LocalLosses(if_relevant=np.array([[1.0, 1.0]]), if_irrelevant=np.array([[0.5, 2.0]]))
        >>> IPS().estimate(np.array([[1.0, 0.0]]), Cells(theta=np.array([[0.5, 0.5]])), losses)
        1.75
        """

    def estimate_safely(self, clicks: Array, cells: Cells, losses: LocalLosses) -> float:
        """Call `estimate` so that a plug-in cannot change arrays that are used again."""
        return float(self.estimate(self.own_copy(clicks), self.own_copy(cells), self.own_copy(losses)))


class WeightedEstimator(Estimator):
    """An estimator that gives each cell two weights."""

    @abstractmethod
    def weights(self, click: Values, cells: Cells) -> Weights:
        """A cell's weights as relevant (w¹) and as irrelevant (w⁰), from that cell's values alone.

        `click` is 0, 1 or an array of them that broadcasts with `cells.theta`, such as users × items. So do the
        weights.

        >>> relevant, irrelevant = IPS().weights(np.array([[1.0, 0.0]]), Cells(np.array([[0.25, 0.25]])))
        >>> relevant.tolist(), irrelevant.tolist()
        ([[4.0, 0.0]], [[-3.0, 1.0]])
        """

    def _terms(self, weights: Weights, losses: LocalLosses) -> tuple[Values, Values]:
        """For each cell, the two numbers whose means make up the estimate."""
        return weights[0] * losses.if_relevant, weights[1] * losses.if_irrelevant

    def parts(self, clicks: Array, cells: Cells, losses: LocalLosses) -> tuple[float, float]:
        first, second = self._terms(self.weights(clicks, cells), losses)
        return float(np.mean(first)), float(np.mean(second))


class PointwiseEstimator(WeightedEstimator):
    """mean[w¹δ¹ + w⁰δ⁰]. Exact moments, the audit and MF training all follow from `weights`.

    `weights` takes clicks and θ of any shapes that broadcast, such as users × items.

    >>> class Smoothed(PointwiseEstimator):
    ...     def weights(self, click, cells):
    ...         relevant = click / (cells.theta + 0.25)
    ...         return relevant, 1 - relevant
    >>> np.array(Smoothed().weights(1.0, Cells(np.array([0.25, 0.75])))).tolist()
    [[2.0, 1.0], [-1.0, 0.0]]
    """

    def estimate(self, clicks: Array, cells: Cells, losses: LocalLosses) -> float:
        """The estimated loss, from dense users × items arrays.

        >>> losses = LocalLosses(if_relevant=np.array([[1.0, 1.0]]), if_irrelevant=np.array([[0.5, 2.0]]))
        >>> Naive().estimate(np.array([[1.0, 0.0]]), Cells(theta=np.array([[0.5, 0.5]])), losses)
        1.5
        """
        return sum(self.parts(clicks, cells, losses))


class CoupledEstimator(WeightedEstimator):
    """A function of two means over cells, which has no closed-form moments."""

    @abstractmethod
    def combine(self, first: Values, second: Values, /) -> Values:
        """The estimate, for one replication or an array of them."""

    def estimate(self, clicks: Array, cells: Cells, losses: LocalLosses) -> float:
        """The estimated loss, from dense users × items arrays.

        >>> losses = LocalLosses(if_relevant=np.array([[1.0, 1.0]]), if_irrelevant=np.array([[0.5, 2.0]]))
        >>> NonNegativeIPS().estimate(np.array([[1.0, 0.0]]), Cells(theta=np.array([[0.5, 0.5]])), losses)
        1.75
        """
        return float(self.combine(*self.parts(clicks, cells, losses)))


class PairwiseEstimator(WeightedEstimator):
    """The mean over users and ordered pairs i ≠ j of w¹ᵢ·w⁰ⱼ·ℓᵢⱼ. The ideal weight is γᵢ(1−γⱼ).

    `weights` takes clicks and θ of any shapes that broadcast, such as users × items.

    >>> class FirstCorrected(PairwiseEstimator):
    ...     def weights(self, click, cells):
    ...         return click / cells.theta, 1 - click
    >>> cells = Cells(theta=np.array([0.25, 0.25]))
    >>> np.round(FirstCorrected().weights(np.array([1.0, 0.0]), cells), 2).tolist()  # w¹, then w⁰
    [[4.0, 0.0], [0.0, 1.0]]
    """

    @model_validator(mode="after")
    def _on_clicks_alone(self) -> Self:
        if self.needs().impressions:
            raise ValueError("Pairwise estimators get no `cells.seen` or `cells.imputed`. Write a pointwise one.")
        return self

    def estimate(self, clicks: Array, cells: Cells, losses: LocalLosses) -> float:
        """`losses` are log losses, which determine the scores: s = δ⁰ − δ¹.

        All arrays are users × items. Here one of two ordered pairs counts, and its scores tie, so the loss is
        log(2)/2.

        >>> tied = LocalLosses(np.ones((1, 2)), np.ones((1, 2)))
        >>> print(f"{BPR().estimate(np.array([[1.0, 0.0]]), Cells(np.ones((1, 2))), tied):.3f}")
        0.347
        """
        first, second = (np.broadcast_to(weight, clicks.shape) for weight in self.weights(clicks, cells))
        users, items = clicks.shape
        total = 0.0
        for user, scores in enumerate(losses.if_irrelevant - losses.if_relevant):
            active = np.flatnonzero(first[user])
            pairs = np.where(active[:, None] == np.arange(items), 0, np.logaddexp(0, scores - scores[active, None]))
            total += first[user, active] @ pairs @ second[user]
        return total / (users * items * (items - 1))
