"""Models without factors."""

import numpy as np

from testbed.arrays import Array
from testbed.data.observed import Observed, item_clicks
from testbed.models.base import Model
from testbed.seeds import Seed


class Random(Model, kind="random"):
    """Every score ties, so each metric is exactly what a random ranking expects.

    `fit` takes users × items clicks, and the scores have the same shape.

    >>> from testbed.data import read_log
    >>> observed = read_log(np.array([[1, 0, 0], [1, 1, 0]]))
    >>> Random().fit(observed).scores()[0].tolist()
    [0.0, 0.0, 0.0]
    """

    uses_propensity = False
    _takes_tuning = False

    def learn(self, observed: Observed, seed: Seed) -> Array:
        return np.zeros(observed.shape[1])


class Popularity(Model, kind="popularity"):
    """Ranks items by their clicks.

    `fit` takes users × items clicks, and the scores have the same shape.

    >>> from testbed.data import read_log
    >>> observed = read_log(np.array([[1, 0, 0], [1, 1, 0]]))
    >>> Popularity().fit(observed).scores()[0].tolist()
    [2.0, 1.0, 0.0]
    """

    uses_propensity = False
    _takes_tuning = False

    def learn(self, observed: Observed, seed: Seed) -> Array:
        return item_clicks(observed.clicks)


class IPSPopularity(Model, kind="ips_popularity"):
    """Ranks items by ΣY/θ: how far debiasing gets without any factors.

    `fit` takes users × items clicks, and the scores have the same shape.

    >>> from testbed.data import read_log
    >>> observed = read_log(np.array([[1, 0, 0], [1, 1, 0]]))
    >>> IPSPopularity(propensity={"kind": "popularity", "eta": 1}).fit(observed).scores()[0].tolist()
    [2.0, 2.0, 0.0]
    """

    _takes_tuning = False

    def learn(self, observed: Observed, seed: Seed) -> Array:
        users, items = observed.clicked_cells
        return np.bincount(items, 1 / observed.propensities().pairs(users, items), observed.shape[1])
