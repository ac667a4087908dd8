"""Matrix factorisation on a loss that is a sum over cells."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from testbed.core.kinds import PositiveProbability
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues, Factored
from testbed.data.observed import Observed
from testbed.estimators import pointwise as estimators
from testbed.estimators.base import PointwiseEstimator
from testbed.estimators.losses import LossName
from testbed.estimators.needs import IfLogged, Needs
from testbed.models.biases import biases_for
from testbed.models.factor_model import FactorModel
from testbed.models.folds import GROUPS, Fold
from testbed.models.noise import GradientNoise
from testbed.models.objective import PROBES, CellLoss, Link, Lookup, Objective, WeightedTerms, has_run_away
from testbed.models.request_weights import RequestWeights
from testbed.models.selection import ValidationLoss
from testbed.models.solvers.adam import adam_rounds
from testbed.models.solvers.least_squares import BiasColumns, als_sweeps

LearningRate = Annotated[float, Field(gt=0, le=10)]


class PointwiseMF(FactorModel):
    learning_rate: LearningRate = 0.1
    """Adam's first step size; least squares has none."""

    @abstractmethod
    def cell_loss(self, observed: Observed) -> CellLoss:
        """Return the loss of any cells, given their click."""

    def objective(self, observed: Observed, fold: Fold) -> Objective:
        return Objective(self.cell_loss(observed), observed, fold)

    @property
    def link_function(self) -> Link:
        return "sigmoid"

    @property
    def has_biases(self) -> bool:
        return True

    @property
    def gives_logits(self) -> bool:
        return self.link_function == "sigmoid"

    def held_out_loss(self, observed: Observed, fold: Fold, seed: Seed) -> ValidationLoss:
        noise = self._noise(observed, fold)
        if not noise.is_mostly_unseen:
            return noise.objective.value
        rest = fold.only(tuple(diagonal for diagonal in range(GROUPS) if diagonal not in fold.diagonals))
        start = self.objective(observed, rest).constant_score(self.link_function)
        return lambda model: noise.objective.value(model) + noise.unseen_error(model, start)

    def noise_level(self, observed: Observed, fold: Fold) -> float:
        return self._noise(observed, fold).l2_level

    def _noise(self, observed: Observed, fold: Fold) -> GradientNoise:
        objective = self.objective(observed, fold)
        # Without biases a fit starts from scores of 0.
        has_level = self.has_biases or self.link_function == "sigmoid"
        return GradientNoise(objective, objective.constant_score(self.link_function) if has_level else 0.0)

    def _weights_follow_clicks(self, observed: Observed) -> bool:
        return observed.theta_is_estimated

    def train(self, observed: Observed, fold: Fold, l2: float, seed: Seed) -> Iterator[Factored]:
        objective = self.objective(observed, fold)
        start = self._warm_start(observed)
        has_biases = self.has_biases or self.link_function == "sigmoid"
        follow_clicks = self._weights_follow_clicks(observed)
        biases = biases_for(objective, self.link_function, follow_clicks) if has_biases else None
        if objective.is_plain_least_squares:
            clicked = objective.clicked
            count = objective.observed.clicks.nnz
            targets = np.full(count, clicked.relevant - objective.unclicked.relevant, np.float32)
            extra = np.full(count, clicked.total - objective.unclicked.total, np.float32)
            if np.all(extra >= 0):
                columns = biases and BiasColumns.of(objective.constant_score("identity"), l2, biases)
                problem = objective.pattern, targets, extra, fold, self.factors, l2, seed
                return als_sweeps(*problem, columns, objective.base, start, objective.user_weights)
        # Scores on the scale of probabilities need shorter steps than logits do.
        rate = self.learning_rate if self.link_function == "sigmoid" else self.learning_rate / 2
        return adam_rounds(objective.gradient, observed.shape, self.factors, l2, rate, biases, seed, start)


