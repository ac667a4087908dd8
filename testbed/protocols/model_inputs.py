"""Whether a world or a log can meet a model's needs, and what a world tells a model beyond its clicks."""

from dataclasses import replace
from functools import partial

from testbed.core.seeds import Seed
from testbed.data.cells import Stored
from testbed.data.observed import Observed
from testbed.estimators.needs import Needs
from testbed.estimators.propensities import KnownPropensity, Propensity
from testbed.models import Model
from testbed.models.ceiling import Prior
from testbed.models.imputing import on_another_draw, why_no_imputation
from testbed.models.inputs import NAME_THEM
from testbed.protocols.dataset import Dataset
from testbed.protocols.source import Source
from testbed.protocols.splits import Gain
from testbed.worlds.world import World

NO_PROPENSITIES = "This data has no logged propensities. Use `propensity: popularity`."
NO_RANDOM_ROWS = "This needs a `test` file of randomly exposed items, beside clicks or ratings. Give one, or remove it."


def why_no_propensity(propensity: Propensity | None, dataset: Dataset) -> str | None:
    if not dataset.lacks(propensity):
        return None
    return NO_RANDOM_ROWS if propensity and propensity.random_share else NO_PROPENSITIES


def why_unusable(model: Model, source: Source) -> str | None:
    needs = model.needs()
    recipe = None if source.data else source.recipe
    if text := model._why_too_large(source.shape()):
        return text
    if needs.prior and (cause := recipe.why_no_posterior() if recipe else "real data have no known prior"):
        return f"'{model.name}' would be no ceiling here: {cause}. Remove it, or use `bayes_mf`."
    if recipe:
        return why_no_imputation(needs, recipe)
    if needs.relevance:
        return f"'{model.name}' needs the true relevance, which real data lack. Remove it."
    if needs.impressions and source.dataset.observed.impressions is None:
        return f"'{model.name}' needs impressions. {NAME_THEM}"
    if needs.sample_share and not source.dataset.can_spare_random_rows:
        return NO_RANDOM_ROWS
    return why_no_imputation(needs, None) or why_no_propensity(needs.propensity, source.dataset)


def observe_for(needs: Needs, world: World, seed: Seed, with_theta: bool = False) -> Observed:
    return world.observe(seed, with_theta or isinstance(needs.propensity, KnownPropensity), needs.impressions)


def with_privileges(observed: Observed, needs: Needs, source: Source, world: World, gain: Gain) -> Observed:
    """Add what only a world can give: γ, the prior, or an imputation that is not fitted to these clicks."""
    if needs.relevance:
        observed = replace(observed, gamma=Stored(world.gamma()))
    if needs.prior:
        observed = replace(observed, prior=Prior(source.recipe.latents(source.world_seed), gain))
    match needs.imputation_source("cross_fit"):
        case "another_draw":
            return replace(observed, imputed=on_another_draw(needs.imputer, world))
        case "prediction":
            of_block = partial(needs.imputer.matched(source.recipe).of, world, stream="imputation")
            return replace(observed, imputed=Stored(world.stack(of_block)))
    return observed
