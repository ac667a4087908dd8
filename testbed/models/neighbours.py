"""Models that score an item by the user's clicks on other items."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import linalg, sparse

from testbed.core.arrays import Array, indices, row_blocks
from testbed.core.kinds import NonNegative, Positive
from testbed.core.seeds import Seed
from testbed.data.observed import Observed, item_clicks
from testbed.models.base import Model


class EASE(Model, kind="ease"):
    """Ridge regression of each item's clicks on all other items' (Steck 2019). Memory grows with items².

    >>> from testbed.data import read_log
    >>> EASE(l2=1).fit(read_log(np.array([[1, 1], [1, 0]]))).scores().round(2).tolist()
    [[0.5, 0.33], [0.0, 0.33]]
    """

    uses_propensity = False
    _tuned_by_default = {"l2": [3.0, 15.0, 75.0, 300.0, 1500.0, 7500.0]}

    l2: Positive = 300.0
    """The weight of the squared coefficients. Unless it or `tune` is given, six values from 3 to 7,500 are tried."""

    def learn(self, observed: Observed, seed: Seed) -> Callable[[Array], Array]:
        gram = (observed.clicks.T @ observed.clicks).astype(float).toarray()
        gram[np.diag_indices_from(gram)] += self.l2
        weights = linalg.inv(gram, overwrite_a=True)
        weights /= -weights.diagonal().copy()
        np.fill_diagonal(weights, 0)
        weights = np.ascontiguousarray(weights)
        return lambda users: observed.clicks[users] @ weights


class ItemKNN(Model, kind="item_knn"):
    """Sums an item's cosine similarities to those of its nearest neighbours that the user clicked.

    >>> from testbed.data import read_log
    >>> ItemKNN(tune=False).fit(read_log(np.array([[1, 1], [1, 0]]))).scores().round(2).tolist()
    [[0.71, 0.71], [0.0, 0.71]]
    """

    uses_propensity = False
    _tuned_by_default = {"neighbours": [20, 100, 500], "shrink": [0.0, 30.0]}

    neighbours: Annotated[int, Field(ge=1, le=10**6)] = 100
    """How many to keep, with all that tie for the last place. Unless it or `tune` is given: 20, 100 and 500."""
    shrink: NonNegative = 0.0
    """Added to the cosine's denominator, to distrust rare items. Unless it or `tune` is given: 0 and 30."""

    def learn(self, observed: Observed, seed: Seed) -> Callable[[Array], Array]:
        clicks = observed.clicks
        items = observed.shape[1]
        by_item = clicks.T.tocsr()
        lengths = np.sqrt(np.maximum(item_clicks(clicks), 1))
        parts = []
        for rows in row_blocks(items, items):
            similarity = (by_item[rows] @ clicks).toarray() / (lengths[rows, None] * lengths + self.shrink)
            similarity[indices(rows) - rows.start, indices(rows)] = 0
            dropped = max(items - self.neighbours, 0)
            least = np.partition(similarity, dropped, axis=1)[:, [dropped]]
            parts.append(sparse.csr_array(np.where(similarity >= least, similarity, 0)))
        weights = sparse.vstack(parts).T.tocsr()
        return lambda users: (clicks[users] @ weights).toarray()
