"""Exact moments and draws of pairwise estimators. A user's loss is a quadratic form in their clicks."""

from functools import partial, reduce
from operator import add

import numpy as np
from scipy import sparse

from testbed.core.arrays import Array
from testbed.core.parallel import ordered_map
from testbed.estimators.base import PairwiseEstimator
from testbed.estimators.losses import pair_losses
from testbed.studies.audit.simulation.exact import Moments
from testbed.studies.audit.simulation.monte_carlo import Batch
from testbed.studies.audit.simulation.outcomes import EstimatorInputs, OutcomeWeights
from testbed.worlds.predictions import Prediction
from testbed.worlds.world import Block


def ideal_pair_loss(gamma: Array, prediction: Array) -> float:
    """Sum γᵢ(1−γⱼ)ℓᵢⱼ over users and pairs. Both arrays are users × items."""
    return sum(
        relevance @ pair_losses(predicted) @ (1 - relevance)
        for relevance, predicted in zip(gamma, prediction, strict=True)
    )


def pair_weight_error(inputs: EstimatorInputs, estimator: PairwiseEstimator) -> float:
    """The largest |E[w¹ᵢw⁰ⱼ] − γᵢ(1−γⱼ)|. Zero means unbiased for every prediction."""
    largest = 0.0
    for block in map(inputs.world.block, inputs.world.row_blocks):
        expected = inputs.weights(estimator, block).expected(block.click_chance)
        for first, second, gamma in zip(*expected, block.gamma, strict=True):
            errors = np.abs(np.outer(first, second) - np.outer(gamma, 1 - gamma))
            np.fill_diagonal(errors, 0)
            largest = max(largest, errors.max())
    return largest


def pair_sums(
    inputs: EstimatorInputs, prediction: Prediction, estimator: PairwiseEstimator, batches: list[Batch]
) -> tuple[Moments, Array]:
    """Exact moments of the summed loss for independent cells, and its value in each replication."""
    parts = list(ordered_map(partial(_block_sums, inputs, prediction, estimator, batches), inputs.world.row_blocks))
    return reduce(add, (moments for moments, _ in parts)), reduce(add, (totals for _, totals in parts))


def _block_sums(
    inputs: EstimatorInputs, prediction: Prediction, estimator: PairwiseEstimator, batches: list[Batch], rows: slice
) -> tuple[Moments, Array]:
    block = inputs.world.block(rows)
    weights = inputs.weights(estimator, block).possible(block.click_chance)
    clicks = [_clicks_by_user(block, batch) for batch in batches]
    moments = []
    totals = np.zeros(sum(batch.size for batch in batches))
    for user, predicted in enumerate(prediction.of(inputs.world, block)):
        losses = pair_losses(predicted)
        user_weights = OutcomeWeights(*(weight[user] for weight in weights))
        moments.append(_user_moments(losses, user_weights, block.click_chance[user]))
        drawn = [
            by_user[user * batch.size : (user + 1) * batch.size] for by_user, batch in zip(clicks, batches, strict=True)
        ]
        totals += np.concatenate([_user_losses(losses, user_weights, part.toarray()) for part in drawn])
    return reduce(add, moments), totals


def _clicks_by_user(block: Block, batch: Batch) -> sparse.csr_array:
    """Draw the clicks, with a row for each (user, replication) and a column for each item."""
    users, items = block.gamma.shape
    cell, item, replication = (
        np.concatenate(column).astype(np.int32) for column in zip(*batch.draw(block), strict=True)
    )
    row = cell // items * batch.size + replication
    return sparse.csr_array((np.ones(len(cell), bool), (row, item)), (users * batch.size, items))


def _user_losses(losses: Array, weights: OutcomeWeights, clicks: Array) -> Array:
    first = np.where(clicks, weights.relevant_clicked, weights.relevant_unclicked)
    second = np.where(clicks, weights.irrelevant_clicked, weights.irrelevant_unclicked)
    return np.einsum("ri,ri->r", first @ losses, second)


def _user_moments(losses: Array, weights: OutcomeWeights, p: Array) -> Moments:
    """With Z = Y − p, the loss is its mean + Σ linearᵢZᵢ + Σ_{i<j} crossᵢⱼZᵢZⱼ, all terms uncorrelated."""
    first, second = weights.expected(p)
    first_jump, second_jump = weights.jumps
    linear = np.abs(first_jump * (losses @ second) + second_jump * (first @ losses))
    cross = first_jump[:, None] * losses * second_jump
    cross = np.abs(cross + cross.T)
    spread = p * (1 - p)
    skew = spread * (p**2 + (1 - p) ** 2)
    variance = spread @ linear**2 + spread @ cross**2 @ spread / 2
    third = skew @ linear**3 + skew @ (cross * cross**2) @ skew / 2
    # Only whole users are independent, so the bound on one term is a bound on one user's loss.
    max_jump = linear.sum() + cross.sum() / 2
    return Moments(*np.array([[first @ losses @ second], [variance], [third], [max_jump]]))