class WeightedMF(PointwiseMF):
    loss: LossName = "log"
    """The local loss."""
    link: Link = "sigmoid"
    """`sigmoid`: r = σ(uᵀv + biases). `identity`: r = uᵀv + biases, for the squared loss."""
    biases: bool = True
    """With `link: identity`, false leaves r = uᵀv."""

    @model_validator(mode="before")
    @classmethod
    def _pair_loss_and_link(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("link") == "identity":
            return {"loss": "squared"} | value
        if isinstance(value, dict) and value.get("loss") == "log":
            return {"link": "sigmoid"} | value
        return value

    @model_validator(mode="after")
    def _log_needs_probabilities(self) -> Self:
        if self.loss == "log" and self.link == "identity":
            raise ValueError("The log loss needs predictions between 0 and 1. Use `link: sigmoid` or `loss: squared`.")
        return self

    @property
    def link_function(self) -> Link:
        return self.link

    @property
    def has_biases(self) -> bool:
        return self.biases


class EstimatorMF(WeightedMF):
    """These models differ in their estimator alone."""

    by_requests: bool = False
    """Where impressions weight the clicks, let a user count in proportion to their requests, and not all alike."""

    @property
    def scores_approximate_relevance(self) -> bool:
        return self.link == "identity"

    @abstractmethod
    def trained_on(self) -> PointwiseEstimator:
        """Return the estimator to minimise."""

    def needs(self) -> Needs:
        return _weighting_each_click(super().needs())

    def objective(self, observed: Observed, fold: Fold) -> Objective:
        if observed.impressions:
            weights = RequestWeights.of(self.trained_on(), observed)
            return weights.objective(self.loss, self.link, fold, self.by_requests)
        return super().objective(observed, fold)

    def has_run_away(self, scores: CellValues, observed: Observed, fold: Fold) -> bool:
        return has_run_away(scores, self.objective(observed, fold))

    def cell_loss(self, observed: Observed) -> CellLoss:
        estimator = self.trained_on()
        plain = _is_plain_when_unclicked(estimator, observed)

        def terms(click: float, lookup: Lookup) -> WeightedTerms:
            if plain and not click:
                return WeightedTerms.of(0.0, 1.0, self.loss, self.link)
            theta = np.ones(1) if observed.theta is None else lookup(observed.theta)
            gamma = lookup(observed.gamma) if observed.gamma else None
            weights = estimator.weights(click, estimator.cells(theta, gamma, observed.click_noise))
            return WeightedTerms.of(*weights, self.loss, self.link)

        return terms


class MF(EstimatorMF, kind="mf"):
    """MF on any pointwise estimator, your own included.

    >>> from testbed.data import read_log
    >>> model = MF(estimator="clipped_ips", factors=2, rounds=2, tune=False)
    >>> model.fit(read_log(np.eye(12, 10))).scores().shape
    (12, 10)
    """

    uses_propensity = False

    estimator: PointwiseEstimator = estimators.IPS()
    """The estimator to minimise, with its own `propensity`."""

    def needs(self) -> Needs:
        return _weighting_each_click(self.estimator.needs())

    def trained_on(self) -> PointwiseEstimator:
        return self.estimator


class NaiveMF(EstimatorMF, kind="naive_mf"):
    """MF that takes clicks for relevance.

    >>> from testbed.data import read_log
    >>> model = NaiveMF(factors=2, rounds=2, tune=False)
    >>> model.fit(read_log(np.eye(12, 10))).scores().shape
    (12, 10)
    """

    uses_propensity = False

    def trained_on(self) -> PointwiseEstimator:
        return estimators.Naive()


class WMF(EstimatorMF, kind="wmf"):
    """Weighted MF by alternating least squares (Hu, Koren and Volinsky 2008).

    >>> from testbed.data import read_log
    >>> model = WMF(weight=10, factors=2, rounds=2, tune=False)
    >>> model.fit(read_log(np.eye(12, 10))).scores().shape
    (12, 10)
    """

    uses_propensity = False
    _tuned_by_default = {"weight": [5.0, 2.0, 15.0]}

    weight: estimators.ClickWeight = 5.0
    """The weight c of a click. Unless it or `tune` is given, 2, 5 and 15 are tried."""
    loss: LossName = "squared"
    """The local loss."""
    link: Link = "identity"
    """`sigmoid`: r = σ(uᵀv + biases). `identity`: r = uᵀv + biases, for the squared loss."""
    biases: bool = False
    """With `link: identity`, false leaves r = uᵀv."""

    def trained_on(self) -> PointwiseEstimator:
        return estimators.WMF(weight=self.weight)


class RelMF(EstimatorMF, kind="relmf"):
    """MF on the IPS loss (Saito et al. 2020).

    >>> from testbed.data import read_log
    >>> model = RelMF(propensity="popularity", factors=2, rounds=2, tune=False)
    >>> model.fit(read_log(np.eye(12, 10))).scores().shape
    (12, 10)
    """

    def trained_on(self) -> PointwiseEstimator:
        return estimators.IPS()


class ClippedRelMF(EstimatorMF, kind="clipped_relmf"):
    """MF on the clipped IPS loss.

    >>> from testbed.data import read_log
    >>> model = ClippedRelMF(floor=0.2, factors=2, rounds=2, tune=False)
    >>> model.fit(read_log(np.eye(12, 10))).scores().shape
    (12, 10)
    """

    floor: PositiveProbability = 0.1
    """Propensities below this are raised to it."""

    def trained_on(self) -> PointwiseEstimator:
        return estimators.ClippedIPS(floor=self.floor)


class Oracle(WeightedMF, kind="oracle"):
    """MF on the ideal loss itself. It sees γ, so it shows the best that this model class can do."""

    uses_propensity = False
    uses_relevance = True

    def cell_loss(self, observed: Observed) -> CellLoss:
        gamma = observed.gamma
        assert gamma

        def terms(click: float, lookup: Lookup) -> WeightedTerms:
            return WeightedTerms(lookup(gamma).astype(np.float32), 1.0, self.loss, self.link)

        return terms


def _weighting_each_click(needs: Needs) -> Needs:
    return replace(needs, if_logged=IfLogged.WEIGHT_EACH_CLICK) if needs.propensity else needs


def _is_plain_when_unclicked(estimator: PointwiseEstimator, observed: Observed) -> bool:
    """Whether an unclicked cell has the weights (0, 1) whatever its θ, so that θ need only be looked up at clicks."""
    if estimator.uses_relevance:
        return False
    relevant, irrelevant = estimator.weights(0.0, estimator.cells(PROBES, None, observed.click_noise))
    return bool(np.all(relevant == 0) and np.all(irrelevant == 1))
