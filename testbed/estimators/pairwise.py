"""Estimators of the ideal pairwise loss. A pair (i, j) weighs w¹ᵢ·w⁰ⱼ."""

import numpy as np

from testbed.arrays import Values
from testbed.estimators.base import NEVER_EXPOSED, Cells, PairwiseEstimator, Weights
from testbed.estimators.pointwise import IPS


class BPR(PairwiseEstimator, kind="bpr"):
    """Prefers clicked to unclicked items: Yᵢ(1 − Yⱼ)."""

    uses_propensity = False

    def weights(self, click: Values, cells: Cells) -> Weights:
        return click, 1 - click


class UBPR(PairwiseEstimator, kind="ubpr"):
    """Unbiased BPR: (Yᵢ/θᵢ)(1 − Yⱼ/θⱼ) (Saito, ICTIR 2020)."""

    def weights(self, click: Values, cells: Cells) -> Weights:
        return IPS().weights(click, cells)


class UPL(PairwiseEstimator, kind="upl"):
    """Unbiased pairwise learning, given the true γ: (Yᵢ/θᵢ)(1 − Yⱼ)(1 − γⱼ)/(1 − θⱼγⱼ) (Ren et al. 2023)."""

    uses_relevance = True

    def weights(self, click: Values, cells: Cells) -> Weights:
        unclicked = np.maximum(1 - cells.theta * cells.gamma, NEVER_EXPOSED)
        return click / cells.theta, (1 - click) * (1 - cells.gamma) / unclicked
