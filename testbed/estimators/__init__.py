"""Estimators of the ideal loss, and the propensities that they use."""

from testbed.estimators.base import Cells, Estimator, PairwiseEstimator, PointwiseEstimator
from testbed.estimators.losses import LocalLosses
from testbed.estimators.on_impressions import DR, SNIPS, Imputed, PositionIPS, ShownIPS, ShownOnly
from testbed.estimators.pairwise import BPR, UBPR, UPL
from testbed.estimators.pointwise import IPS, WMF, AffineIPS, ClippedIPS, ExpoMF, Naive, NonNegativeIPS
from testbed.estimators.propensities import EstimatedPropensity

__all__ = [
    "BPR",
    "DR",
    "IPS",
    "SNIPS",
    "UBPR",
    "UPL",
    "WMF",
    "AffineIPS",
    "Cells",
    "ClippedIPS",
    "EstimatedPropensity",
    "Estimator",
    "ExpoMF",
    "Imputed",
    "LocalLosses",
    "Naive",
    "NonNegativeIPS",
    "PairwiseEstimator",
    "PointwiseEstimator",
    "PositionIPS",
    "ShownIPS",
    "ShownOnly",
]
