"""The audit of one world: send each estimator down the fastest route that is exact for it."""

from functools import partial

import numpy as np
import pandas as pd

from testbed.core.arrays import Array
from testbed.core.seeds import Seed
from testbed.estimators.base import Estimator, PairwiseEstimator, PointwiseEstimator
from testbed.studies.audit.losses.click_pass import (
    ClickPass,
    Key,
    has_fixed_weights,
    has_item_weights,
    sums_over_cells,
)
from testbed.studies.audit.losses.clipping import clipping_curves, has_clipping_curves
from testbed.studies.audit.losses.impression_pass import ImpressionPass
from testbed.studies.audit.losses.options import AuditOptions
from testbed.studies.audit.losses.pairwise import ideal_pair_loss, pair_sums, pair_weight_error
from testbed.studies.audit.simulation.exact import Moments
from testbed.studies.audit.simulation.monte_carlo import Batch, batches
from testbed.studies.audit.simulation.outcomes import EstimatorInputs
from testbed.studies.audit.simulation.replay import Request, replay_draws
from testbed.studies.audit.verdicts.rows import Row, row_tables
from testbed.worlds.world import World

POPULARITY_GROUPS = 5


def needs_whole_matrix(estimator: Estimator) -> bool:
    by_weights = sums_over_cells(estimator) or isinstance(estimator, PairwiseEstimator)
    return not (by_weights and (has_fixed_weights(estimator) or has_item_weights(estimator)))


def audit_losses(world: World, audit: AuditOptions, seed: Seed) -> dict[str, pd.DataFrame]:
    """Tabulate the exact facts and the raw draws. Every estimator sees the same clicks."""
    inputs = EstimatorInputs.for_estimators(world, audit.estimators, seed)
    drawn = batches(audit.replications, seed)
    rows, details = _pointwise_rows(inputs, audit, drawn)
    return row_tables(rows + _pairwise_rows(inputs, audit, drawn), "audit") | details


def _pointwise_rows(
    inputs: EstimatorInputs, audit: AuditOptions, drawn: list[Batch]
) -> tuple[list[Row], dict[str, pd.DataFrame]]:
    world = inputs.world
    estimators = [estimator for estimator in audit.estimators if not isinstance(estimator, PairwiseEstimator)]
    if not estimators:
        return [], {}
    passes = {}
    draws = dict[Key, Array]()
    clips = has_clipping_curves(world, audit)
    for shown, route in (False, partial(ClickPass, with_clipping=clips)), (True, ImpressionPass):
        routed = [estimator for estimator in estimators if estimator.needs().impressions == shown]
        if routed or (clips and not shown):
            passes[shown], routed_draws = route(inputs, audit.predictions, audit.losses, routed).run(drawn)
            draws |= routed_draws
    requests: list[Request] = [(p, loss, e) for p in audit.predictions for loss in audit.losses for e in estimators]
    if slow := [request for request in requests if needs_whole_matrix(request[2])]:
        for (prediction, loss, estimator), values in zip(slow, replay_draws(inputs, slow, drawn), strict=True):
            draws[(prediction.name, loss), estimator.name] = values
    rows, by_popularity = [], []
    for prediction, loss, estimator in requests:
        target = prediction.name, loss
        sums = passes[estimator.needs().impressions]
        ideal = sums.ideal[target]
        moments = sums.moments[target, estimator.name]
        exact = isinstance(estimator, PointwiseEstimator) and has_fixed_weights(estimator)
        names = {"prediction": prediction.name, "loss": loss, "estimator": estimator.name}
        facts = moments.facts(world.cells, exact, exact and not world.slates)
        facts |= {"ideal": ideal.sum() / world.cells}
        facts |= {"max_weight_error": sums.weight_error[estimator.name] if exact else np.nan}
        given = estimator.needs().given.columns()
        if estimator.needs().impressions:
            given["imputed_from"] = estimator.needs().imputation_source("another_draw")
        rows.append(Row(names, {**facts, **given}, draws[target, estimator.name]))
        if exact:
            by_popularity.append(_split_by_popularity(world, sums.expected_clicks, moments, ideal).assign(**names))
    details = {"clipping": clipping_curves(world, audit, passes[False].clipping)} if clips else {}
    if by_popularity:
        details["popularity_split"] = pd.concat(by_popularity, ignore_index=True)
    return rows, details


def _pairwise_rows(inputs: EstimatorInputs, audit: AuditOptions, drawn: list[Batch]) -> list[Row]:
    world = inputs.world
    rows = []
    pairs = world.cells * (world.items - 1)
    estimators = [estimator for estimator in audit.estimators if isinstance(estimator, PairwiseEstimator)]
    for prediction in audit.predictions if estimators else []:
        blocks = map(world.block, world.row_blocks)
        ideal = sum(ideal_pair_loss(block.gamma, prediction.of(world, block)) for block in blocks) / pairs
        for estimator in estimators:
            moments, totals = pair_sums(inputs, prediction, estimator, drawn)
            draws = totals / pairs
            if needs_whole_matrix(estimator):
                draws = replay_draws(inputs, [(prediction, "log", estimator)], drawn)[0]
            # In a slate even the mean is void: it multiplies two cells' expectations.
            exact = has_fixed_weights(estimator) and not world.slates
            facts = moments.facts(pairs, exact, exact) | {"ideal": ideal}
            facts["max_weight_error"] = pair_weight_error(inputs, estimator) if exact else np.nan
            names = {"prediction": prediction.name, "loss": "pairwise", "estimator": estimator.name}
            rows.append(Row(names, {**facts, **estimator.needs().given.columns()}, draws))
    return rows


def _split_by_popularity(world: World, expected_clicks: Array, moments: Moments, ideal: Array) -> pd.DataFrame:
    """Each fifth of the items' share of the exact bias and variance. Group 1 gets the most clicks."""
    groups = np.array_split(np.argsort(-expected_clicks, kind="stable"), min(POPULARITY_GROUPS, world.items))
    return pd.DataFrame(
        {
            "group": number,
            "items": len(items),
            "ideal": ideal[items].sum() / world.cells,
            "exact_bias": (moments.mean - ideal)[items].sum() / world.cells,
            "exact_variance": np.nan if world.slates else moments.variance[items].sum() / world.cells**2,
        }
        for number, items in enumerate(groups, 1)
    )
