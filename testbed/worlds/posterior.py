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

HIDDEN = -1
STEP = 0.35
MOMENTUM = 0.9
# Caps the velocity far from the posterior. In equilibrium it is a unit normal, and the cap is almost never reached.
TOP_SPEED = 5.0
STEPS_PER_MASS = 20
# Where θγ nears 1, an unclicked cell's pull on θ has no bound.
LARGEST_ODDS = 20.0


class State(NamedTuple):
    """All unknowns. γ = σ(offset + tastes + user bias + item bias), with k factors."""

    users: Array
    """users × (k + 1): factors, then the bias."""
    items: Array
    """items × (k + 1): factors, then the bias."""
    scales: Array
    """k + 2: of each factor, of the users' bias and of the items'."""
    offset: Array
    """One number, as are the last two below. The rest matter only where θ is uncertain."""
    user_exposure: Array
    item_exposure: Array
    user_exposure_scale: Array
    level: Array

    def logits(self) -> Factored:
        user_bias = self.users[:, -1] * self.scales[-2]
        item_bias = self.items[:, -1] * self.scales[-1] + self.offset
        return Factored(
            np.column_stack([self.users[:, :-1] * self.scales[:-2], user_bias, np.ones_like(user_bias)]),
            np.column_stack([self.items[:, :-1], np.ones_like(item_bias), item_bias]),
        )


# The standard deviation of each unknown's normal prior, whose mean is 0.
PRIOR = State(*np.array([1, 1, 1, 5, 1, 1, 0.5, 1.5], np.float32))


@dataclass(frozen=True)
class ExposurePrior:
    """θ is known only up to a factor for each user, one for each item, and a common level of at most 1."""

    item_spread: float
    """The standard deviation of the items' log factors."""
    settled: Array
    """items × any, orthonormal: the directions in which log θ is known."""

    def free_part(self, by_item: Array) -> Array:
        return self.item_spread * (by_item - self.settled @ (self.settled.T @ by_item))

    def multipliers(self, state: State) -> tuple[Array, Array]:
        """Give θ's factor for each user and for each item. Their product with the given θ is capped at 1."""
        by_item = self.free_part(state.item_exposure) - np.abs(state.level)
        return np.exp(state.user_exposure * state.user_exposure_scale), np.exp(by_item).astype(np.float32)


