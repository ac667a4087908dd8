"""What a learner is given. Test data are never part of it, and the truth only for one that declares its need."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import model_validator
from scipy import sparse

from testbed.core.arrays import Array
from testbed.core.kinds import Options, Probability
from testbed.data.cells import CellValues, Factored, Mapped
from testbed.data.impressions import Impressions
from testbed.data.ratings import RandomSample, Scale


class ClickNoise(Options):
    """The chance that an exposed item is clicked.

    >>> ClickNoise(irrelevant=0.1)
    ClickNoise(relevant=1.0, irrelevant=0.1)
    """

    relevant: Probability = 1.0
    """If it is relevant (ε⁺)."""
    irrelevant: Probability = 0.0
    """If it is not (ε⁻)."""

    @model_validator(mode="after")
    def _informative(self) -> Self:
        if self.relevant <= self.irrelevant:
            raise ValueError("`relevant` must be above `irrelevant`, or clicks say nothing for relevance.")
        return self


@dataclass(frozen=True)
class Observed:
    """Clicks as a users × items CSR array of ones, with the propensities if any are known.

    `theta` is users × items. It need not be stored whole, but `np.asarray`, arithmetic and indexing work on it, and on
    `imputed` and `gamma`. `note` says what was read, if they come from a log. In a feedback loop `previous` is what the
    model's last fit gave, to start from: `Factored`, if it gave that. `theta_is_estimated` is true if θ was worked out
    from these very clicks. `rating_scale` has the `low` and `high` of ratings that are to be predicted, as 0 to 1.
    The rest is None unless the model asks:

    | Set | To get |
    |---|---|
    | `uses_impressions = True` | `impressions`, whose arrays have an entry for each row of what was shown |
    | `uses_imputation = True` | `impressions`, and a guess at γ as `imputed` |
    | `uses_relevance = True` | The true γ as `gamma`, in a world |
    | A `propensity` with a `share` | `random_sample`, whose `ratings` have `users`, `items` and `outcomes` |

    >>> observed = read_log(pd.DataFrame({"user": ["ann", "bob"], "item": ["tea", "jam"]}))
    >>> list(observed.user_ids), list(observed.item_ids), observed.clicks.toarray().tolist()
    (['ann', 'bob'], ['jam', 'tea'], [[0.0, 1.0], [1.0, 0.0]])
    """

    clicks: sparse.csr_array
    user_ids: pd.Index
    item_ids: pd.Index
    theta: CellValues | None = None
    click_noise: ClickNoise = field(default_factory=ClickNoise)
    note: str = ""
    impressions: Impressions | None = None
    imputed: CellValues | None = None
    previous: CellValues | None = None
    gamma: CellValues | None = None
    prior: Any = None
    theta_is_estimated: bool = False
    rating_scale: Scale | None = None
    random_sample: RandomSample | None = None

    def __post_init__(self) -> None:
        for values in self.theta, self.imputed, self.previous, self.gamma:
            if isinstance(values, CellValues) and not isinstance(values, Factored):
                object.__setattr__(values, "shape", self.clicks.shape)

    @property
    def shape(self) -> tuple[int, int]:
        return self.clicks.shape

    @cached_property
    def clicked_cells(self) -> tuple[Array, Array]:
        """The user and the item of every click, in row order."""
        users = np.repeat(np.arange(self.shape[0], dtype=np.int32), np.diff(self.clicks.indptr))
        return users, self.clicks.indices.astype(np.int32, copy=False)

    @cached_property
    def memo(self) -> dict[str, Any]:
        """Holds what a model works out from these observations, so that its next trial need not."""
        return {}

    def require_impressions(self) -> Impressions:
        if self.impressions is None:
            raise ValueError("These observations have no impressions. Set `uses_impressions = True` on the model.")
        return self.impressions

    def thinned(self, share: float) -> Self:
        """Scale θ for when only this share of the cells is kept: the others cannot be seen."""
        theta = self.theta and Mapped(self.theta, lambda whole: share * whole)
        rows = self.impressions
        if rows and rows.theta is not None:
            rows = replace(rows, theta=share * rows.theta)
        return replace(self, theta=theta, impressions=rows)

    def require_theta(self) -> CellValues:
        if self.theta is None:
            raise ValueError("These observations have no propensities. Set `uses_propensity = True` on the model.")
        return self.theta


def click_matrix(users: Array, items: Array, shape: tuple[int, int]) -> sparse.csr_array:
    """Ones at the given cells, however often each is repeated."""
    matrix = sparse.csr_array(
        (np.ones(len(users), np.float32), (users.astype(np.int32), items.astype(np.int32))), shape
    )
    matrix.data[:] = 1
    return matrix


def item_clicks(clicks: sparse.csr_array) -> Array:
    return np.bincount(clicks.indices, minlength=clicks.shape[1])
