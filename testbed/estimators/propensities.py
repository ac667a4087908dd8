"""Where an estimator's θ comes from: the truth, a distortion of it, the clicks, or a random sample."""

import math
from abc import abstractmethod
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import Field
from scipy import sparse

from testbed.core.arrays import Array, indices, row_blocks
from testbed.core.errors import InputError
from testbed.core.given import Given
from testbed.core.kinds import Part, Positive, PositiveProbability, Power, Probability
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues, Factored, Listed, Mapped, Stored, as_cell_values, cell_keys
from testbed.data.observed import Observed, item_clicks
from testbed.data.ratings import Ratings, Scale
from testbed.estimators.popularity_line import PopularityLine

SampleShare = Annotated[float, Field(gt=0, le=0.9)]


class Propensity(Part, family="propensity"):
    given: ClassVar[Given] = Given.NOTHING
    # Whether it falls by itself when some of the clicks are taken away.
    _measures_level: ClassVar[bool] = False

    @abstractmethod
    def resolve(self, observed: Observed, seed: Seed) -> CellValues:
        """θ for every cell. `seed` is the same in every replication."""

    @property
    def random_share(self) -> float:
        """The share of the randomly exposed cells whose outcomes it must be given."""
        return 0.0

    def _reads_clicks(self, observed: Observed) -> bool:
        return not isinstance(self, KnownPropensity) or observed.theta is None


class KnownPropensity(Propensity):
    """A function of the true θ, and so independent of the clicks."""

    given = Given.TRUE_THETA

    def distort(self, theta: Array, rows: slice, seed: Seed) -> Array:
        return theta

    def resolve(self, observed: Observed, seed: Seed) -> CellValues:
        if observed.theta is None:
            raise InputError("The true propensities are not known for this data. Use `propensity: popularity`.")
        return observed.theta


class Auto(KnownPropensity, kind="auto"):
    """The true θ in a world, the logged one where a log has it, and otherwise the popularity estimate."""

    def resolve(self, observed: Observed, seed: Seed) -> CellValues:
        return observed.theta or PopularityEstimate().resolve(observed, seed)


class Truth(KnownPropensity, kind="true"):
    """The true θ, or the logged one."""


class Distorted(KnownPropensity, kind="distorted"):
    """θ̂ = min(1, scale × θ^power × exp(noise·z)), with one standard normal z per cell for the whole run."""

    given = Given.DISTORTED_THETA
    # To choose among distortions would take the true θ.
    _not_tunable: ClassVar[frozenset[str]] = frozenset({"noise", "scale", "power"})

    noise: Annotated[float, Field(ge=0, le=10)] = 0.0
    """The standard deviation of the error in log θ."""
    scale: Positive = 1.0
    """A constant factor."""
    power: Power = 1.0
    """Below 1 flattens θ; above 1 sharpens it."""

    def distort(self, theta: Array, rows: slice, seed: Seed) -> Array:
        distorted = self.scale * theta**self.power
        if self.noise:
            errors = seed.generator("distortion", rows.start).standard_normal((rows.stop - rows.start, theta.shape[1]))
            distorted = distorted * np.exp(self.noise * errors)
        return np.minimum(distorted, 1)

    def resolve(self, observed: Observed, seed: Seed) -> CellValues:
        truth = super().resolve(observed, seed)
        items = np.arange(observed.shape[1])
        if isinstance(truth, Stored) and not self.noise:
            return Stored(self.distort(truth.matrix, slice(0, len(truth.matrix)), seed))
        distorted = np.empty(observed.shape)
        for rows in row_blocks(*observed.shape):
            distorted[rows] = self.distort(truth.grid(indices(rows), items), rows, seed)
        return Stored(distorted)


class EstimatedPropensity(Propensity):
    """θ estimated from the clicks, anew in each replication.

    Define `estimate`, on users × items clicks, and give the class as the `propensity` of an estimator or a model.

    >>> from testbed.data import read_log
    >>> from testbed.models import IPSPopularity
    >>> class Half(EstimatedPropensity):
    ...     def estimate(self, clicks):
    ...         return np.full(clicks.shape[1], 0.5)
    >>> IPSPopularity(propensity=Half()).fit(read_log(np.eye(2))).scores().tolist()
    [[2.0, 2.0], [2.0, 2.0]]
    """

    @abstractmethod
    def estimate(self, clicks: sparse.csr_array) -> CellValues | ArrayLike:
        """One value per item, or a users × items matrix: above 0 and at most 1.

        `clicks` is a sparse users × items array of ones.

        >>> from scipy import sparse
        >>> class Smooth(EstimatedPropensity):
        ...     def estimate(self, clicks):
        ...         return (clicks.sum(axis=0) + 1) / (clicks.shape[0] + 1)
        >>> Smooth().estimate(sparse.csr_array([[1.0, 0.0]])).tolist()
        [1.0, 0.5]
        """

    def resolve(self, observed: Observed, seed: Seed) -> CellValues:
        theta = as_cell_values(
            self.estimate(self.own_copy(observed.clicks)), observed.shape, f"Propensity '{self.name}'"
        )
        if isinstance(theta, Stored) and not (theta.matrix.min() > 0 and theta.matrix.max() <= 1):
            raise ValueError(f"Propensity '{self.name}' must stay above 0 and at most 1. Give it a floor.")
        return theta


