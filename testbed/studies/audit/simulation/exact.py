"""Exact moments of a sum of independent cells: mean = Σ(ℓ₀ + pb), variance = Σp(1−p)b², where b = ℓ₁ − ℓ₀."""

import numpy as np

from testbed.core.arrays import Array
from testbed.core.compiling import compiled
from testbed.estimators.losses import LocalLosses
from testbed.studies.audit.simulation.outcomes import Moments, Outcomes, OutcomeWeights


def moments(outcomes: Outcomes, chance: Array) -> Moments:
    gain, variance, third, max_jump = _moments(outcomes.jump, chance)
    return Moments(outcomes.unclicked + gain, variance, third, max_jump)


def ideal_loss(gamma: Array, losses: LocalLosses) -> Array:
    """Sum γδ¹ + (1−γ)δ⁰ over users, for each item. `gamma` is users × items."""
    return np.einsum("ui,ui->i", gamma, losses.if_relevant) + np.einsum("ui,ui->i", 1 - gamma, losses.if_irrelevant)


def weight_error(weights: OutcomeWeights, chance: Array, gamma: Array) -> float:
    """The largest of |E[w¹] − γ| and |E[w⁰] − (1−γ)|. Zero means unbiased for every prediction."""
    return float(_weight_errors(*weights, chance, gamma).max())


@compiled()
def _moments(jump: Array, chance: Array) -> tuple[Array, Array, Array, Array]:
    users, items = chance.shape
    gain, variance, third, max_jump = np.zeros(items), np.zeros(items), np.zeros(items), np.zeros(items)
    for user in range(users):
        jumps, probabilities = jump[user], chance[user]
        for item in range(items):
            p = probabilities[item]
            size = abs(jumps[item])
            spread = p * (1 - p) * size * size
            gain[item] += p * jumps[item]
            variance[item] += spread
            third[item] += spread * size * (p * p + (1 - p) * (1 - p))
            max_jump[item] = max(max_jump[item], size)
    return gain, variance, third, max_jump


@compiled()
def _weight_errors(
    relevant_0: Array, irrelevant_0: Array, relevant_1: Array, irrelevant_1: Array, chance: Array, gamma: Array
) -> Array:
    users, items = chance.shape
    largest = np.zeros(items)
    for user in range(users):
        a0, b0 = relevant_0[user % len(relevant_0)], irrelevant_0[user % len(irrelevant_0)]
        a1, b1 = relevant_1[user % len(relevant_1)], irrelevant_1[user % len(irrelevant_1)]
        probabilities, truth = chance[user], gamma[user]
        for item in range(items):
            p = probabilities[item]
            a_0, b_0, a_1, b_1 = (1 - p) * a0[item], (1 - p) * b0[item], p * a1[item], p * b1[item]
            relevant = (a_1 if p > 0 else 0.0) + (a_0 if p < 1 else 0.0)
            irrelevant = (b_1 if p > 0 else 0.0) + (b_0 if p < 1 else 0.0)
            largest[item] = max(largest[item], abs(relevant - truth[item]), abs(irrelevant - 1 + truth[item]))
    return largest
