from itertools import islice

import numpy as np
import pytest
from scipy.special import expit

from testbed.data.cells import Stored
from testbed.worlds.posterior import Posterior, State, random_state


def test_the_gradient_matches_differences_of_the_literal_likelihood():
    generator = np.random.default_rng(0)
    outcomes, given = generator.integers(0, 2, (7, 5), dtype=np.int8), generator.uniform(0.1, 0.5, (7, 5))
    state = random_state((7, 5), np.array([0.9, 0.4, 0.7, 0.5]), -0.3, generator)

    def log_likelihood(s):
        logits = np.einsum("uk,k,ik->ui", s.users[:, :2], s.scales[:2], s.items[:, :2])
        logits += s.offset + s.scales[2] * s.users[:, 2:] + s.scales[3] * s.items[:, 2]
        chance = given * expit(logits)
        return np.log(np.where(outcomes == 1, chance, 1 - chance)).sum()

    gradient = Posterior(outcomes, Stored(given)).gradient(state)
    exact = State(*(part.astype(float) for part in state))
    for name, part in exact._asdict().items():
        nudge = 1e-6 * generator.normal(size=part.shape)
        change = log_likelihood(exact._replace(**{name: part + nudge})) - log_likelihood(exact)
        assert (getattr(gradient, name) * nudge).sum() == pytest.approx(change, rel=2e-3), name


def test_draws_match_importance_sampling_from_the_prior():
    generator = np.random.default_rng(0)
    outcomes, theta = np.int8([[1, 0, 1], [1, 0, 0]]), np.array([[0.3, 1, 0.8]])
    users, items = generator.normal(size=(200_000, 2, 1, 2)), generator.normal(size=(200_000, 1, 3, 2))
    gamma = expit(1.5 * users[..., 0] * items[..., 0] + 0.5 * users[..., 1] + items[..., 1] - 0.5)
    weights = np.where(outcomes == 1, theta * gamma, 1 - theta * gamma).prod(axis=(1, 2))

    posterior = Posterior(outcomes, Stored(theta), fixed_scales=True)
    chain = posterior.draws(random_state((2, 3), np.array([1.5, 0.5, 1]), -0.5, generator), 200, generator)
    drawn = np.array([expit(s.logits().grid(np.arange(2), np.arange(3))) for s in islice(chain, 0, 10_000, 4)])
    for power in 1, 2:
        assert (drawn**power).mean(axis=0) == pytest.approx(np.average(gamma**power, 0, weights), abs=0.025)
