"""Estimators of the ideal pairwise loss. A pair (i, j) weighs w¹ᵢ·w⁰ⱼ."""

import numpy as np

from testbed.core.arrays import Values
from testbed.estimators.base import NEVER_EXPOSED, Cells, PairwiseEstimator, Weights
from testbed.estimators.pointwise import IPS


class BPR(PairwiseEstimator, kind="bpr"):
    """Prefers clicked to unclicked items: Yᵢ(1 − Yⱼ).

    >>> cells = Cells(theta=np.array([0.25, 0.25]))
    >>> np.round(BPR().weights(np.array([1.0, 0.0]), cells), 2).tolist()  # w¹, then w⁰
    [[1.0, 0.0], [0.0, 1.0]]
    """

    uses_propensity = False

    def weights(self, click: Values, cells: Cells) -> Weights:
        return click, 1 - click


class UBPR(PairwiseEstimator, kind="ubpr"):
    """Unbiased BPR: (Yᵢ/θᵢ)(1 − Yⱼ/θⱼ) (Saito, ICTIR 2020).

    >>> cells = Cells(theta=np.array([0.25, 0.25]))
    >>> np.round(UBPR().weights(np.array([1.0, 0.0]), cells), 2).tolist()  # w¹, then w⁰
    [[4.0, 0.0], [-3.0, 1.0]]
    """

    def weights(self, click: Values, cells: Cells) -> Weights:
        return IPS().weights(click, cells)


class UPL(PairwiseEstimator, kind="upl"):
    """Unbiased pairwise learning, given the true γ: (Yᵢ/θᵢ)(1 − Yⱼ)(1 − γⱼ)/(1 − θⱼγⱼ) (Ren et al. 2023).

    >>> cells = Cells(theta=np.array([0.25, 0.25]), revealed_gamma=np.array([0.8, 0.8]))
    >>> np.round(UPL().weights(np.array([1.0, 0.0]), cells), 2).tolist()  # w¹, then w⁰
    [[4.0, 0.0], [0.0, 0.25]]
    """

    uses_relevance = True

    def weights(self, click: Values, cells: Cells) -> Weights:
        unclicked = np.maximum(1 - cells.theta * cells.gamma, NEVER_EXPOSED)
        return click / cells.theta, (1 - click) * (1 - cells.gamma) / unclicked
