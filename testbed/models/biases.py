"""How far a factor model's biases shrink, by empirical Bayes.

If they shared `l2` with the factors, a search would raise it to quieten noisy biases, and remove the factors with them.

The slopes of a row's cells add up to the pull on its bias. Added with random signs they keep their noise and lose the
bias, and one gradient gives both sums.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from testbed.core.arrays import Array, Values
from testbed.core.seeds import Seed
from testbed.data.cells import Factored
from testbed.data.observed import item_clicks
from testbed.models.objective import Link, Objective
from testbed.models.solvers.adam import Biases

SIGN_PATTERNS = 6
NUDGE = 0.05
# Keep each penalty finite and above 0. At 0, a row without a click would have no finite bias.
LEAST_SIGNAL, MOST_SIGNAL = 0.001, 0.98
LEAST_CURVATURE = 0.1


class Shrinkage(NamedTuple):
    """`curvature` is the loss's in one bias. `signal` is the share of an unshrunk bias's variance that is not noise."""

    curvature: float
    signal: float

    @property
    def l2(self) -> float:
        """The weight of Σbiases²."""
        return self.curvature * (1 - self.signal) / self.signal / 2


def biases_for(objective: Objective, link: Link, weights_follow_clicks: bool = False) -> Biases:
    """Measure the items' biases around the best constant, and then the users' around the items'.

    Weights that were worked out from an item's own clicks cancel much of their noise, which random signs do not show.
    The item's pull is then a function of its count of clicks, and has that count's share of signal.
    """
    users, items = objective.observed.shape

    def item_slopes(item_table: Array, user_table: Array) -> Array:
        return objective.gradient(Factored(user_table, item_table))[1]

    def user_slopes(user_table: Array, item_table: Array) -> Array:
        return objective.gradient(Factored(user_table, item_table))[0]

    of_items = _shrinkage(item_slopes, (items, users), objective.constant_score(link))
    if weights_follow_clicks:
        counts = item_clicks(objective.observed.clicks)
        of_items = of_items._replace(signal=_signal(counts, noise=float(np.mean(counts * (1 - counts / users)))))
    item_scores = objective.item_logits(of_items.l2) if link == "sigmoid" else objective.item_means(of_items.l2)
    of_users = _shrinkage(user_slopes, (users, items), item_scores)
    return Biases(item_scores, of_items.l2, of_users.l2, of_users.signal)


def _shrinkage(row_slopes: Callable[[Array, Array], Array], shape: tuple[int, int], column_scores: Values) -> Shrinkage:
    """`row_slopes` takes the rows' and the columns' factors, and returns the gradient for the first."""
    rows, columns = (np.zeros((size, SIGN_PATTERNS + 2), np.float32) for size in shape)
    columns[:, :SIGN_PATTERNS] = Seed(0).generator("signs").choice([-1, 1], (shape[1], SIGN_PATTERNS))
    columns[:, -2] = 1
    columns[:, -1] = column_scores
    rows[:, -1] = 1
    slopes = row_slopes(rows, columns)
    rows[:, -2] = NUDGE
    nudged = row_slopes(rows, columns)

    pulls = slopes[:, -2].astype(float)
    noise = slopes[:, :SIGN_PATTERNS].var(axis=0, dtype=float).mean()
    curvature = max(float(np.mean(nudged[:, -2] - pulls)) / NUDGE, LEAST_CURVATURE)
    return Shrinkage(curvature, _signal(pulls, noise))


def _signal(pulls: Array, noise: float) -> float:
    return float(np.clip(1 - noise / pulls.var(), LEAST_SIGNAL, MOST_SIGNAL)) if pulls.var() > 0 else LEAST_SIGNAL
