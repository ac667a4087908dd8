"""Rules by which tuning prefers one setting to another."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator
from scipy import sparse

from testbed.core.arrays import Array
from testbed.core.errors import InputError
from testbed.core.parallel import ordered_map
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues
from testbed.data.observed import Observed
from testbed.data.ratings import LIKED
from testbed.estimators.needs import Method, Needs
from testbed.estimators.propensities import SampleShare
from testbed.metrics.names import Metric, NamedMetric
from testbed.metrics.pooled import cell_errors, pooled_auc
from testbed.metrics.ranking import Ranking
from testbed.metrics.weighted import Weighting, average
from testbed.models.folds import Fold, Rectangle

HELD_OUT_METRIC = Metric("dcg", 10)
# Beyond this, an even sample of the users is ranked, so that sparse solvers stay fast on a large log.
MOST_RANKED_CELLS = 2**24

# The loss of some scores: lower is better.
ValidationLoss = Callable[..., float]


def _in_tenths(share: float) -> float:
    if not math.isclose(share, round(share, 1)):
        raise ValueError(f"Cells are held out in tenths. Use {round(share, 1)}.")
    return share


HeldOutShare = Annotated[float, Field(ge=0.1, le=0.9), AfterValidator(_in_tenths)]


@dataclass(frozen=True)
class Selection:
    """The cells that trials train on, and the loss of their scores. With `takes_probabilities` it gets no logits."""

    training: Fold
    loss: ValidationLoss
    takes_probabilities: bool = False


class Rule(Method, family="selection"):
    """One way to choose the settings of all models."""

    @abstractmethod
    def selection(self, observed: Observed, seed: Seed) -> Selection: ...


class HeldOutRule(Rule):
    """A ranking metric on held-out cells."""

    metric: NamedMetric = HELD_OUT_METRIC
    """dcg@k, ndcg@k or recall@k, among each user's held-out cells."""
    holdout: HeldOutShare = 0.2
    """The share of cells held out, in tenths."""

    @property
    @abstractmethod
    def weighting(self) -> Weighting: ...

    @model_validator(mode="after")
    def _has_a_weighted_form(self) -> Self:
        if self.metric.measure not in ("dcg", "ndcg", "recall"):
            raise ValueError(f"Settings cannot be chosen by {self.metric}. Use dcg@k, ndcg@k or recall@k.")
        return self

    def selection(self, observed: Observed, seed: Seed) -> Selection:
        propensity = self.needs().propensity
        theta = propensity.resolve(propensity.own_copy(observed), Seed(seed.root)) if propensity else None
        training, validation = Fold.everything(observed.shape, seed).split(self.holdout)
        loss = ranking_loss(replace(observed, theta=theta), validation, self.metric, self.weighting)
        return Selection(training, loss)


class NaiveRule(HeldOutRule, kind="naive"):
    """Every held-out click counts the same."""

    uses_propensity = False

    @property
    def weighting(self) -> Weighting:
        return "naive"


class IPSRule(HeldOutRule, kind="ips"):
    """A held-out click counts 1/θ."""

    @property
    def weighting(self) -> Weighting:
        return "ips"


class SelfNormalisedRule(HeldOutRule, kind="snips"):
    """A held-out click counts 1/θ, over the user's total of those weights, as in Saito et al. (2020)."""

    @property
    def weighting(self) -> Weighting:
        return "snips"


class RandomSampleRule(Rule, kind="random_sample"):
    """Train on everything, and judge on a sample of randomly exposed cells, which is then not scored."""

    uses_propensity = False

    metric: Literal["pooled_auc", "mse", "mae"] = "pooled_auc"
    """The last two suit only models that predict outcomes."""
    share: SampleShare = 0.05
    """The sample's share of the random test; in a world, of all cells. Propensities read the same sample."""

    def needs(self) -> Needs:
        return Needs(sample_share=self.share)

    def selection(self, observed: Observed, seed: Seed) -> Selection:
        assert observed.random_sample
        sample = observed.random_sample.first(self.share).ratings
        liked = 1.0 * (sample.outcomes >= LIKED)
        if not np.ptp(liked):
            raise InputError(
                f"The {len(liked):,} random cells that are to choose settings are all alike. Raise `share`."
            )

        def loss(model: CellValues) -> float:
            scores = model.pairs(sample.users, sample.items)
            if not np.isfinite(scores).all():
                return math.nan
            if self.metric == "pooled_auc":
                return -float(pooled_auc(np.zeros(len(scores), int), scores, liked, 1)[0])
            return float(cell_errors(self.metric, scores.clip(0, 1), sample.outcomes, are_probabilities=False).mean())

        return Selection(Fold.everything(observed.shape, seed), loss, takes_probabilities=self.metric != "pooled_auc")


def ranking_loss(
    observed: Observed, fold: Fold, metric: Metric = HELD_OUT_METRIC, weighting: Weighting = "ips"
) -> ValidationLoss:
    """Minus the metric of held-out clicks, each weighted by 1/θ if the observations have propensities."""
    gains = fold.clicks_of(replace(observed, impressions=None))
    clicks = gains.clicks.astype(float)
    if observed.theta is not None:
        clicks.data = 1 / observed.theta.pairs(*gains.clicked_cells)
    whole = fold.whole_rows()
    step = 1 + sum(len(rows) * len(columns) for rows, columns in whole) // MOST_RANKED_CELLS
    tiles = [((rows, columns), clicks[rows][:, columns]) for rows, columns in whole[::step]]

    def loss(model: CellValues) -> float:
        def found_and_available(entry: tuple[Rectangle, sparse.csr_array]) -> Array:
            tile, tile_clicks = entry
            scores = model.grid(*tile)
            if not np.isfinite(scores).all():
                return np.full((2, 1), np.nan)
            ranking = Ranking(scores, tile_clicks.toarray(), np.ones(tile_clicks.shape, bool), metric.k)
            return np.array([ranking.unnormalised(metric), ranking.available(metric)])

        found, available = np.hstack([np.zeros((2, 0)), *ordered_map(found_and_available, tiles)])
        return math.nan if np.isnan(found).any() else -average(metric, weighting, found, available)

    return loss
