"""Posterior draws of relevance γ = σ(low rank + biases), given clicks with P(Y=1) = θγ.

Underdamped Langevin steps (the BAOAB scheme of Leimkuhler and Matthews), with the diagonal of the Fisher information
as mass. Every factor and bias is a unit normal times a scale, so that a scale that is not needed can pass through 0.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from testbed.core.arrays import Array, indices, row_blocks, sigmoid
from testbed.core.compiling import compiled
from testbed.data.cells import CellValues, Factored

STEP = 0.35
MOMENTUM = 0.9
# Caps the velocity far from the posterior. In equilibrium it is a unit normal, and the cap is almost never reached.
TOP_SPEED = 5.0
STEPS_PER_MASS = 20


class State(NamedTuple):
    """All unknowns. γ = σ(offset + tastes + user bias + item bias), with k factors."""

    users: Array
    """users × (k + 1): factors, then the bias."""
    items: Array
    """items × (k + 1): factors, then the bias."""
    scales: Array
    """k + 2: of each factor, of the users' bias and of the items'."""
    offset: Array
    """One number."""

    def logits(self) -> Factored:
        user_bias = self.users[:, -1] * self.scales[-2]
        item_bias = self.items[:, -1] * self.scales[-1] + self.offset
        return Factored(
            np.column_stack([self.users[:, :-1] * self.scales[:-2], user_bias, np.ones_like(user_bias)]),
            np.column_stack([self.items[:, :-1], np.ones_like(item_bias), item_bias]),
        )


# The standard deviation of each unknown's normal prior, whose mean is 0.
PRIOR = State(*np.array([1, 1, 1, 5], np.float32))


@dataclass(frozen=True)
class Posterior:
    outcomes: Array
    """users × items, int8: 1 for a click, and 0 for none."""
    theta: CellValues
    fixed_scales: bool = False
    """Keep the scales and the offset of the starting state."""

    def draws(self, start: State, burn_in: int, generator: np.random.Generator) -> Iterator[State]:
        """The state after each step past the burn-in, during which the masses adapt."""
        position = _flat(start)
        precision = _flat(State(*(np.full(part.shape, sd**-2) for part, sd in zip(start, PRIOR, strict=True))))
        movable = self._movable(start)
        velocity = np.zeros_like(position)
        for step in count():
            state = _shaped(position, start)
            if step % STEPS_PER_MASS == 0 and step <= burn_in:
                stride = STEP * movable / np.sqrt(_flat(self.information(state)) + precision)
            velocity += stride * (_flat(self.gradient(state)) - precision * position)
            velocity = velocity.clip(-TOP_SPEED, TOP_SPEED)
            noise = generator.standard_normal(len(position), np.float32)
            refreshed = MOMENTUM * velocity + (1 - MOMENTUM**2) ** 0.5 * noise
            position = position + stride * (velocity + refreshed) / 2
            velocity = refreshed
            if step >= burn_in:
                yield _shaped(position, start)

    def gradient(self, state: State) -> State:
        """The gradient of the log-likelihood in each unknown."""
        logits = state.logits()
        by_user, by_item = np.zeros_like(logits.user_factors), np.zeros_like(logits.item_factors)
        negated = np.ascontiguousarray(-logits.item_factors.T)
        for rows in row_blocks(*self.outcomes.shape):
            cells = logits.user_factors[rows] @ negated
            np.exp(np.minimum(cells, 60, out=cells), out=cells)
            _slopes(cells, self.outcomes[rows], self._theta_of(rows))
            by_user[rows] = cells @ logits.item_factors
            by_item += cells.T @ logits.user_factors[rows]
        return _through_logits(state, by_user, by_item)

    def information(self, state: State) -> State:
        """The diagonal of the Fisher information."""
        logits = state.logits()
        by_user, by_item = np.zeros_like(logits.user_factors), np.zeros_like(logits.item_factors)
        for rows in row_blocks(*self.outcomes.shape):
            gamma = sigmoid(logits.user_factors[rows] @ logits.item_factors.T)
            chance = self._theta_of(rows) * gamma
            weights = chance / np.maximum(1 - chance, 1e-6) * (1 - gamma) ** 2
            by_user[rows] = weights @ logits.item_factors**2
            by_item += weights.T @ logits.user_factors[rows] ** 2
        return _through_logits(State(*(part**2 for part in state)), by_user, by_item)

    def _theta_of(self, rows: slice) -> Array:
        return self.theta.grid(indices(rows), np.arange(self.outcomes.shape[1])).astype(np.float32)

    def _movable(self, start: State) -> Array:
        frozen = ["scales", "offset"] if self.fixed_scales else []
        return _flat(State(*(np.full(part.shape, name not in frozen) for name, part in start._asdict().items())))


def random_state(shape: tuple[int, int], scales: Array, offset: float, generator: np.random.Generator) -> State:
    """Factors and biases from their prior. `scales` is as in `State`, and so gives the number of factors."""
    users, items = (generator.standard_normal((size, len(scales) - 1), np.float32) for size in shape)
    return State(users, items, scales.astype(np.float32), np.array([offset], np.float32))


def _through_logits(state: State, by_user: Array, by_item: Array) -> State:
    """The chain rule, from the two tables of `State.logits` to users, items, scales and offset."""
    user_side = by_user[:, :-1]
    item_bias = by_item[:, -1]
    items = np.column_stack([by_item[:, :-2], item_bias * state.scales[-1]])
    scales = np.append(np.einsum("uk,uk->k", user_side, state.users), item_bias @ state.items[:, -1])
    return State(user_side * state.scales[:-1], items, scales, item_bias.sum())


def _flat(state: State) -> Array:
    return np.concatenate([np.ravel(part) for part in state], dtype=np.float32)


def _shaped(flat: Array, like: State) -> State:
    parts = []
    start = 0
    for part in like:
        parts.append(flat[start : start + part.size].reshape(part.shape))
        start += part.size
    return State(*parts)


@compiled(fastmath=True, error_model="numpy")
def _slopes(cells: Array, outcomes: Array, theta: Array) -> None:
    """Turn each cell's exp(−logit) into the log-likelihood's slope in that logit."""
    one = np.float32(1)
    tiny = np.float32(1e-6)
    for user in range(len(cells)):
        row = cells[user]
        clicked = outcomes[user]
        given = theta[user if len(theta) > 1 else 0]
        for item in range(len(row)):
            gamma = one / (one + row[item])
            chance = given[item] * gamma
            slope = -chance / max(one - chance, tiny)
            slope = one if clicked[item] == 1 else slope
            row[item] = slope * (one - gamma)
