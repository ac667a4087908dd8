"""The audit of one world: send each estimator down the fastest route that is exact for it."""

from functools import partial, reduce
from operator import add

import numpy as np
import pandas as pd
from scipy import sparse

from testbed.core.arrays import Array
from testbed.core.parallel import ordered_map
from testbed.core.seeds import Seed
from testbed.estimators.base import Estimator, PairwiseEstimator, PointwiseEstimator
from testbed.estimators.losses import pair_losses
from testbed.studies.audit.losses.clipping import clipping_curves, has_clipping_curves
from testbed.studies.audit.losses.options import AuditOptions
from testbed.studies.audit.losses.passes import (
    ClickPass,
    ImpressionPass,
    Key,
    has_fixed_weights,
    has_item_weights,
    sums_over_cells,
)
from testbed.studies.audit.simulation.monte_carlo import Batch, batches
from testbed.studies.audit.simulation.outcomes import EstimatorInputs, Moments, OutcomeWeights
from testbed.studies.audit.simulation.replay import Request, replay_draws
from testbed.studies.audit.verdicts.summary import Row, row_tables
from testbed.worlds.predictions import Prediction
from testbed.worlds.world import Block, World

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
            # Cells of a slate are dependent, so the exact mean, a product of two expectations, does not hold.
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


def ideal_pair_loss(gamma: Array, prediction: Array) -> float:
    """Sum γᵢ(1−γⱼ)ℓᵢⱼ over users and pairs. Both arrays are users × items."""
    return sum(
        relevance @ pair_losses(predicted) @ (1 - relevance)
        for relevance, predicted in zip(gamma, prediction, strict=True)
    )


def pair_weight_error(inputs: EstimatorInputs, estimator: PairwiseEstimator) -> float:
    """The largest |E[w¹ᵢw⁰ⱼ] − γᵢ(1−γⱼ)|. Zero means unbiased for every prediction."""
    largest = 0.0
    for block in map(inputs.world.block, inputs.world.row_blocks):
        expected = inputs.weights(estimator, block).expected(block.click_chance)
        for first, second, gamma in zip(*expected, block.gamma, strict=True):
            errors = np.abs(np.outer(first, second) - np.outer(gamma, 1 - gamma))
            np.fill_diagonal(errors, 0)
            largest = max(largest, errors.max())
    return largest


def pair_sums(
    inputs: EstimatorInputs, prediction: Prediction, estimator: PairwiseEstimator, batches: list[Batch]
) -> tuple[Moments, Array]:
    """Exact moments of the summed loss for independent cells, and its value in each replication."""
    parts = list(ordered_map(partial(_block_sums, inputs, prediction, estimator, batches), inputs.world.row_blocks))
    return reduce(add, (moments for moments, _ in parts)), reduce(add, (totals for _, totals in parts))


def _block_sums(
    inputs: EstimatorInputs, prediction: Prediction, estimator: PairwiseEstimator, batches: list[Batch], rows: slice
) -> tuple[Moments, Array]:
    block = inputs.world.block(rows)
    weights = inputs.weights(estimator, block).possible(block.click_chance)
    clicks = [_clicks_by_user(block, batch) for batch in batches]
    moments = []
    totals = np.zeros(sum(batch.size for batch in batches))
    for user, predicted in enumerate(prediction.of(inputs.world, block)):
        losses = pair_losses(predicted)
        user_weights = OutcomeWeights(*(weight[user] for weight in weights))
        moments.append(_user_moments(losses, user_weights, block.click_chance[user]))
        drawn = [
            by_user[user * batch.size : (user + 1) * batch.size] for by_user, batch in zip(clicks, batches, strict=True)
        ]
        totals += np.concatenate([_user_losses(losses, user_weights, part.toarray()) for part in drawn])
    return reduce(add, moments), totals


def _clicks_by_user(block: Block, batch: Batch) -> sparse.csr_array:
    """Draw the clicks, with a row for each (user, replication) and a column for each item."""
    users, items = block.gamma.shape
    cell, item, replication = (
        np.concatenate(column).astype(np.int32) for column in zip(*batch.draw(block), strict=True)
    )
    row = cell // items * batch.size + replication
    return sparse.csr_array((np.ones(len(cell), bool), (row, item)), (users * batch.size, items))


def _user_losses(losses: Array, weights: OutcomeWeights, clicks: Array) -> Array:
    first = np.where(clicks, weights.relevant_clicked, weights.relevant_unclicked)
    second = np.where(clicks, weights.irrelevant_clicked, weights.irrelevant_unclicked)
    return np.einsum("ri,ri->r", first @ losses, second)


def _user_moments(losses: Array, weights: OutcomeWeights, p: Array) -> Moments:
    """With Z = Y − p, the loss is its mean + Σ linearᵢZᵢ + Σ_{i<j} crossᵢⱼZᵢZⱼ, all terms uncorrelated."""
    first, second = weights.expected(p)
    first_jump, second_jump = weights.jumps
    linear = np.abs(first_jump * (losses @ second) + second_jump * (first @ losses))
    cross = first_jump[:, None] * losses * second_jump
    cross = np.abs(cross + cross.T)
    spread = p * (1 - p)
    skew = spread * (p**2 + (1 - p) ** 2)
    variance = spread @ linear**2 + spread @ cross**2 @ spread / 2
    third = skew @ linear**3 + skew @ (cross * cross**2) @ skew / 2
    # Only whole users are independent, so the bound on one term is a bound on one user's loss.
    max_jump = linear.sum() + cross.sum() / 2
    return Moments(*np.array([[first @ losses @ second], [variance], [third], [max_jump]]))