@dataclass(frozen=True)
class Posterior:
    outcomes: Array
    """users × items, int8: 1 for a click, 0 for none, or HIDDEN."""
    theta: CellValues
    exposure_prior: ExposurePrior | None = None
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
        user_multipliers, item_multipliers = self._multipliers(state)
        by_user, by_item = np.zeros_like(logits.user_factors), np.zeros_like(logits.item_factors)
        user_pull, item_pull = np.zeros_like(user_multipliers), np.zeros_like(item_multipliers)
        negated = np.ascontiguousarray(-logits.item_factors.T)
        for rows in row_blocks(*self.outcomes.shape):
            cells = logits.user_factors[rows] @ negated
            np.exp(np.minimum(cells, 60, out=cells), out=cells)
            theta = self._given_theta(rows) * item_multipliers
            _slopes(cells, self.outcomes[rows], theta, user_multipliers[rows], user_pull[rows], item_pull)
            by_user[rows] = cells @ logits.item_factors
            by_item += cells.T @ logits.user_factors[rows]
        return State(
            *_through_logits(state, by_user, by_item),
            user_exposure=user_pull * state.user_exposure_scale,
            item_exposure=self.exposure_prior.free_part(item_pull) if self.exposure_prior else item_pull,
            user_exposure_scale=user_pull @ state.user_exposure,
            level=-np.sign(state.level) * item_pull.sum(),
        )

    def information(self, state: State) -> State:
        """The diagonal of the Fisher information; for exposure, a bound on it."""
        logits = state.logits()
        by_user, by_item = np.zeros_like(logits.user_factors), np.zeros_like(logits.item_factors)
        user_odds, item_odds = np.zeros(len(by_user)), np.zeros(len(by_item))
        for rows in row_blocks(*self.outcomes.shape):
            theta, gamma = self.theta_and_gamma(state, logits, rows)
            odds = (self.outcomes[rows] != HIDDEN) * theta * gamma / np.maximum(1 - theta * gamma, 1e-6)
            weights = odds * (1 - gamma) ** 2
            by_user[rows] = weights @ logits.item_factors**2
            by_item += weights.T @ logits.user_factors[rows] ** 2
            odds = np.minimum(odds, LARGEST_ODDS)
            user_odds[rows] = odds.sum(axis=1)
            item_odds += odds.sum(axis=0)
        squared = State(*(part**2 for part in state))
        return State(
            *_through_logits(squared, by_user, by_item),
            user_exposure=user_odds * squared.user_exposure_scale,
            item_exposure=item_odds * (self.exposure_prior.item_spread**2 if self.exposure_prior else 0),
            user_exposure_scale=user_odds @ squared.user_exposure,
            level=item_odds.sum(),
        )

    def theta_and_gamma(self, state: State, logits: Factored, rows: slice) -> tuple[Array, Array]:
        by_user, by_item = self._multipliers(state)
        theta = np.minimum(self._given_theta(rows) * by_item * by_user[rows, None], 1)
        return theta, sigmoid(logits.user_factors[rows] @ logits.item_factors.T)

    def _given_theta(self, rows: slice) -> Array:
        return self.theta.grid(indices(rows), np.arange(self.outcomes.shape[1])).astype(np.float32)

    def _multipliers(self, state: State) -> tuple[Array, Array]:
        if self.exposure_prior:
            return self.exposure_prior.multipliers(state)
        return np.ones_like(state.user_exposure), np.ones_like(state.item_exposure)

    def _movable(self, start: State) -> Array:
        frozen = ["scales", "offset"] if self.fixed_scales else []
        if not self.exposure_prior:
            frozen += ["user_exposure", "item_exposure", "user_exposure_scale", "level"]
        return _flat(State(*(np.full(part.shape, name not in frozen) for name, part in start._asdict().items())))


def random_state(shape: tuple[int, int], scales: Array, offset: float, generator: np.random.Generator) -> State:
    """Factors and biases from their prior. `scales` is as in `State`, and so gives the number of factors."""
    users, items = (generator.standard_normal((size, len(scales) - 1), np.float32) for size in shape)
    user_exposure, item_exposure = (generator.standard_normal(size, np.float32) for size in shape)
    offsets = np.array([offset], np.float32)
    zero = np.zeros(1, np.float32)
    return State(users, items, scales.astype(np.float32), offsets, user_exposure, item_exposure, zero, zero)


def _through_logits(state: State, by_user: Array, by_item: Array) -> tuple[Array, Array, Array, Array]:
    """The chain rule, from the two tables of `State.logits` to users, items, scales and offset."""
    user_side = by_user[:, :-1]
    item_bias = by_item[:, -1]
    items = np.column_stack([by_item[:, :-2], item_bias * state.scales[-1]])
    scales = np.append(np.einsum("uk,uk->k", user_side, state.users), item_bias @ state.items[:, -1])
    return user_side * state.scales[:-1], items, scales, item_bias.sum()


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
def _slopes(cells: Array, outcomes: Array, theta: Array, by_user: Array, user_pull: Array, item_pull: Array) -> None:
    """Turn each cell's exp(−logit) into the log-likelihood's slope in that logit, and sum its slopes in log θ."""
    zero = np.float32(0)
    one = np.float32(1)
    tiny = np.float32(1e-6)
    largest = np.float32(LARGEST_ODDS)
    for user in range(len(cells)):
        row = cells[user]
        seen = outcomes[user]
        given = theta[user if len(theta) > 1 else 0]
        multiplier = by_user[user]
        total = zero
        for item in range(len(row)):
            gamma = one / (one + row[item])
            uncapped = given[item] * multiplier
            chance = min(uncapped, one) * gamma
            slope = -chance / max(one - chance, tiny)
            slope = one if seen[item] == 1 else slope
            slope = zero if seen[item] == HIDDEN else slope
            row[item] = slope * (one - gamma)
            pull = max(slope, -largest) if uncapped < one else zero
            total += pull
            item_pull[item] += pull
        user_pull[user] = total