class PopularityEstimate(EstimatedPropensity, kind="popularity"):
    """The paper's θ̂ = (item's clicks / most clicks)^eta. An item without clicks counts as having one."""

    eta: Annotated[float, Field(ge=0, le=10)] = 0.5
    """The power η."""
    floor: Probability = 0.0
    """The smallest θ̂."""

    def from_counts(self, counts: Array) -> Array:
        """Give θ̂ from counts of clicks. Items run along the first axis."""
        return np.maximum(_relative(counts) ** self.eta, self.floor)

    def estimate(self, clicks: sparse.csr_array) -> CellValues | ArrayLike:
        return self.from_counts(item_clicks(clicks))


class UserItemEstimate(EstimatedPropensity, kind="user_item"):
    """θ̂ = (item's clicks / most)^eta × (user's clicks / most)^user_eta, each count taken as at least one."""

    eta: Annotated[float, Field(ge=0, le=10)] = 0.5
    """The power for items."""
    user_eta: Annotated[float, Field(ge=0, le=10)] = 0.5
    """The power for users."""
    floor: Probability = 0.0
    """The smallest θ̂."""

    def estimate(self, clicks: sparse.csr_array) -> CellValues | ArrayLike:
        users = _relative(np.diff(clicks.indptr)) ** self.user_eta
        items = _relative(item_clicks(clicks)) ** self.eta
        return _floored(Factored(users[:, None], items[:, None]), self.floor)


class LowRankEstimate(EstimatedPropensity, kind="low_rank"):
    """θ̂ = a low-rank fit to the clicks, divided by an assumed average relevance: clicks reveal only θγ."""

    rank: Annotated[int, Field(ge=1, le=200)] = 2
    """The rank of the truncated SVD."""
    relevance: PositiveProbability = 0.25
    """The assumed average γ."""
    floor: PositiveProbability = 0.01
    """The smallest θ̂."""

    def estimate(self, clicks: sparse.csr_array) -> CellValues | ArrayLike:
        basis = leading_directions(clicks, self.rank)
        return _floored(Factored(clicks @ basis / self.relevance, basis), self.floor)


class FromSample(Propensity):
    """θ measured with the outcomes of randomly exposed cells."""

    share: SampleShare = 0.05
    """The sample's share of the random test, which is then not scored; in a world, of all cells."""

    @property
    def random_share(self) -> float:
        return self.share

    def _sample(self, observed: Observed) -> Ratings:
        if observed.random_sample is None:
            raise InputError(f"`{self.kind}` needs a random sample, which only an audit or a benchmark provides.")
        return observed.random_sample.first(self.share).ratings


class SampleEstimate(FromSample, kind="random_sample"):
    """θ̂ = an item's click rate / its mean in a random sample, shrunk towards a power of popularity."""

    _measures_level = True

    def line(self, observed: Observed) -> PopularityLine:
        line = PopularityLine.of(observed.clicks, self._sample(observed))
        if not line.liked.any():
            raise InputError(f"None of the {line.rows.sum():,} cells of the random sample is liked. Raise its `share`.")
        return line

    def resolve(self, observed: Observed, seed: Seed) -> CellValues:
        return Stored(self.line(observed).theta[None, :])


class NaiveBayes(FromSample, kind="naive_bayes"):
    """θ̂ = P(outcome given shown) × P(shown) / P(outcome), the last from a random sample (Schnabel et al. 2016)."""

    def _reads_clicks(self, observed: Observed) -> bool:
        return False

    def resolve(self, observed: Observed, seed: Seed) -> CellValues:
        """Cells whose outcome is unknown take the θ of the best outcome, which is the one that weights a click."""
        sample = self._sample(observed)
        if rows := observed.impressions:
            shown = Ratings.of(rows)
            # A position that is seldom looked at hides clicks, and shows less of the irrelevant.
            unseen = rows.counts @ (1 - rows.seen)
        else:
            shown = Ratings(*observed.clicked_cells, np.ones(observed.clicks.nnz))
            unseen = 0
        if not len(shown.users):
            return Stored(np.ones((1, observed.shape[1])))
        levels, places, counts = np.unique(shown.outcomes.round(6), return_inverse=True, return_counts=True)
        rates = pd.Series(sample.outcomes.round(6)).value_counts(normalize=True).reindex(levels, fill_value=0)
        if not rates.all():
            raise InputError(_missing_outcome(rates.idxmin(), len(sample.users), observed.rating_scale))
        views = np.maximum(counts - unseen * (levels == 0), 1)
        theta = np.minimum(views / math.prod(observed.shape) / rates.to_numpy(), 1)
        items = observed.shape[1]
        return Listed(cell_keys(shown.users, shown.items, items), theta[places], np.full(items, theta[-1]))


def _missing_outcome(outcome: float, size: int, scale: Scale | None) -> str:
    lacking = f"the rating {scale.low + outcome * scale.span:g}" if scale else f"the outcome {outcome:g}"
    cure = "Raise its `share`" + (", or set `data.threshold` to make the outcomes 0 or 1." if scale else ".")
    cure += " If it is the mean of a repeated pair, keep one row for each pair." if scale else ""
    return f"The {size:,} random cells that `naive_bayes` is given lack {lacking}, which training has. {cure}"


def leading_directions(clicks: sparse.csr_array, rank: int) -> Array:
    """Right singular vectors, items × rank, by subspace iteration: ARPACK refuses tiny and empty matrices."""
    basis = Seed(0).generator("low rank").standard_normal((clicks.shape[1], rank + 4))
    for _ in range(15):
        basis, _, _ = np.linalg.svd(clicks.T @ (clicks @ basis), full_matrices=False)
    return np.ascontiguousarray(basis[:, :rank])


def _floored(values: CellValues, floor: float) -> CellValues:
    return Mapped(values, lambda theta: np.clip(theta, floor, 1))


def _relative(counts: Array) -> Array:
    at_least_one = np.maximum(counts, 1)
    return at_least_one / at_least_one.max(axis=0)
