"""Relevance and propensities learnt together (Zhu, He, Zhang and Caverlee, RecSys 2020)."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.optimize import minimize

from testbed.core.arrays import Array, sigmoid
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues, Factored, Stored
from testbed.data.observed import Observed, item_clicks
from testbed.models.biases import biases_for
from testbed.models.factor_model import FactorModel
from testbed.models.folds import Fold
from testbed.models.objective import Objective
from testbed.models.pointwise import LearningRate, RelMF
from testbed.models.solvers.adam import adam_rounds

# θ and γ are held this far from 0 and 1, as in the authors' code.
EDGE = 0.01
PROPENSITY_STEPS = 3


class JointMF(FactorModel, kind="joint_mf"):
    """Learns θ with relevance: each is fitted in turn to the clicks divided by the other (Zhu et al. 2020).

    It averages several such models, each fitted without a part of the cells. The paper's residual terms are left out.

    >>> from testbed.data import read_log
    >>> JointMF(factors=2, rounds=2, tune=False).fit(read_log(np.eye(12, 10))).scores().shape
    (12, 10)
    """

    uses_propensity = False

    parts: Annotated[int, Field(ge=1, le=8)] = 4
    """How many models are averaged. Each leaves out a different part of the cells; a single one leaves out none."""
    learning_rate: LearningRate = 0.1
    """Adam's first step size."""
    select: Literal["ranking"] = "ranking"
    """Always by held-out DCG@10: its loss changes with its propensities."""

    @property
    def gives_logits(self) -> bool:
        return True

    def noise_level(self, observed: Observed, fold: Fold) -> float:
        return RelMF().noise_level(self._with_starting_theta(observed, fold), fold)

    def has_run_away(self, scores: CellValues, observed: Observed, fold: Fold) -> bool:
        return RelMF().has_run_away(scores, self._with_starting_theta(observed, fold), fold)

    def _with_starting_theta(self, observed: Observed, fold: Fold) -> Observed:
        theta = ItemExposure(item_clicks(fold.clicks_of(observed).clicks), self.factors).theta
        return replace(observed, theta=Stored(theta[None, :]))

    def train(self, observed: Observed, fold: Fold, l2: float, seed: Seed) -> Iterator[Factored]:
        diagonals = fold.diagonals
        chains = []
        for part in range(self.parts):
            kept = (
                tuple(diagonal for place, diagonal in enumerate(diagonals) if place % self.parts != part) or diagonals
            )
            chains.append(self._alternate(observed, fold.only(kept), l2, seed.child("part", part)))
        for models in zip(*chains, strict=True):
            users = np.hstack([model.user_factors for model in models]) / self.parts
            yield Factored(users, np.hstack([model.item_factors for model in models]))

    def _alternate(self, observed: Observed, fold: Fold, l2: float, seed: Seed) -> Iterator[Factored]:
        in_fold = fold.clicks_of(observed)
        cells = np.zeros(observed.shape[1])
        for rows, columns in fold.rectangles():
            cells[columns] += len(rows)
        exposure = ItemExposure(item_clicks(in_fold.clicks), self.factors)

        def ips() -> Objective:
            weighted = replace(in_fold, theta=Stored(exposure.theta[None, :]))
            return Objective(RelMF().cell_loss(weighted), weighted, fold)

        objective = ips()
        biases = biases_for(objective, "sigmoid", weights_follow_clicks=True)

        def gradient(model: Factored) -> tuple[Array, Array]:
            return objective.gradient(model)

        for model in adam_rounds(gradient, in_fold.shape, self.factors, l2, self.learning_rate, biases, seed):
            yield model
            relevance = sigmoid(model.pairs(*in_fold.clicked_cells)).clip(EDGE, 1 - EDGE)
            seen = np.bincount(in_fold.clicked_cells[1], 1 / relevance, in_fold.shape[1])
            exposure.improve(model.item_factors[:, : self.factors], seen, cells, l2)
            objective = ips()


class ItemExposure:
    """θ = (w·a + (1 − w)·popularity)^e, where w, a and e are each logistic in the item's factors."""

    def __init__(self, clicks: Array, factors: int) -> None:
        self.popularity = np.maximum(clicks, 1) / max(clicks.max(), 1)
        self.coefficients = np.zeros(3 * (factors + 1))
        self.theta = np.sqrt(0.25 + 0.5 * self.popularity)

    def improve(self, item_factors: Array, seen: Array, cells: Array, l2: float) -> None:
        """Take a few steps on `loss`. `item_factors` is items × factors; `seen` and `cells` are per item."""
        features = np.column_stack([item_factors, np.ones(len(item_factors))]).astype(float)
        arguments = features, seen, cells, l2
        options = {"maxiter": PROPENSITY_STEPS}
        self.coefficients = minimize(self.loss, self.coefficients, arguments, "L-BFGS-B", True, options=options).x
        *_, power, base = self._terms(self.coefficients, features)
        self.theta = np.clip(base**power, EDGE, 1 - EDGE)

    def loss(self, flat: Array, features: Array, seen: Array, cells: Array, l2: float) -> tuple[float, Array]:
        """Return the log loss of θ against each item's ΣY/γ̂ out of its cells, with its gradient."""
        mix, learnt, power, base = self._terms(flat, features)
        theta = np.clip(base**power, EDGE, 1 - EDGE)
        value = -seen @ np.log(theta) - (cells - seen) @ np.log1p(-theta) + l2 * flat @ flat
        in_log_theta = np.where(theta == base**power, (cells * theta - seen) / (1 - theta), 0)
        inner = [
            power / base * (learnt - self.popularity) * mix * (1 - mix),
            power / base * mix * learnt * (1 - learnt),
            np.log(base) * power * (1 - power),
        ]
        return value, ((in_log_theta * np.array(inner)) @ features).ravel() + 2 * l2 * flat

    def _terms(self, flat: Array, features: Array) -> tuple[Array, Array, Array, Array]:
        mix, learnt, power = sigmoid(flat.reshape(3, -1) @ features.T)
        return mix, learnt, power, np.maximum(mix * learnt + (1 - mix) * self.popularity, 1e-12)
