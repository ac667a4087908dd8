"""Factor models that describe a real data set, from which worlds are made."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from testbed.core.arrays import Array, indices, row_blocks, sigmoid, softplus
from testbed.core.seeds import Seed
from testbed.data.cells import Factored

# The data's loss, and its gradients for the user and the item factors.
Loss = Callable[[Factored], tuple[float, Array, Array]]
BIAS_L2 = 1.0
STEPS = 200


def fit_ratings(ratings: sparse.csr_array, rank: int, l2: float, seed: Seed) -> Factored:
    """Fit users × items ratings by least squares on the rated cells."""
    rated = ratings.tocoo()

    def loss(model: Factored) -> tuple[float, Array, Array]:
        errors = model.pairs(rated.row, rated.col) - rated.data
        slopes = sparse.csr_array((2 * errors, ratings.indices, ratings.indptr), ratings.shape)
        return errors @ errors, slopes @ model.item_factors, slopes.T @ model.user_factors

    return _fit(loss, ratings.shape, rank, l2, rated.data.mean(), seed)


def fit_presence(present: sparse.csr_array, rank: int, l2: float, seed: Seed) -> Factored:
    """Logistic regression of "has an entry" over all cells. The result gives logits."""
    users, items = present.shape

    def loss(model: Factored) -> tuple[float, Array, Array]:
        for_users = -(present @ model.item_factors)
        for_items = -(present.T @ model.user_factors)
        total = float((for_users * model.user_factors).sum())
        for rows in row_blocks(users, items):
            logits = model.grid(indices(rows), np.arange(items))
            probabilities = sigmoid(logits)
            total += softplus(logits).sum()
            for_users[rows] += probabilities @ model.item_factors
            for_items += probabilities.T @ model.user_factors[rows]
        return total, for_users, for_items

    share = (present.nnz + 0.5) / (users * items + 1)
    return _fit(loss, present.shape, rank, l2, np.log(share / (1 - share)), seed)


def _fit(loss: Loss, shape: tuple[int, int], rank: int, l2: float, offset: float, seed: Seed) -> Factored:
    """Minimise the loss plus L2 over factors, a bias for each user and item, and one free offset."""
    users = shape[0]
    penalty = np.append(np.full(rank, l2), BIAS_L2)
    # The offset acts on every cell, so L-BFGS needs it on a scale like that of the other parameters.
    offset_scale = 1 / np.sqrt(max(shape))

    def unpack(flat: Array) -> Factored:
        table = flat[1:].reshape(-1, rank + 1)
        user_factors = np.column_stack([table[:users], np.ones(users)])
        item_biases = table[users:, rank] + offset + offset_scale * flat[0]
        return Factored(user_factors, np.column_stack([table[users:, :rank], np.ones(shape[1]), item_biases]))

    def objective(flat: Array) -> tuple[float, Array]:
        table = flat[1:].reshape(-1, rank + 1)
        value, for_users, for_items = loss(unpack(flat))
        gradient = np.vstack([for_users[:, :-1], np.delete(for_items, rank, axis=1)]) + 2 * penalty * table
        return value + (penalty * table**2).sum(), np.append(offset_scale * for_items[:, -1].sum(), gradient)

    start = 0.05 * seed.generator().standard_normal(1 + sum(shape) * (rank + 1))
    return unpack(minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": STEPS, "ftol": 1e-7}).x)
