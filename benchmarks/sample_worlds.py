"""Worlds of several forms, in which to try a random sample. Only the logistic form is like the package's own."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from testbed.metrics.names import Metric
from testbed.metrics.ranking import Ranking
from testbed.worlds import World

FORMS = "logistic", "exponential", "clusters"
POLICIES = "uniform", "alone", "tail", "lognormal", "follows quality"
ROWS_AN_ITEM = 10, 20, 50, 100


def relevance(form, users, items, generator, quality=1.0):
    appeal = quality * generator.standard_normal(items)
    if form == "clusters":
        is_own = generator.integers(6, size=(users, 1)) == generator.integers(6, size=items)
        return np.minimum(np.where(is_own, 0.55, 0.08) * np.exp(0.7 * appeal), 1)
    tastes = generator.standard_normal((users, 6)) @ generator.standard_normal((6, items)) / np.sqrt(6)
    if form == "logistic":
        return expit(2 * tastes + 1.5 * appeal - 1.7)
    return np.minimum(0.12 * np.exp(tastes + appeal), 1)


def exposure(policy, gamma, generator):
    """θ for each item."""
    items = gamma.shape[1]
    if policy == "uniform":
        return np.full(items, generator.uniform(0.1, 0.5))
    if policy in ("alone", "tail"):
        return np.arange(1.0, items + 1) ** -generator.uniform(0.25, 1)
    logs = generator.uniform(0.3, 1.2) * generator.standard_normal(items)
    if policy == "follows quality":
        logs = logs / 2 + generator.uniform(0.3, 1) * np.log(gamma.mean(axis=0))
    return np.exp(logs - logs.max())


@dataclass(frozen=True)
class Case:
    world: World
    form: str
    policy: str
    is_sparse: bool
    rows_an_item: int

    @property
    def sample_share(self):
        return self.rows_an_item / self.world.users

    @property
    def true_share(self):
        """One less the slope of a Poisson regression of items' mean γ on the log of their true click rate."""
        means, logs = self.world.gamma().mean(axis=0), np.log(self.world.item_click_rates)

        def misfit(slope):
            return np.average(logs, weights=means) - np.average(logs, weights=np.exp(slope * logs))

        return 1 - brentq(misfit, -5, 5)


def random_case(seed):
    """Under the policy `alone`, items hardly differ in quality, so nearly all of the skew is exposure."""
    generator = np.random.default_rng(seed)
    form, policy = FORMS[seed % len(FORMS)], POLICIES[seed % len(POLICIES)]
    users, items = generator.integers(600, 2001), generator.integers(60, 251)
    gamma = relevance(form, users, items, generator, 0 if policy == "alone" else generator.uniform(0.4, 1))
    theta = np.tile(exposure(policy, gamma, generator), (users, 1))
    if generator.random() < 0.3:
        theta *= np.arange(1.0, users + 1)[:, None] ** -0.15
    if is_sparse := generator.random() < 0.3:
        theta *= min(generator.uniform(1, 4) / np.median((theta * gamma).sum(axis=0)), 1)
    return Case(World.from_arrays(theta, gamma), form, policy, is_sparse, int(generator.choice(ROWS_AN_ITEM)))


def fixed_case(form, power, seed):
    """1,000 × 150, with θ = rank^−power, or 0.2 if the power is 0."""
    gamma = relevance(form, 1000, 150, np.random.default_rng(seed), quality=0.7)
    theta = np.arange(1.0, 151) ** -power if power else 0.2
    return World.from_arrays(np.broadcast_to(theta, gamma.shape), gamma)


def ndcg_by_gamma(scores, world, observed, measure="ndcg"):
    """At 10, among each user's unclicked items."""
    ranking = Ranking(scores.grid(*map(np.arange, world.shape)), world.gamma(), observed.clicks.toarray() == 0, 10)
    return np.nanmean(ranking.per_user(Metric(measure, 10)))
