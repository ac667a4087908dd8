"""Models without factors."""

import numpy as np

from testbed.arrays import Array
from testbed.data.observed import Observed, item_clicks
from testbed.models.base import Model
from testbed.seeds import Seed


class Random(Model, kind="random"):
    """Every score ties, so each metric is exactly what a random ranking expects."""

    uses_propensity = False

    def learn(self, observed: Observed, seed: Seed) -> Array:
        return np.zeros(observed.shape[1])


class Popularity(Model, kind="popularity"):
    """Ranks items by their clicks."""

    uses_propensity = False

    def learn(self, observed: Observed, seed: Seed) -> Array:
        return item_clicks(observed.clicks)


class IPSPopularity(Model, kind="ips_popularity"):
    """Ranks items by ΣY/θ: how far debiasing gets without any factors."""

    def learn(self, observed: Observed, seed: Seed) -> Array:
        users, items = observed.clicked_cells
        return np.bincount(items, 1 / observed.propensities().pairs(users, items), observed.shape[1])
