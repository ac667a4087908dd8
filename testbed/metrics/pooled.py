"""Metrics over all users' cells together.

Each gives a value for every user: the metric plus that user's pull on it. Their mean is the metric, and their spread
gives its interval over users (the delta method). A user without a cell gets NaN.
"""

import numpy as np

from testbed.core.arrays import Array, softplus


def cell_errors(measure: str, predictions: Array, outcomes: Array, are_probabilities: bool) -> Array:
    """Each cell's error, or its expectation if the outcomes `are_probabilities`. The log loss takes logits."""
    if measure == "log_loss":
        return softplus(predictions) - outcomes * predictions
    power = 2 if measure == "mse" else 1
    if are_probabilities:
        return outcomes * (1 - predictions) ** power + (1 - outcomes) * predictions**power
    return np.abs(predictions - outcomes) ** power


def mean_over_cells(totals: Array, cells: Array) -> Array:
    """Pool each user's total over their number of cells."""
    if not cells.any():
        return np.full(len(cells), np.nan)
    mean = totals.sum() / cells.sum()
    return np.where(cells > 0, mean + (totals - mean * cells) / cells[cells > 0].mean(), np.nan)


def pooled_auc(users: Array, scores: Array, gains: Array, user_count: int) -> Array:
    """Over pairs of cells i ≠ j weighted by gᵢ(1 − gⱼ), the share in which i scores higher. A tie counts half."""
    with_itself = gains @ (1 - gains)
    pairs = gains.sum() * (1 - gains).sum()
    if pairs - with_itself < 1e-12:
        return np.full(user_count, np.nan)
    levels = np.unique(scores, return_inverse=True)[1]
    relevant, irrelevant = np.bincount(levels, gains), np.bincount(levels, 1 - gains)
    beats = (irrelevant.cumsum() - irrelevant / 2) / irrelevant.sum()
    is_beaten = 1 - (relevant.cumsum() - relevant / 2) / relevant.sum()
    share = relevant @ beats / relevant.sum()
    pulls = gains * (beats[levels] - share) / relevant.sum()
    pulls += (1 - gains) * (is_beaten[levels] - share) / irrelevant.sum()
    has_cells = np.bincount(users, minlength=user_count) > 0
    auc = (share * pairs - with_itself / 2) / (pairs - with_itself)
    return np.where(has_cells, auc + has_cells.sum() * np.bincount(users, pulls, user_count), np.nan)
