"""The best that any method could do with a world's clicks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from testbed.core.arrays import Array
from testbed.core.costs import Size
from testbed.core.errors import InputError
from testbed.core.seeds import Seed
from testbed.data.cells import Stored
from testbed.data.observed import Observed
from testbed.estimators.privileges import TRUE_PRIOR, TRUE_THETA, Privileges
from testbed.models.base import Model
from testbed.models.bayes import Steps, mean_and_variance, relevance_draws
from testbed.models.fitted import Learned
from testbed.worlds.posterior import Posterior, State, random_state
from testbed.worlds.recipes import Recipe
from testbed.worlds.relevance import Latents

# As a share of the posterior's variance, which is the least squared error that a method can expect.
TOLERATED_ERROR = 0.1


@dataclass(frozen=True, kw_only=True)
class Briefed(Observed):
    """Observations with the generator's prior. The draw from it serves only to check convergence."""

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
        """With any θ but the true one it would be no ceiling."""
        return {name: field for name, field in super().options().items() if name != "propensity"}

    def privileges(self) -> str:
        return str(Privileges.of(TRUE_THETA, TRUE_PRIOR))

    @property
    def needs_impressions(self) -> bool:
        return self.impressions

    def why_unusable(self, recipe: Recipe | None) -> str | None:
        cause = recipe.why_no_posterior() if recipe else "real data have no known prior"
        return cause and f"'{self.name}' would be no ceiling here: {cause}. Remove it, or use `bayes_mf`."

    def briefed(self, observed: Observed, recipe: Recipe, world_seed: int, gain: str) -> Observed:
        return Briefed(**vars(observed), latents=recipe.latents(world_seed), gain=gain)

    def estimates_relevance(self, gain: str) -> bool:
        return gain == "fresh"

    def learn(self, observed: Observed, seed: Seed) -> Learned:
        if not isinstance(observed, Briefed):
            raise InputError(f"'{self.name}' needs the generator's prior, which only a benchmark on a world provides.")
        users, items = map(np.arange, observed.shape)
        exposure = observed.propensities()
        if self.impressions:
            exposure = observed.shown().by_cell(observed.shown().seen, len(items))
        # A missed click is one more way for a relevant item to go unseen.
        theta = observed.click_noise.relevant * exposure.grid(users, items)
        posterior = Posterior(observed.clicks.astype(np.int8).toarray(), Stored(theta.astype(np.float32)), None, True)

        def gains(start: State, steps: int, burn_in: int, name: str) -> tuple[Array, float]:
            draws = relevance_draws(posterior, start, steps, burn_in, seed.generator(name))
            if observed.gain == "realised":
                draws = (_realised(gamma, theta, posterior.outcomes) for gamma in draws)
            return mean_and_variance(draws)

        burn_in, checking_steps = self.steps // 5, self.steps // 2
        start = _from_prior(observed.latents, seed.generator("start"))
        mean, _ = gains(start, self.steps, burn_in, "chain")
        # The truth is itself a draw from the posterior, so this chain needs no burn-in.
        check, variance = gains(_at_truth(observed.latents, start), checking_steps, 0, "check")
        disagreement = float(np.square(mean - check).mean()) / max(variance, 1e-6)
        # Two chains in equilibrium share their squared distance in inverse proportion to their lengths.
        error = disagreement * checking_steps / (checking_steps + self.steps - burn_in)
        return Learned(Stored(mean), chosen={"sampling_error": error}, converged=error <= TOLERATED_ERROR)

    def _fitting_memory(self, size: Size) -> float:
        return super()._fitting_memory(size) + 80 * size.cells + 8 * size.resident

    def _passes_over_cells(self) -> int:
        return self.steps * 3 // 2


def _realised(gamma: Array, theta: Array, clicks: Array) -> Array:
    """The chance that a cell is relevant, given γ and whether it was clicked."""
    return np.where(clicks, 1, np.minimum(gamma * (1 - theta) / np.maximum(1 - theta * gamma, 1e-12), 1))


def _from_prior(latents: Latents, generator: np.random.Generator) -> State:
    (users, rank), items = latents.tastes.shape, len(latents.traits)
    scales = np.append(np.full(rank, latents.spread / np.sqrt(rank)), [0, latents.quality])
    return random_state((users, items), scales, latents.offset, generator)


def _at_truth(latents: Latents, like: State) -> State:
    """Users have no bias in the generator: theirs has the scale 0."""
    return like._replace(
        users=np.column_stack([latents.tastes, like.users[:, -1]]),
        items=np.column_stack([latents.traits, latents.appeal]),
    )
