"""MF that averages over the posterior, and so has nothing to tune."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import logit

from testbed.core.arrays import Array, indices, row_blocks, sigmoid
from testbed.core.seeds import Seed
from testbed.data.cells import Stored
from testbed.data.observed import Observed
from testbed.estimators.needs import IfLogged, Needs
from testbed.models.base import Model
from testbed.worlds.posterior import Posterior, State, random_state

Steps = Annotated[int, Field(ge=10, le=10**6)]
# Neighbouring states are so alike that averaging them all would only cost time.
STEPS_PER_DRAW = 5
STARTING_SCALE = 0.3


class BayesMF(Model, kind="bayes_mf"):
    """The posterior mean of γ, where P(click) = θγ. It learns the scale of each factor, so nothing is tuned.

    Its scores are probabilities. Time and memory grow with users × items, however few the clicks.

    >>> from testbed.data import read_log
    >>> scores = BayesMF(steps=50).fit(read_log(np.eye(12, 10))).scores()
    >>> scores.shape, bool(0 < scores.min() < scores.max() < 1)
    ((12, 10), True)
    """

    probabilities = True

    factors: Annotated[int, Field(ge=1, le=1000)] = 16
    """The most factors that it may use."""
    steps: Steps = 1200
    """Of the sampler, burn-in included."""

    def needs(self) -> Needs:
        return replace(super().needs(), if_logged=IfLogged.USE_IN_PLACE_OF_THETA)

    def learn(self, observed: Observed, seed: Seed) -> Array:
        theta = observed.require_theta()
        if rows := observed.impressions:
            # The chance to be seen at least once. It is exact for a cell that was shown once.
            missed = rows.by_cell(
                rows.counts * np.log1p(-rows.seen.astype(float).clip(max=1 - 1e-9)), observed.shape[1]
            )
            theta = Stored(-np.expm1(missed.grid(*map(np.arange, observed.shape))).astype(np.float32))
        posterior = Posterior(observed.clicks.astype(np.int8).toarray(), theta)
        generator = seed.generator("chain")
        start = random_state(observed.shape, np.full(self.factors + 2, STARTING_SCALE), 0, generator)
        _match_item_clicks(start, posterior)
        return mean_and_variance(relevance_draws(posterior, start, self.steps, self.steps // 3, generator))[0]


def relevance_draws(
    posterior: Posterior, start: State, steps: int, burn_in: int, generator: np.random.Generator
) -> Iterator[Array]:
    """Yield draws of γ, each users × items."""
    for state in islice(posterior.draws(start, burn_in, generator), 0, steps - burn_in, STEPS_PER_DRAW):
        logits = state.logits()
        yield sigmoid(logits.user_factors @ logits.item_factors.T)


def mean_and_variance(draws: Iterable[Array]) -> tuple[Array, float]:
    """Return each cell's mean (users × items), and the variance averaged over cells."""
    total = np.zeros(())
    squares = 0.0
    count = 0
    for draw in draws:
        total = total + draw.astype(float)
        count += 1
        squares += float(np.square(draw).mean(dtype=float))
    mean = total / count
    return mean, max(squares / count - float(np.square(mean).mean()), 0.0)


def _match_item_clicks(state: State, posterior: Posterior) -> None:
    """Set the item biases to expect each item's clicks, which shortens the burn-in."""
    users, items = posterior.outcomes.shape
    exposure = np.zeros(items)
    for rows in row_blocks(users, items):
        exposure += posterior.theta.grid(indices(rows), np.arange(items)).mean(axis=0) * (rows.stop - rows.start)
    clicks = posterior.outcomes.sum(axis=0)
    overall = (clicks.sum() + 1) / (exposure.sum() + 2)
    # Near γ = 1 the likelihood is flat, and a chain would stay there.
    biases = logit(np.minimum((clicks + 1) / (exposure + 1 / overall), 0.7))
    state.offset[:] = biases.mean()
    state.scales[-1] = max(biases.std(), STARTING_SCALE)
    state.items[:, -1] = (biases - state.offset) / state.scales[-1]
