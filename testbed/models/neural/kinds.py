"""The models that train a network."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from testbed.core.arrays import Array, Values, sigmoid
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues, Mapped, Stored
from testbed.data.impressions import Impressions
from testbed.data.observed import Observed
from testbed.estimators import DR, ShownIPS
from testbed.estimators.base import Cells, PointwiseEstimator, Weights
from testbed.models.folds import Fold
from testbed.models.neural.options import NetworkModel
from testbed.models.neural.sampling import SampledObjective
from testbed.models.objective import Objective
from testbed.models.pointwise import MF


class Neural(NetworkModel, MF, kind="neural"):
    """Any PyTorch network on any pointwise estimator, by sampled batches that keep its expectation.

    >>> from testbed.data import read_log
    >>> model = Neural(network="lightgcn", estimator="ips", factors=2, rounds=2, tune=False)
    >>> model.fit(read_log(np.eye(12, 10))).scores().shape
    (12, 10)
    """

    def train(self, observed: Observed, fold: Fold, l2: float, seed: Seed) -> Iterator[Any]:
        from testbed.models.neural.training import Training

        objective = self.objective(observed, fold)
        training = Training(self, observed, objective, l2, seed)
        sampler = training.sampler(objective)
        while True:
            yield training.round(sampler)


class DRJL(NetworkModel, kind="dr_jl"):
    """Trains a network on the DR loss, in turns with a second one that imputes its errors (Wang et al. 2019)."""

    uses_impressions = True

    def trained_on(self) -> PointwiseEstimator:
        """It is judged by this, since its own imputation would flatter it."""
        return ShownIPS()

    def _imputer_trained_on(self, rows: Impressions) -> PointwiseEstimator:
        return ShownIPS()

    def train(self, observed: Observed, fold: Fold, l2: float, seed: Seed) -> Iterator[Any]:
        from testbed.models.neural.training import Training

        shown = self.objective(observed, fold)
        predictor = Training(self, observed, shown, l2, seed)
        of_imputer = self._objective_of(self._imputer_trained_on(observed.require_impressions()), observed, fold)
        imputer = Training(self, observed, of_imputer, l2, seed.child("imputer"))
        emphasis: Values = 1.0
        while True:
            imputed = Mapped(imputer.round(imputer.sampler(of_imputer, emphasis)), self._to_probabilities)
            doubly_robust = self._objective_of(DR(), replace(observed, imputed=imputed), fold)
            scores = predictor.round(predictor.sampler(doubly_robust))
            yield scores
            emphasis = self._stakes(scores, of_imputer)

    def has_run_away(self, scores: CellValues, observed: Observed, fold: Fold) -> bool:
        """The imputation changes with each round, so an even chance stands in for it."""
        even = Stored(np.full((1, observed.shape[1]), 0.5))
        return MF(estimator=DR()).has_run_away(scores, replace(observed, imputed=even), fold)

    def _objective_of(self, estimator: PointwiseEstimator, observed: Observed, fold: Fold) -> Objective:
        model = MF(estimator=estimator, loss=self.loss, link=self.link, by_requests=self.by_requests)
        return SampledObjective(model.objective(observed, fold))

    def _to_probabilities(self, scores: Array) -> Array:
        return sigmoid(scores) if self.link == "sigmoid" else scores.clip(0, 1)

    def _stakes(self, scores: CellValues, objective: Objective) -> Array:
        """An imputed error misses the true one by (ĝ − Y)(δ¹ − δ⁰). Return (δ¹ − δ⁰)² at each event, with mean 1."""
        logits = scores.pairs(*objective.observed.clicked_cells)
        stakes = np.square(logits if self.loss == "log" else 1 - 2 * self._to_probabilities(logits))
        return stakes / stakes.mean() if stakes.any() else stakes


class _VarianceOfDR(PointwiseEstimator):
    """Weights an impression by `scale` × (1 − θ)/θ²."""

    uses_impressions = True

    scale: float

    def weights(self, click: Values, cells: Cells) -> Weights:
        weight = self.scale * np.maximum(1 - cells.theta, 0) / cells.theta**2
        return weight * click, weight * (cells.seen - click)


class MRDR(DRJL, kind="mrdr"):
    """DR-JL whose imputation minimises the variance of the DR loss, by weights (1 − θ)/θ² (Guo et al. 2021)."""

    def _imputer_trained_on(self, rows: Impressions) -> PointwiseEstimator:
        """Its weights add up to those of IPS, so that the same penalty suits both networks."""
        theta = np.ones(len(rows.users)) if rows.theta is None else rows.theta
        of_ips = rows.shares * rows.seen / theta
        unscaled = of_ips @ np.maximum(1 / theta - 1, 0)
        return _VarianceOfDR(scale=of_ips.sum() / unscaled) if unscaled else ShownIPS()
