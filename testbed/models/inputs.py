"""Give a model exactly what it needs, out of what was observed."""

from dataclasses import replace

from testbed.core.errors import InputError
from testbed.core.seeds import Seed
from testbed.data.cells import CellValues
from testbed.data.impressions import Impressions
from testbed.data.observed import Observed
from testbed.estimators.needs import IfLogged, Needs
from testbed.models.imputing import on_this_draw

NAME_THEM = (
    "A log has them if it keeps the rows without a click, and `columns` names its request, position or random. "
    "Ratings have them under `feedback: ratings`."
)


def model_inputs(needs: Needs, observed: Observed, seed: Seed, name: str) -> Observed:
    """Work out θ and ĝ, and take away whatever the model called `name` did not ask for."""
    _require(needs, observed, name)
    source = needs.propensity
    share = needs.random_share
    theta = source.resolve(source.own_copy(observed), Seed(seed.root)) if source else None
    observed = replace(
        observed,
        theta=theta,
        theta_is_estimated=bool(source and source._reads_clicks(observed)),
        impressions=_impressions(needs, observed, theta),
        gamma=observed.gamma if needs.relevance else None,
        prior=observed.prior if needs.prior else None,
        random_sample=observed.random_sample and (observed.random_sample.first(share) if share else None),
    )
    if (fitted_on := needs.imputation_source("cross_fit")) in ("cross_fit", "same_draw"):
        return replace(observed, imputed=on_this_draw(needs.imputer, observed, seed, fitted_on == "cross_fit"))
    return observed


def _require(needs: Needs, observed: Observed, name: str) -> None:
    if needs.relevance and observed.gamma is None:
        raise InputError(f"'{name}' needs the true relevance, which only a benchmark on a world provides.")
    if needs.prior and observed.prior is None:
        raise InputError(f"'{name}' needs the generator's prior, which only a benchmark on a world provides.")
    if needs.impressions and observed.impressions is None:
        raise InputError(f"'{name}' needs impressions. Use `world.observe(with_impressions=True)`. {NAME_THEM}")
    if needs.imputation_source("cross_fit") in ("prediction", "another_draw") and observed.imputed is None:
        raise InputError(f"Only a benchmark on a world can provide the `imputation` of '{name}'. Cross-fit a model.")


def _impressions(needs: Needs, observed: Observed, theta: CellValues | None) -> Impressions | None:
    """The rows that the model gets, each with the θ that it uses."""
    rows = observed.impressions
    if rows is None or needs.if_logged == IfLogged.USE_IN_PLACE_OF_THETA:
        return rows
    if theta is not None and theta is not observed.theta:
        # An estimated θ is for the whole log, so it cannot weight single requests.
        return replace(rows, theta=theta.pairs(rows.users, rows.items)) if needs.impressions else None
    return rows if needs.impressions or needs.if_logged == IfLogged.WEIGHT_EACH_CLICK else None
