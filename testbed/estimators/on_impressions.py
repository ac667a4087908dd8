"""Estimators that know what was shown. In the formulas a is `cells.seen`, and ĝ is `cells.imputed`."""

import numpy as np

from testbed.core.arrays import Values
from testbed.estimators.base import NEVER_EXPOSED, Cells, CoupledEstimator, PointwiseEstimator, Weights
from testbed.estimators.losses import LocalLosses


class ShownOnly(PointwiseEstimator, kind="shown_only"):
    """The loss on what was shown, as in click-through models: w¹ = Y/θ̄, w⁰ = (a − Y)/θ̄, with θ̄ the mean θ.

    Clicks, `cells.seen` and θ may have any shapes that broadcast. Here are a click, an impression and neither.

    >>> cells = Cells(np.full(3, 0.5), seen=np.array([1, 1, 0]), imputed=0.2)
    >>> np.round(ShownOnly().weights(np.array([1.0, 0, 0]), cells), 2).tolist()  # w¹, then w⁰
    [[2.0, 0.0, 0.0], [0.0, 2.0, 0.0]]
    """

    uses_propensity = False
    uses_impressions = True

    def weights(self, click: Values, cells: Cells) -> Weights:
        mean = max(cells.mean_theta, NEVER_EXPOSED)
        return click / mean, (cells.seen - click) / mean


class ShownIPS(PointwiseEstimator, kind="shown_ips"):
    """IPS on impressions: w¹ = Y/θ, w⁰ = (a − Y)/θ (Schnabel et al. 2016).

    Clicks, `cells.seen` and θ may have any shapes that broadcast. Here are a click, an impression and neither.

    >>> cells = Cells(np.full(3, 0.5), seen=np.array([1, 1, 0]), imputed=0.2)
    >>> np.round(ShownIPS().weights(np.array([1.0, 0, 0]), cells), 2).tolist()  # w¹, then w⁰
    [[2.0, 0.0, 0.0], [0.0, 2.0, 0.0]]
    """

    uses_impressions = True

    def weights(self, click: Values, cells: Cells) -> Weights:
        return click / cells.theta, (cells.seen - click) / cells.theta


class PositionIPS(PointwiseEstimator, kind="position_ips"):
    """Corrects for position alone, and not for what went unshown: w¹ = Y/a, w⁰ = 1 − w¹ (Joachims et al. 2017).

    Clicks, `cells.seen` and θ may have any shapes that broadcast. Here are a click, an impression and neither.

    >>> cells = Cells(np.full(3, 0.5), seen=np.array([1, 1, 0]), imputed=0.2)
    >>> np.round(PositionIPS().weights(np.array([1.0, 0, 0]), cells), 2).tolist()  # w¹, then w⁰
    [[1.0, 0.0, 0.0], [0.0, 1.0, 1.0]]
    """

    uses_propensity = False
    uses_impressions = True

    def weights(self, click: Values, cells: Cells) -> Weights:
        relevant = click / np.maximum(cells.seen, NEVER_EXPOSED)
        return relevant, 1 - relevant


class Imputed(PointwiseEstimator, kind="imputed"):
    """Fills in what was not seen with a guess: w¹ = Y + (1 − a)ĝ, w⁰ = 1 − w¹.

    Clicks, `cells.seen` and θ may have any shapes that broadcast. Here are a click, an impression and neither.

    >>> cells = Cells(np.full(3, 0.5), seen=np.array([1, 1, 0]), imputed=0.2)
    >>> np.round(Imputed().weights(np.array([1.0, 0, 0]), cells), 2).tolist()  # w¹, then w⁰
    [[1.0, 0.0, 0.2], [0.0, 1.0, 0.8]]
    """

    uses_propensity = False
    uses_imputation = True

    def weights(self, click: Values, cells: Cells) -> Weights:
        relevant = click + (1 - cells.seen) * cells.imputed
        return relevant, 1 - relevant


class DR(PointwiseEstimator, kind="dr"):
    """Doubly robust, so unbiased if either θ or ĝ is right: w¹ = ĝ + (Y − aĝ)/θ, w⁰ = 1 − w¹ (Wang et al. 2019).

    Clicks, `cells.seen` and θ may have any shapes that broadcast. Here are a click, an impression and neither.

    >>> cells = Cells(np.full(3, 0.5), seen=np.array([1, 1, 0]), imputed=0.2)
    >>> np.round(DR().weights(np.array([1.0, 0, 0]), cells), 2).tolist()  # w¹, then w⁰
    [[1.8, -0.2, 0.2], [-0.8, 1.2, 0.8]]
    """

    uses_imputation = True

    def weights(self, click: Values, cells: Cells) -> Weights:
        relevant = cells.imputed + (click - cells.seen * cells.imputed) / cells.theta
        return relevant, 1 - relevant


class SNIPS(CoupledEstimator, kind="snips"):
    """Self-normalised IPS: `shown_ips` divided by the mean of its own weights, a/θ.

    Clicks, `cells.seen` and θ may have any shapes that broadcast. Here are a click, an impression and neither.

    >>> cells = Cells(np.full(3, 0.5), seen=np.array([1, 1, 0]), imputed=0.2)
    >>> np.round(SNIPS().weights(np.array([1.0, 0, 0]), cells), 2).tolist()  # w¹, then w⁰
    [[2.0, 0.0, 0.0], [0.0, 2.0, 0.0]]
    """

    uses_impressions = True

    def weights(self, click: Values, cells: Cells) -> Weights:
        return ShownIPS().weights(click, cells)

    def _terms(self, weights: Weights, losses: LocalLosses) -> tuple[Values, Values]:
        return weights[0] * losses.if_relevant + weights[1] * losses.if_irrelevant, weights[0] + weights[1]

    def combine(self, weighted: Values, weight: Values, /) -> Values:
        """The estimate is 0 if nothing was shown."""
        return weighted / np.maximum(weight, NEVER_EXPOSED)
