"""Audit ranking metrics computed from clicks against their values under true relevance."""

import numpy as np
import pandas as pd

from testbed.arrays import Array
from testbed.audit.exact import moments
from testbed.audit.monte_carlo import batches, dense_clicks
from testbed.audit.options import MetricAudit
from testbed.audit.outcomes import Knowledge, Outcomes
from testbed.audit.replay import DenseTheta
from testbed.audit.rows import Row, row_tables
from testbed.estimators.base import NEVER_EXPOSED
from testbed.estimators.propensities import KnownPropensity
from testbed.metrics.names import Metric
from testbed.metrics.ranking import discounts
from testbed.metrics.weighted import Weighting, from_weighted_gains
from testbed.parallel import ordered_map
from testbed.seeds import Seed
from testbed.worlds.world import World


def audit_metrics(world: World, audit: MetricAudit, seed: Seed) -> dict[str, pd.DataFrame]:
    knowledge = Knowledge.gather(world, [audit.propensity], seed)
    thetas = DenseTheta.prepare(knowledge, [audit.propensity])
    credits = {
        (ranker.name, metric): rank_credit(ranker.whole(world), metric)
        for ranker in audit.rankers
        for metric in audit.metrics
    }
    keys = [(ranker, metric, weighting) for ranker, metric in credits for weighting in audit.estimators]

    def evaluate(clicks: Array) -> list[float]:
        users, items = np.nonzero(clicks)
        inverse = 1 / np.maximum(thetas.of(audit.propensity, clicks)[users, items], NEVER_EXPOSED)
        values = []
        for ranker, metric, weighting in keys:
            gains = np.ones(len(users)) if weighting == "naive" else inverse
            found = np.bincount(users, gains * credits[ranker, metric][users, items], world.users)
            values.append(_average(metric, weighting, found, np.bincount(users, gains, world.users)))
        return values

    drawn = batches(audit.replications, seed)
    draws = np.array([values for batch in drawn for values in ordered_map(evaluate, dense_clicks(world, batch))]).T
    gamma, chance = world.gamma(), world.stack(lambda block: block.click_chance)
    inverse = world.stack(lambda block: 1 / np.maximum(knowledge.theta(audit.propensity, block), NEVER_EXPOSED))
    known, rows = isinstance(audit.propensity, KnownPropensity), []
    for (ranker, metric, weighting), values in zip(keys, draws, strict=True):
        credit = credits[ranker, metric]
        jump = credit * (chance > 0) * (1 if weighting == "naive" else inverse)
        exact = metric.measure == "dcg" and (weighting == "naive" or (weighting == "ips" and known))
        facts = moments(Outcomes(np.zeros(world.items), jump), chance).facts(
            world.users, exact, exact and not world.slates
        )
        if weighting == "snips" or (weighting == "naive" and metric.measure == "recall"):
            # Each user's value lies between 0 and 1, so heavy weights make no heavy tail.
            facts["lyapunov"] = moments(Outcomes(np.zeros(world.items), credit), chance).facts(1, False, False)[
                "lyapunov"
            ]
        truth = (credit * gamma).sum(axis=1), gamma.sum(axis=1)
        facts |= {"ideal": _average(metric, weighting, *truth), "true_metric": _average(metric, "naive", *truth)}
        privileges = "" if weighting == "naive" else audit.propensity.privilege
        names = {"ranker": ranker, "metric": str(metric), "estimator": weighting}
        rows.append(Row(names, {**facts, "privileges": privileges}, values))
    tables = row_tables(rows, "metric_audit")
    return tables | ({"ranker_choice": _choices(rows)} if len(audit.rankers) > 1 else {})


def rank_credit(scores: Array, metric: Metric) -> Array:
    """What each cell's gain counts for at its rank. Tied cells share their ranks' credit equally."""
    from scipy.stats import rankdata

    k = min(metric.k, scores.shape[1])
    cumulated = np.cumsum(np.append(0, discounts(k) if metric.measure == "dcg" else np.ones(k)))
    first, last = (rankdata(-scores, method, axis=1).astype(int) for method in ("min", "max"))
    return (cumulated[np.minimum(last, k)] - cumulated[np.minimum(first - 1, k)]) / (last - first + 1)


def _average(metric: Metric, weighting: Weighting, found: Array, available: Array) -> float:
    values = from_weighted_gains(metric, weighting, found, available)
    return 0.0 if np.isnan(values).all() else float(np.nanmean(values))


def _choices(rows: list[Row]) -> pd.DataFrame:
    """How often the ranker that an estimate puts first is truly the best. A tie is shared out."""
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        groups.setdefault((row.names["metric"], row.names["estimator"]), []).append(row)
    choices = []
    for (metric, estimator), rankers in groups.items():
        truth, draws = np.array([row.facts["true_metric"] for row in rankers]), np.array([row.draws for row in rankers])
        picked = draws == draws.max(axis=0)
        right = (truth == truth.max()) @ (picked / picked.sum(axis=0))
        best = rankers[truth.argmax()].names["ranker"]
        shares = {"picks_best": right.mean(), "picks_best_se": right.std(ddof=1) / np.sqrt(len(right))}
        choices.append({"metric": metric, "estimator": estimator, "best_ranker": best} | shares)
    return pd.DataFrame(choices)
