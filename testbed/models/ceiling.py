"""The best that any method could do with a world's clicks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from testbed.core.arrays import Array
from testbed.core.seeds import Seed
from testbed.data.cells import Stored
from testbed.data.observed import Observed
from testbed.estimators.needs import Needs
from testbed.models.base import Model
from testbed.models.bayes import Steps, mean_and_variance, relevance_draws
from testbed.models.fitted import Learned
from testbed.worlds.posterior import Posterior, State, random_state
from testbed.worlds.relevance import Latents

# As a share of the posterior's variance, which is the least squared error that a method can expect.
TOLERATED_ERROR = 0.1


@dataclass(frozen=True)
class Prior:
    """The generator's prior, and the gain to aim at. The `latents` drawn from it serve only to check convergence."""

    latents: Latents
    gain: str


class Ceiling(Model, kind="ceiling"):
    """The posterior mean of the gain under the generator's own prior: the best that these clicks allow."""

    probabilities = True
    _takes_tuning = False

    steps: Steps = 3000
    """Of the sampler, burn-in included. The chain that checks it takes half as many."""
    impressions: bool = False
    """Condition on what was shown too. That is the ceiling for models that use impressions."""

    @classmethod
    def options(cls) -> dict[str, Any]:
        """Leave out `propensity`: with any θ but the true one it would be no ceiling."""
        return {name: field for name, field in super().options().items() if name != "propensity"}

    def needs(self) -> Needs:
        return replace(super().needs(), impressions=self.impressions, prior=True)

    def learn(self, observed: Observed, seed: Seed) -> Learned:
        prior: Prior = observed.prior
        users, items = map(np.arange, observed.shape)
        exposure = observed.require_theta()
        if self.impressions:
            exposure = observed.require_impressions().by_cell(observed.require_impressions().seen, len(items))
        # Click noise lowers the chance that a relevant item is clicked, just as exposure does.
        theta = observed.click_noise.relevant * exposure.grid(users, items)
        outcomes = observed.clicks.astype(np.int8).toarray()
        posterior = Posterior(outcomes, Stored(theta.astype(np.float32)), fixed_scales=True)

        def gains(start: State, steps: int, burn_in: int, name: str) -> tuple[Array, float]:
            draws = relevance_draws(posterior, start, steps, burn_in, seed.generator(name))
            if prior.gain == "realised":
                draws = (_realised(gamma, theta, posterior.outcomes) for gamma in draws)
            return mean_and_variance(draws)

        burn_in = self.steps // 5
        checking_steps = self.steps // 2
        start = _from_prior(prior.latents, seed.generator("start"))
        mean, _ = gains(start, self.steps, burn_in, "chain")
        # The truth is itself a draw from the posterior, so this chain needs no burn-in.
        check, variance = gains(_at_truth(prior.latents, start), checking_steps, 0, "check")
        disagreement = float(np.square(mean - check).mean()) / max(variance, 1e-6)
        # Two chains in equilibrium share their squared distance in inverse proportion to their lengths.
        error = disagreement * checking_steps / (checking_steps + self.steps - burn_in)
        return Learned(Stored(mean), chosen={"sampling_error": error}, converged=error <= TOLERATED_ERROR)


def _realised(gamma: Array, theta: Array, clicks: Array) -> Array:
    """Return the chance that each cell is relevant, given γ and its click. All arrays are users × items."""
    return np.where(clicks, 1, np.minimum(gamma * (1 - theta) / np.maximum(1 - theta * gamma, 1e-12), 1))


def _from_prior(latents: Latents, generator: np.random.Generator) -> State:
    users, rank = latents.tastes.shape
    items = len(latents.traits)
    scales = np.append(np.full(rank, latents.spread / np.sqrt(rank)), [0, latents.quality])
    return random_state((users, items), scales, latents.offset, generator)


def _at_truth(latents: Latents, like: State) -> State:
    """Users have no bias in the generator: theirs has the scale 0."""
    return like._replace(
        users=np.column_stack([latents.tastes, like.users[:, -1]]),
        items=np.column_stack([latents.traits, latents.appeal]),
    )
