"""Audit ranking metrics computed from clicks against their values under true relevance."""

import numpy as np
import pandas as pd

from testbed.core.arrays import Array
from testbed.core.given import Given
from testbed.core.parallel import ordered_map
from testbed.estimators.base import NEVER_EXPOSED
from testbed.estimators.propensities import KnownPropensity
from testbed.metrics.ranking import rank_credit
from testbed.metrics.weighted import average
from testbed.protocols.source import Source
from testbed.protocols.splits import click_weight
from testbed.studies.audit.metrics.held_out import held_out_draws
from testbed.studies.audit.metrics.options import MetricAuditOptions
from testbed.studies.audit.simulation.exact import moments
from testbed.studies.audit.simulation.monte_carlo import batches, dense_clicks
from testbed.studies.audit.simulation.outcomes import EstimatorInputs, Outcomes
from testbed.studies.audit.simulation.replay import DenseTheta
from testbed.studies.audit.verdicts.rows import Row, row_tables


def audit_metrics(source: Source, audit: MetricAuditOptions) -> dict[str, pd.DataFrame]:
    world = source.world()
    seed = source.stream("audit")
    inputs = EstimatorInputs.gather(world, [audit.propensity], seed)
    thetas = DenseTheta.prepare(inputs, [audit.propensity])
    credits = {
        (ranker.name, metric): rank_credit(ranker.whole(world), metric)
        for ranker in audit.rankers
        for metric in audit.metrics
    }
    keys = [(ranker, metric, weighting) for ranker, metric in credits for weighting in audit.estimators]

    def on_fresh_clicks(clicks: Array) -> list[float]:
        users, items = np.nonzero(clicks)
        inverse = 1 / np.maximum(thetas.of(audit.propensity, clicks)[users, items], NEVER_EXPOSED)
        values = []
        for ranker, metric, weighting in keys:
            gains = np.ones(len(users)) if weighting == "naive" else inverse
            found = np.bincount(users, gains * credits[ranker, metric][users, items], world.users)
            values.append(average(metric, weighting, found, np.bincount(users, gains, world.users)))
        return values

    drawn = (clicks for batch in batches(audit.replications, seed) for clicks in dense_clicks(world, batch))
    if audit.test_share:
        draws, ideals, true_metrics = held_out_draws(world, audit, thetas, drawn, seed)
    else:
        draws = np.array(list(ordered_map(on_fresh_clicks, drawn))).T
        gamma = world.gamma()
        truths = {key: ((credit * gamma).sum(axis=1), gamma.sum(axis=1)) for key, credit in credits.items()}
        ideals = np.array([average(metric, weighting, *truths[ranker, metric]) for ranker, metric, weighting in keys])
        true_metrics = np.array([average(metric, "naive", *truths[ranker, metric]) for ranker, metric, _ in keys])
    share = audit.test_share or 1.0
    chance = share * world.stack(lambda block: block.click_chance)
    theta = world.stack(lambda block: np.maximum(inputs.theta(audit.propensity, block), NEVER_EXPOSED))
    known = isinstance(audit.propensity, KnownPropensity)
    rows = []
    for (ranker, metric, weighting), values, ideal, true_metric in zip(keys, draws, ideals, true_metrics, strict=True):
        credit = credits[ranker, metric]
        jump = credit * (chance > 0) * (1 if weighting == "naive" else click_weight(theta, share))
        linear = metric.measure == "dcg" and not audit.test_share
        exact = linear and (weighting == "naive" or (weighting == "ips" and known))
        facts = moments(Outcomes(np.zeros(world.items), jump), chance).facts(
            world.users, exact, exact and not world.slates
        )
        if weighting == "snips" or (weighting == "naive" and metric.measure == "recall"):
            # Each user's value lies between 0 and 1, so heavy weights make no heavy tail.
            facts["lyapunov"] = moments(Outcomes(np.zeros(world.items), credit), chance).facts(1, False, False)[
                "lyapunov"
            ]
        facts |= {"ideal": ideal, "true_metric": true_metric}
        given = Given.NOTHING if weighting == "naive" else audit.propensity.given
        names = {"ranker": ranker, "metric": str(metric), "estimator": weighting}
        rows.append(Row(names, {**facts, **given.columns()}, values))
    tables = row_tables(rows, "metric_audit")
    return tables | ({"ranker_choice": _choices(rows)} if len(audit.rankers) > 1 else {})


def _choices(rows: list[Row]) -> pd.DataFrame:
    """How often the ranker that an estimate puts first is truly the best. A tie is shared out."""
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        groups.setdefault((row.names["metric"], row.names["estimator"]), []).append(row)
    choices = []
    for (metric, estimator), rankers in groups.items():
        truth = np.array([row.facts["true_metric"] for row in rankers])
        draws = np.array([row.draws for row in rankers])
        picked = draws == draws.max(axis=0)
        right = (truth == truth.max()) @ (picked / picked.sum(axis=0))
        best = rankers[truth.argmax()].names["ranker"]
        shares = {"picks_best": right.mean(), "picks_best_se": right.std(ddof=1) / np.sqrt(len(right))}
        choices.append({"metric": metric, "estimator": estimator, "best_ranker": best} | shares)
    return pd.DataFrame(choices)
