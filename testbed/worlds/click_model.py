"""A world drawn from the posterior, given a log and the share of its items' skew that is exposure."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy import sparse
from scipy.special import logit

from testbed.core.arrays import Array, row_blocks, sigmoid
from testbed.core.seeds import Seed
from testbed.data.cells import Factored, Stored
from testbed.worlds.posterior import HIDDEN, ExposurePrior, Posterior, State, random_state

FACTORS = 12
FOLDS = 4
USER_GROUPS = 30
# A step costs as much as there are cells, so a large log gets fewer.
FEWEST_STEPS = 240
MOST_STEPS = 900
CELL_STEPS = 2 * 10**8
STEPS_PER_PREDICTION = 8
# Bounds on the top item's starting γ and θ. Near γ = 1 the likelihood is flat, and a chain would stay there.
HIGHEST_START, LOWEST_START = 0.5, 0.1


@dataclass(frozen=True)
class ClickModel:
    user_exposure: Array
    item_exposure: Array
    logits: Factored
    held_out_fit: Array
    """For each group of users, the log-likelihood of cells that the fit had not yet seen."""

    def block(self, rows: slice) -> tuple[Array, Array]:
        theta = np.minimum(self.user_exposure[rows, None] * self.item_exposure, 1)
        logits = self.logits.user_factors[rows] @ self.logits.item_factors.T
        return theta, sigmoid(logits.astype(float).clip(-30, 30))


def fit_click_model(clicks: sparse.csr_array, share: float, draw: int, seed: Seed) -> ClickModel:
    """Run one chain. It starts without a fold of the cells, on which it is scored, and then ends on all of them.

    Hypotheses with the same `draw` hide the same fold, so that their scores can be compared in pairs.
    """
    outcomes = clicks.astype(np.int8).toarray()
    steps = int(np.clip(CELL_STEPS / outcomes.size, FEWEST_STEPS, MOST_STEPS))
    generator = seed.generator("chain", draw, str(float(share)))
    folds = seed.generator("folds", draw // FOLDS).integers(FOLDS, size=outcomes.shape, dtype=np.int8)
    partial = _posterior(np.where(folds == draw % FOLDS, np.int8(HIDDEN), outcomes), share)
    chain = partial.draws(_start(partial, generator), steps // 2, generator)
    states = list(islice(chain, 0, steps // 3, STEPS_PER_PREDICTION))
    whole = _posterior(outcomes, share)
    state = next(whole.draws(states[-1], steps // 6, generator))
    assert whole.exposure_prior
    by_user, by_item = whole.exposure_prior.multipliers(state)
    exposure = by_item * _skew(outcomes) ** share
    return ClickModel(by_user, exposure, state.logits(), _held_out_fit(partial, states, outcomes))


def _item_rates(outcomes: Array) -> Array:
    return ((outcomes == 1).sum(axis=0) + 0.5) / ((outcomes != HIDDEN).sum(axis=0) + 1)


def _skew(outcomes: Array) -> Array:
    rates = _item_rates(outcomes)
    return rates / rates.max()


def _posterior(outcomes: Array, share: float) -> Posterior:
    """If log popularity sums independent exposure and quality, `share` is the slope of log θ on it.

    That slope is fixed. What is left of each item's θ, and the level of them all, is sampled along with γ.
    """
    popularity = np.log(_skew(outcomes))
    settled = np.linalg.qr(np.column_stack([np.ones(len(popularity)), popularity]))[0]
    exposure_prior = ExposurePrior(float(np.sqrt(share * (1 - share)) * popularity.std()), settled)
    return Posterior(outcomes, Stored(np.exp(share * popularity)[None, :]), exposure_prior)


def _start(posterior: Posterior, generator: np.random.Generator) -> State:
    """Item biases that expect each item's clicks, at a random level of θ: a chain leaves it only if the log objects."""
    assert posterior.exposure_prior
    rates = _item_rates(posterior.outcomes)
    state = random_state(posterior.outcomes.shape, np.full(FACTORS + 2, 0.3), 0, generator)
    state = state._replace(user_exposure_scale=np.full(1, 0.2, np.float32))
    state.level[:] = generator.uniform(0, np.log(np.clip(HIGHEST_START / rates.max(), 1, 1 / LOWEST_START)))
    theta = posterior.theta_and_gamma(state, state.logits(), slice(0, min(len(state.users), 100)))[0].mean(axis=0)
    biases = logit(np.minimum(rates / theta, 0.7))
    state.offset[:] = biases.mean()
    state.scales[-1] = max(biases.std(), 0.1)
    state.items[:, -1] = (biases - state.offset) / state.scales[-1]
    return state


def _held_out_fit(posterior: Posterior, states: list[State], outcomes: Array) -> Array:
    by_user = np.zeros(len(outcomes))
    logits = [state.logits() for state in states]
    for rows in row_blocks(*outcomes.shape):
        probabilities = np.zeros(outcomes[rows].shape, np.float32)
        for state, state_logits in zip(states, logits, strict=True):
            theta, gamma = posterior.theta_and_gamma(state, state_logits, rows)
            probabilities += theta * gamma / len(states)
        likelihood = np.where(outcomes[rows] == 1, probabilities, 1 - probabilities).clip(1e-9)
        by_user[rows] = np.log(likelihood).sum(axis=1, where=posterior.outcomes[rows] == HIDDEN)
    return np.bincount(np.arange(len(by_user)) % USER_GROUPS, by_user)
