"""Whether a fit has run away: its scores chase negative weights to where no chance of relevance lies."""

import numpy as np

from testbed.data.cells import CellValues
from testbed.models.objective import Objective

# A logit of 10 predicts relevance to within 5e-5. Good fits of strong tastes pass it, but in few cells.
SCORE_LIMIT = 10
TOLERATED_OVERSHOOT = 0.02


def has_run_away(scores: CellValues, objective: Objective) -> bool:
    """A negative w⁰ pulls a cell's score up, and a negative w¹ pulls it down. No other weight lets a loss fall below 0.

    Each such pull is multiplied by how far the score has followed it past the limit. The sum is set against all the
    weights of the clicks or impressions, so that one stray cell does not condemn a large fit.
    """
    users, items = objective.observed.clicked_cells
    relevant = np.broadcast_to(objective.clicked.relevant, users.shape)
    irrelevant = objective.clicked.total - relevant
    pulls = np.minimum(relevant, 0) - np.minimum(irrelevant, 0)
    if not pulls.any():
        return False
    overshoot = np.maximum(np.sign(pulls) * scores.pairs(users, items) - SCORE_LIMIT, 0)
    all_weights = np.abs(relevant).sum(dtype=float) + np.abs(irrelevant).sum(dtype=float)
    # Scores that have overflowed count too.
    return not np.abs(pulls) @ overshoot <= TOLERATED_OVERSHOOT * all_weights
