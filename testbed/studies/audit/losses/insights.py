"""Does a bias matter, and how good are the propensities? Exact answers that need no replications."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from testbed.core.arrays import Array
from testbed.core.parallel import ordered_map
from testbed.core.seeds import Seed
from testbed.estimators.base import NEVER_EXPOSED, Estimator, PointwiseEstimator, WeightedEstimator
from testbed.estimators.propensities import FromSample, NaiveBayes
from testbed.metrics.names import Metric
from testbed.metrics.ranking import Ranking
from testbed.studies.audit.losses.options import AuditOptions
from testbed.studies.audit.losses.passes import has_fixed_weights
from testbed.studies.audit.simulation.outcomes import EstimatorInputs, ImpressionOutcomes
from testbed.worlds.world import Block, World

LIMIT_METRIC = Metric("ndcg", 10)


def insights(world: World, audit: AuditOptions, seed: Seed) -> dict[str, pd.DataFrame]:
    inputs = EstimatorInputs.for_estimators(world, audit.estimators, seed)
    exact = [e for e in audit.estimators if isinstance(e, PointwiseEstimator) and has_fixed_weights(e)]
    weighted = [estimator for estimator in audit.estimators if estimator.uses_propensity]

    def visit(rows: slice) -> tuple[Array, list[list[float]]]:
        block = world.block(rows)
        return _limit_ndcgs(inputs, exact, block), [_propensity_sums(inputs, each, block) for each in weighted]

    by_user, by_block = zip(*ordered_map(visit, world.row_blocks), strict=True)
    limits = pd.DataFrame(np.hstack(by_user)).mean(axis=1)
    qualities = map(partial(_propensity_quality, world), weighted, map(np.array, zip(*by_block, strict=True)))
    tables = {
        "limits": pd.DataFrame({"estimator": [each.name for each in exact], "limit_ndcg": limits}),
        "propensities": pd.DataFrame(qualities),
    }
    if by_outcome := [each.name for each in weighted if isinstance(each.propensity, NaiveBayes)]:
        tables["outcome_propensities"] = pd.DataFrame({"estimator": by_outcome, "breach": _beyond_outcomes(world)})
    return {name: table for name, table in tables.items() if len(table)}


def _beyond_outcomes(world: World) -> str:
    """Name what makes a click's chance depend on more than the outcome, if anything does."""
    if world.click_noise.irrelevant:
        return "accidental clicks"
    ends = [end(world.block(rows).clicked_if_relevant) for rows in world.row_blocks for end in (np.min, np.max)]
    if not np.allclose(ends, ends[0]):
        return "uneven exposure"
    return "missed clicks" if world.click_noise.relevant < 1 else ""


def _limit_ndcgs(inputs: EstimatorInputs, estimators: list[PointwiseEstimator], block: Block) -> Array:
    """Return the nDCG@10, over all items, of the prediction with the least expected loss, as estimators × users."""
    ideal = Ranking(block.gamma, block.gamma, np.ones(block.gamma.shape, bool), LIMIT_METRIC.k)
    best = ideal.unnormalised(LIMIT_METRIC)
    found = [replace(ideal, scores=_limit(inputs, each, block)).unnormalised(LIMIT_METRIC) for each in estimators]
    return np.reshape(found, (len(found), len(best))) / np.where(best > 0, best, np.nan)


def _limit(inputs: EstimatorInputs, estimator: PointwiseEstimator, block: Block) -> Array:
    """Return the prediction with the least expected loss, E[w¹]/(E[w¹] + E[w⁰]), as users × items."""
    if estimator.needs().impressions:
        outcomes = ImpressionOutcomes.of(block)
        relevant, irrelevant = map(outcomes.expected, outcomes.weights(estimator, inputs.cells(estimator, block)))
    else:
        relevant, irrelevant = inputs.weights(estimator, block).expected(block.click_chance)
    total = _finite(relevant + irrelevant, estimator)
    best = np.divide(relevant, total, out=np.zeros_like(total), where=total > 10 * NEVER_EXPOSED)
    # No prediction passes 0 or 1. Single precision keeps rounding from breaking true ties.
    return np.clip(best, 0, 1, out=best).astype(np.float32)


def _finite(weights: Array, estimator: Estimator) -> Array:
    if not np.isfinite(weights).all():
        raise ValueError(f"The weights of '{estimator.name}' are not finite. Look for a division by zero.")
    return weights


def _propensity_sums(inputs: EstimatorInputs, estimator: Estimator, block: Block) -> list[float]:
    # A θ from a random sample aims at the θ of a relevant cell.
    aim = block.clicked_if_relevant if isinstance(estimator.propensity, FromSample) else block.theta
    truth, used = np.broadcast_arrays(aim, inputs.cells(estimator, block).theta)
    weight = inputs.weights(estimator, block).relevant_clicked if isinstance(estimator, WeightedEstimator) else 1 / used
    # Where one row stands for all users, so can their sum.
    p = block.click_chance if len(weight) > 1 else block.click_chance.sum(axis=0)
    weight = _finite(np.where(p > 0, weight, 0), estimator)
    log_errors = np.log(used[truth > 0] / truth[truth > 0])
    errors = np.array([np.abs(used - truth).sum(), log_errors @ log_errors, len(log_errors)])
    errors *= block.gamma.size / truth.size
    return [*errors, p.sum(), (p * weight).sum(), (p * weight**2).sum(), weight.max()]


def _propensity_quality(world: World, estimator: Estimator, blocks: Array) -> dict[str, object]:
    """Kish's effective number of clicks, (Σw)²/Σw², takes the sums' expectations."""
    absolute, squared_logs, exposed, clicks, weights, squared_weights, _ = blocks.sum(axis=0)
    return {
        "estimator": estimator.name,
        "propensity": "true" if estimator.propensity.name == "auto" else estimator.propensity.name,
        "mean_absolute_error": absolute / world.cells,
        "log_rmse": np.sqrt(squared_logs / exposed) if exposed else np.nan,
        "expected_clicks": clicks,
        "effective_clicks": weights**2 / squared_weights if squared_weights else 0.0,
        "largest_weight": blocks[:, -1].max(),
    }
