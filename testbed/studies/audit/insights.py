"""Does a bias matter, and how good are the propensities? Exact answers that need no replications."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from testbed.arrays import Array
from testbed.estimators.base import NEVER_EXPOSED, Estimator, PointwiseEstimator, WeightedEstimator
from testbed.estimators.pointwise import IPS, ClippedIPS
from testbed.metrics.names import Metric
from testbed.metrics.ranking import Ranking
from testbed.parallel import ordered_map
from testbed.seeds import Seed
from testbed.simulation.outcomes import EstimatorInputs
from testbed.simulation.shown_outcomes import ShownOutcomes
from testbed.studies.audit.clipping import clipping_curves
from testbed.studies.audit.pointwise import has_fixed_weights
from testbed.worlds.world import World

if TYPE_CHECKING:
    from testbed.studies.audit.study import Audit

LIMIT_METRIC = Metric("ndcg", 10)


def insights(world: World, audit: "Audit", seed: Seed) -> dict[str, pd.DataFrame]:
    inputs = EstimatorInputs.for_estimators(world, audit.estimators, seed)
    exact = [e for e in audit.estimators if isinstance(e, PointwiseEstimator) and has_fixed_weights(e)]
    weighted = [estimator for estimator in audit.estimators if estimator.uses_propensity]
    tables = {
        "limits": pd.DataFrame({"estimator": e.name, "limit_ndcg": limit_ndcg(inputs, e)} for e in exact),
        "propensities": pd.DataFrame(_propensity_quality(inputs, estimator) for estimator in weighted),
    }
    if not world.slates and any(isinstance(estimator, IPS | ClippedIPS) for estimator in audit.estimators):
        tables["clipping"] = clipping_curves(world, audit)
    return {name: table for name, table in tables.items() if len(table)}


def limit_ndcg(inputs: EstimatorInputs, estimator: PointwiseEstimator) -> float:
    """The nDCG@10, over all items, of the prediction that minimises the expected loss: E[w¹]/(E[w¹] + E[w⁰])."""

    def block_values(rows: slice) -> Array:
        block = inputs.world.block(rows)
        if estimator.needs_impressions:
            outcomes = ShownOutcomes.of(block)
            relevant, irrelevant = map(outcomes.expected, outcomes.weights(estimator, inputs.cells(estimator, block)))
        else:
            relevant, irrelevant = inputs.weights(estimator, block).expected(block.click_chance)
        total = _finite(relevant + irrelevant, estimator)
        best = np.divide(relevant, total, out=np.zeros_like(total), where=total > 10 * NEVER_EXPOSED)
        # No prediction passes 0 or 1. Single precision keeps rounding from breaking true ties.
        scores = np.clip(best, 0, 1).astype(np.float32)
        return Ranking(scores, block.gamma, np.ones(best.shape, bool), LIMIT_METRIC.k).per_user(LIMIT_METRIC)

    return float(pd.Series(np.concatenate(list(ordered_map(block_values, inputs.world.row_blocks)))).mean())


def _finite(weights: Array, estimator: Estimator) -> Array:
    if not np.isfinite(weights).all():
        raise ValueError(f"The weights of '{estimator.name}' are not finite. Look for a division by zero.")
    return weights


def _propensity_quality(inputs: EstimatorInputs, estimator: Estimator) -> dict[str, object]:
    """Kish's effective number of clicks, (Σw)²/Σw², takes the sums' expectations."""

    def block_sums(rows: slice) -> list[float]:
        block = inputs.world.block(rows)
        p, truth = block.click_chance, np.broadcast_to(block.theta, block.gamma.shape)
        used = np.broadcast_to(inputs.cells(estimator, block).theta, p.shape)
        weight = (
            inputs.weights(estimator, block).relevant_clicked if isinstance(estimator, WeightedEstimator) else 1 / used
        )
        weight = _finite(np.where(p > 0, weight, 0), estimator)
        log_errors = np.log(used[truth > 0] / truth[truth > 0])
        errors = np.abs(used - truth).sum(), log_errors @ log_errors, len(log_errors)
        return [*errors, p.sum(), (p * weight).sum(), (p * weight**2).sum(), weight.max()]

    blocks = np.array(list(ordered_map(block_sums, inputs.world.row_blocks)))
    absolute, squared_logs, exposed, clicks, weights, squared_weights, _ = blocks.sum(axis=0)
    return {
        "estimator": estimator.name,
        "propensity": "true" if estimator.propensity.name == "auto" else estimator.propensity.name,
        "mean_absolute_error": absolute / inputs.world.cells,
        "log_rmse": np.sqrt(squared_logs / exposed) if exposed else np.nan,
        "expected_clicks": clicks,
        "effective_clicks": weights**2 / squared_weights if squared_weights else 0.0,
        "largest_weight": blocks[:, -1].max(),
    }
