"""The pairs of γ and θ at which a step is tried. Each of two kinds of user has one free score for each pair."""

from collections.abc import Sequence

import numpy as np

USER_KINDS = 2
RELEVANCES = (0.1, 0.25, 0.5, 0.75)
EXPOSURES = (0.05, 0.2, 1.0)
# One rare item is enough to show clipping. With two, a pairwise loss has weights of 1/θ², and hardly settles.
RARE_GAMMA, RARE_THETA = 0.25, 0.01


class Design:
    """Every γ at each of the `exposures`, and then one item at `rare_theta`.

    `gamma` and `theta` have an entry for each pair, and the other arrays hold indices of pairs. `most_shown` is the
    equally relevant pair at the highest θ, `grid` is γ × θ, and `items` is user kind × item.
    """

    def __init__(self, exposures: Sequence[float], rare_theta: float | None = None) -> None:
        pairs = [(gamma, theta) for gamma in RELEVANCES for theta in exposures]
        rare = [(RARE_GAMMA, rare_theta)] if rare_theta else []
        ordered = sorted(pairs + rare)
        self.gamma, self.theta = np.array(ordered).T
        self.most_shown = np.array([ordered.index((gamma, exposures[-1])) for gamma, _ in ordered])
        self.grid = np.array([ordered.index(pair) for pair in pairs]).reshape(len(RELEVANCES), -1)
        # The second kind's γ is shifted by an amount that varies with θ. So any share of another user's clicks or θ
        # gives equally relevant items unequal scores.
        shifted = np.column_stack([np.roll(column, place + 1) for place, column in enumerate(self.grid.T)])
        of_both = [ordered.index(pair) for pair in rare]
        self.items = np.array([[*grid.ravel(), *of_both] for grid in (self.grid, np.roll(shifted, 1, axis=1))])
