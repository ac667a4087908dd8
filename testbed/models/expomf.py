"""ExpoMF, which learns each item's exposure together with the factors."""

from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from testbed.core.seeds import Seed
from testbed.data.cells import Factored
from testbed.data.observed import Observed
from testbed.models.factor_model import FactorModel
from testbed.models.folds import Fold
from testbed.models.solvers.exposure_em import ExposureEM
from testbed.models.solvers.least_squares import random_factors

PriorCount = Annotated[float, Field(ge=1, le=1e9)]


class ExpoMF(FactorModel, kind="expomf"):
    """MF with latent exposure, by EM (Liang et al. 2016). It ranks by uᵀv.

    >>> from testbed.data import read_log
    >>> model = ExpoMF(exposure=0.2, factors=2, rounds=2, tune=False)
    >>> model.fit(read_log(np.eye(12, 10))).scores().shape
    (12, 10)
    """

    uses_propensity = False
    _tuned_by_default = {"precision": [1.0, 3.0, 0.3]}

    precision: Annotated[float, Field(gt=0, le=1e6)] = 1.0
    """λ, the inverse variance of an exposed cell's click. Unless it or `tune` is given, 0.3, 1 and 3 are tried."""
    exposure: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """Every item's μ at the start."""
    alpha: PriorCount = 1.0
    """The first shape of the Beta prior on μ."""
    beta: PriorCount = 1.0
    """The second shape."""
    select: Literal["ranking"] = "ranking"
    """Always by held-out DCG@10: its likelihood mixes a density with a probability."""

    @property
    def scores_approximate_relevance(self) -> bool:
        return True

    def noise_level(self, observed: Observed, fold: Fold) -> float:
        return float(np.sqrt(fold.clicks_of(observed).clicks.nnz) * sum(size**-0.5 for size in observed.shape))

    def train(self, observed: Observed, fold: Fold, l2: float, seed: Seed) -> Iterator[Factored]:
        solver = ExposureEM(observed, fold, l2, self.precision, (self.alpha, self.beta))
        start = self._warm_start(observed) or Factored(*random_factors(observed.shape, self.factors, l2, seed))
        return (model for model, _ in solver.iterations(start, np.full(observed.shape[1], self.exposure)))
