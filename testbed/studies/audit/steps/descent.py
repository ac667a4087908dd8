"""Follow a noisy gradient until it balances, whatever the scale of the loss or of the scores."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from testbed.core.arrays import Array
from testbed.core.errors import InputError

FIRST_STAGE = 100
START = 0.01
# A typical move, as a share of the scores' interquartile range.
RATE = 0.04
FIRST_SPREAD = 2.0
# The most by which moves lengthen or shorten from one stage to the next.
CHANGE = 4.0
# The newest gradient's share in the running mean of squares: normally, and while steps are multiplied.
SLOW_FORGETTING, FAST_FORGETTING = 0.01, 0.2
# On a long path the mean spans this share of it, so that a rare large gradient is not forgotten before the next.
MEMORY = 0.15
LONGEST_UPDATE = 30
# A score is drifting if its updates add up to this many standard errors.
DRIFT_ERRORS = 4
# A score that still drifts after this many stages, with ever longer moves, has no limit.
MOST_DRIFTS = 5
# Beyond this a sigmoid is within 5e-5 of its end, and a careless logarithm overflows.
FAR = 10
# Where successive updates are correlated below this, the moves overshoot.
OVERSHOOTING = -0.1
# Scores are told apart once their spread is this many times that between the two kinds of user.
DISTINCT = 3


@dataclass(frozen=True)
class Path:
    """`scores` is steps × user kind × pair of γ and θ, for the last three quarters of all `steps` so far.

    `runaway` is +1 or −1 where a score has no limit, and `drifting` marks those that may yet find one. `untrained`
    scores never had a gradient. With `free_level`, adding one number to all scores changes nothing. With
    `tied`, noise hides any difference between the scores.
    """

    scores: Array
    steps: int
    runaway: Array
    drifting: Array
    untrained: Array
    free_level: bool = False
    tied: bool = False


def stage_lengths(most_steps: int) -> list[int]:
    """Each stage doubles the steps so far."""
    lengths = [FIRST_STAGE]
    while (done := sum(lengths)) < most_steps:
        lengths.append(min(done, most_steps - done))
    return lengths


@dataclass
class Descent:
    """`may_drift` marks the scores whose drift counts so far. `subject` names the gradient's owner in messages."""

    gradient: Callable[[Array], Array]
    may_drift: Callable[[], Array]
    shape: tuple[int, int]
    generator: np.random.Generator
    subject: str
    spread: float = FIRST_SPREAD
    path: list[Array] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.scores = np.full(self.shape, START)
        self.mean_square = np.zeros(self.shape)
        self.drift_count = np.zeros(self.shape, int)
        self.heading = np.zeros(self.shape)
        self.trained = np.zeros(self.shape, bool)
        self.tied = False

    def stages(self, most_steps: int) -> Iterator[Path]:
        for length in stage_lengths(most_steps):
            slopes, updates = self._advance(length)
            self.trained |= slopes.any(axis=0)
            if len(slopes) < length:
                yield self._overflowed()
                return
            if not self.trained.any():
                raise InputError(
                    f"{self.subject} ignores its scores: their gradient is always 0. Compute the loss from `scores`, "
                    "and look for a `detach`, `no_grad` or `numpy` on the way."
                )
            self._update_drift(updates[length // 2 :])
            yield Path(
                scores=np.array(self.path[len(self.path) // 4 :]),
                steps=len(self.path),
                runaway=self.heading * (self.drift_count >= MOST_DRIFTS),
                drifting=self.drift_count > 0,
                untrained=~self.trained,
                free_level=_leaves_level_free(slopes),
                tied=self.tied,
            )

    def _advance(self, length: int) -> tuple[Array, Array]:
        """Return each step's gradient, and the same over its usual size. Stop where one is not finite."""
        move = RATE * self.spread
        step_multiplier = CHANGE**self.drift_count
        slopes, updates = np.empty((2, length, *self.shape))
        # Scores are jittered, so that a zero gradient implies a flat loss.
        jitter = self.generator.uniform(-move / 2, move / 2, slopes.shape)
        for step in range(length):
            slope = slopes[step] = self.gradient(self.scores + jitter[step])
            if not np.isfinite(slope).all():
                return slopes[:step], updates[:step]
            # Adam divides by a size that includes this gradient, which shrinks rare large ones and so moves the limit.
            size = np.sqrt(np.where(self.mean_square > 0, self.mean_square, slope**2))
            update = updates[step] = (-slope / np.where(size > 0, size, 1)).clip(-LONGEST_UPDATE, LONGEST_UPDATE)
            done = len(self.path) + 1
            forgetting: Array | float = max(min(SLOW_FORGETTING, 1 / (MEMORY * done)), 1 / done)
            if step_multiplier.max() > 1:
                step_multiplier = np.where(
                    update * self.heading < 0, np.maximum(step_multiplier / 2, 1), step_multiplier
                )
                forgetting = np.where(step_multiplier > 1, FAST_FORGETTING, forgetting)
            self.mean_square += forgetting * (slope**2 - self.mean_square)
            self.scores = self.scores + move * step_multiplier * update
            self.path.append(self.scores)
        return slopes, updates

    def _update_drift(self, updates: Array) -> None:
        """Given the latest updates, note which scores drift, and set the length of the next moves."""
        total = updates.sum(axis=0)
        # A score that has lost its gradient is on a flat part of the loss, so it is restarted.
        is_flat = self.trained & ~updates.any(axis=0)
        heading = np.sign(np.where(is_flat, self.scores - START, total))
        drifts = np.abs(total) > DRIFT_ERRORS * np.sqrt((updates**2).sum(axis=0))
        is_drifting = is_flat | (drifts & self.may_drift())
        self.drift_count = np.where(is_drifting, np.where(heading == self.heading, self.drift_count + 1, 1), 0)
        self.heading = heading
        latest = np.array(self.path[-len(updates) :])
        lower, upper = np.percentile(latest.mean(axis=0), [25, 75])
        self.tied = _are_tied(latest, updates)
        # Do not shorten the moves while scores drift together or tie: their spread says nothing of the scale.
        least = self.spread if is_drifting.mean() > 0.25 or self.tied else self.spread / CHANGE
        self.spread = float(np.clip(upper - lower, least, self.spread * CHANGE))
        self.scores = np.where(is_flat, START, self.scores)
        self.mean_square[is_flat] = 0

    def _overflowed(self) -> Path:
        runaway = np.sign(self.scores) * (np.abs(self.scores) > FAR) * (self.drift_count > 0)
        if not runaway.any():
            raise InputError(
                f"{self.subject} has a loss or a gradient that is not finite, at scores from {self.scores.min():.3g} "
                f"to {self.scores.max():.3g}. `scores` may be negative, so apply your model's sigmoid in the step. Or "
                "look for a division by 0, as for a user without clicks, a mean of nothing, or 1 − θ where θ = 1."
            )
        return Path(np.array([self.scores]), len(self.path), runaway, self.drift_count > 0, ~self.trained)


def _are_tied(path: Array, updates: Array) -> bool:
    """Whether noise, and not the length of the moves, hides the differences between scores."""
    if np.mean(updates[1:] * updates[:-1]) < OVERSHOOTING * np.mean(updates**2):
        return False
    first, second = means = path.mean(axis=0)
    within_own_noise = np.std(first + second) < DISTINCT * np.std(first - second)
    within_shared_noise = np.ptp(means) < np.median(path.std(axis=0))
    return bool(within_own_noise or within_shared_noise)


def _leaves_level_free(slopes: Array) -> bool:
    """Such a loss's gradients add up to 0, except in the steps where one was small enough to be taken for rounding."""
    cancel = np.abs(slopes.sum(axis=(1, 2))) < 1e-4 * np.abs(slopes).sum(axis=(1, 2))
    return bool(cancel.mean() > 0.1)
