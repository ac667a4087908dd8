"""Pointwise estimators of the ideal loss. Formulas follow Saito et al. (WSDM 2020) unless noted."""

from typing import Annotated

import numpy as np
from pydantic import Field

from testbed.core.arrays import Values
from testbed.core.kinds import PositiveProbability
from testbed.data.observed import ClickNoise
from testbed.estimators.base import NEVER_EXPOSED, Cells, CoupledEstimator, PointwiseEstimator, Weights

ClickWeight = Annotated[float, Field(ge=1, le=1e6)]


class Naive(PointwiseEstimator, kind="naive"):
    """Takes clicks for relevance: w¹ = Y, w⁰ = 1 − Y.

    >>> cells = Cells(theta=np.array([0.25, 0.25]))
    >>> np.round(Naive().weights(np.array([1.0, 0.0]), cells), 2).tolist()  # w¹, then w⁰
    [[1.0, 0.0], [0.0, 1.0]]
    """

    uses_propensity = False

    def weights(self, click: Values, cells: Cells) -> Weights:
        return click, 1 - click


class WMF(PointwiseEstimator, kind="wmf"):
    """Gives clicks a constant extra weight: w¹ = cY, w⁰ = 1 − Y (Hu, Koren and Volinsky 2008).

    >>> cells = Cells(theta=np.array([0.25, 0.25]))
    >>> np.round(WMF(weight=3).weights(np.array([1.0, 0.0]), cells), 2).tolist()  # w¹, then w⁰
    [[3.0, 0.0], [0.0, 1.0]]
    """

    uses_propensity = False

    weight: ClickWeight = 5.0
    """The weight c of a click."""

    def weights(self, click: Values, cells: Cells) -> Weights:
        return self.weight * click, 1 - click


class ExpoMF(PointwiseEstimator, kind="expomf"):
    """Weights by the posterior of exposure, given the true γ: w¹ = Y, w⁰ = (1 − Y)θ(1 − γ)/(1 − θγ).

    >>> cells = Cells(theta=np.array([0.25, 0.25]), revealed_gamma=np.array([0.8, 0.8]))
    >>> np.round(ExpoMF().weights(np.array([1.0, 0.0]), cells), 2).tolist()  # w¹, then w⁰
    [[1.0, 0.0], [0.0, 0.06]]
    """

    uses_relevance = True

    def weights(self, click: Values, cells: Cells) -> Weights:
        both = cells.theta * cells.gamma
        return click, (1 - click) * (cells.theta - both) / np.maximum(1 - both, NEVER_EXPOSED)


class IPS(PointwiseEstimator, kind="ips"):
    """Inverse propensity scoring, the loss of Rel-MF: w¹ = Y/θ, w⁰ = 1 − Y/θ.

    >>> cells = Cells(theta=np.array([0.25, 0.25]))
    >>> np.round(IPS().weights(np.array([1.0, 0.0]), cells), 2).tolist()  # w¹, then w⁰
    [[4.0, 0.0], [-3.0, 1.0]]
    """

    def weights(self, click: Values, cells: Cells) -> Weights:
        relevant = click / cells.theta
        return relevant, 1 - relevant


class ClippedIPS(PointwiseEstimator, kind="clipped_ips"):
    """IPS that trades bias for variance: w¹ = Y/max(θ, floor), w⁰ = 1 − w¹.

    >>> cells = Cells(theta=np.array([0.25, 0.25]))
    >>> np.round(ClippedIPS(floor=0.5).weights(np.array([1.0, 0.0]), cells), 2).tolist()  # w¹, then w⁰
    [[2.0, 0.0], [-1.0, 1.0]]
    """

    floor: PositiveProbability = 0.1
    """Propensities below this are raised to it."""

    def weights(self, click: Values, cells: Cells) -> Weights:
        relevant = click / np.maximum(cells.theta, self.floor)
        return relevant, 1 - relevant


class AffineIPS(PointwiseEstimator, kind="affine_ips"):
    """IPS corrected for click noise: w¹ = (Y/θ − ε⁻)/(ε⁺ − ε⁻), w⁰ = 1 − w¹.

    >>> estimator = AffineIPS(click_noise={"irrelevant": 0.2})
    >>> cells = Cells(theta=np.array([0.25, 0.25]))
    >>> np.round(estimator.weights(np.array([1.0, 0.0]), cells), 2).tolist()  # w¹, then w⁰
    [[4.75, -0.25], [-3.75, 1.25]]
    """

    click_noise: ClickNoise | None = None
    """The assumed ε⁺ and ε⁻; by default the world's own."""

    def weights(self, click: Values, cells: Cells) -> Weights:
        noise = self.click_noise or cells.click_noise
        relevant = (click / cells.theta - noise.irrelevant) / (noise.relevant - noise.irrelevant)
        return relevant, 1 - relevant


class NonNegativeIPS(CoupledEstimator, kind="nonnegative_ips"):
    """IPS whose irrelevant part cannot go negative: mean[Yδ¹/θ] + max(0, mean[(1 − Y/θ)δ⁰]) (Kiryo et al. 2017).

    `estimate` takes users × items arrays. Here the irrelevant part would be −3.

    >>> ones = np.ones((1, 1))
    >>> NonNegativeIPS().estimate(ones, Cells(theta=ones / 4), LocalLosses(ones, ones))
    4.0
    """

    def weights(self, click: Values, cells: Cells) -> Weights:
        return IPS().weights(click, cells)

    def combine(self, relevant: Values, irrelevant: Values) -> Values:
        return relevant + np.maximum(irrelevant, 0)
