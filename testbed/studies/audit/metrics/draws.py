"""Audit ranking metrics computed from clicks against their values under true relevance."""

from collections.abc import Iterable
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import AfterValidator, Field
from scipy import sparse

from testbed.core.arrays import Array
from testbed.core.given import Given
from testbed.core.kinds import Distinct
from testbed.core.parallel import ordered_map
from testbed.core.seeds import Seed
from testbed.data.cells import Stored
from testbed.data.observed import Observed
from testbed.estimators.base import NEVER_EXPOSED
from testbed.estimators.needs import Needs
from testbed.estimators.propensities import Auto, KnownPropensity, Propensity
from testbed.metrics.names import Metric, NamedMetric
from testbed.metrics.ranking import Ranking, rank_credit
from testbed.metrics.weighted import Reported, Weighting, average
from testbed.models.fitted import Learned
from testbed.protocols.scoring import Scoring, evaluate
from testbed.protocols.source import Source
from testbed.protocols.splits import click_weight, hold_out
from testbed.readers.events import numbered_ids
from testbed.studies.audit.simulation.exact import moments
from testbed.studies.audit.simulation.monte_carlo import batches, dense_clicks
from testbed.studies.audit.simulation.outcomes import EstimatorInputs, Outcomes
from testbed.studies.audit.simulation.replay import DenseTheta
from testbed.studies.audit.verdicts.options import BiasStudy, Verdict
from testbed.studies.audit.verdicts.summary import Row, row_tables
from testbed.worlds.predictions import NoisyTruth, Popularity, Prediction
from testbed.worlds.world import World


def _linear_in_gains(metric: Metric) -> Metric:
    if metric.measure not in ("dcg", "recall"):
        raise ValueError(f"Only dcg@k and recall@k can be audited, not {metric}.")
    return metric


class MetricAuditOptions(BiasStudy):
    metrics: Annotated[list[Annotated[NamedMetric, AfterValidator(_linear_in_gains)]], Distinct] = [
        Metric("dcg", 10),
        Metric("recall", 10),
    ]
    """dcg@k or recall@k."""
    rankers: Annotated[list[Prediction], Distinct] = [NoisyTruth(), Popularity()]
    """Predictions, used here to rank all items."""
    estimators: Annotated[list[Weighting], Distinct] = ["naive", "ips", "snips"]
    """`snips` is IPS normalised by each user's own weights."""
    propensity: Propensity = Auto()
    """Where θ comes from."""
    test_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Audit the protocol of a log without a test file: hold out this share of each draw, against the realised gain."""
    expect: dict[str, Verdict] = {}
    """Verdicts, by label, that must hold in every row; otherwise the exit status is 1."""


def held_out_draws(
    world: World, audit: MetricAuditOptions, thetas: DenseTheta, drawn: Iterable[Array], seed: Seed
) -> tuple[Array, Array, Array]:
    """Return the draws, their target, and the plain metric on the true gains.

    Each has a row for every (ranker, metric, estimator), and the draws have a column for every replication.
    The candidates, and so the target, differ between draws. Each draw is therefore its own error plus the mean target.
    """
    assert audit.test_share
    share = audit.test_share
    scoring = Scoring(metrics=audit.metrics)
    everything = {"all": np.ones(world.items, bool)}
    rankers = [ranker.whole(world) for ranker in audit.rankers]
    gain = world.stack(lambda block: block.relevance_if_unclicked(kept=1 - share))

    def one_draw(entry: tuple[int, Array]) -> list[tuple[float, float, float]]:
        number, clicks = entry
        log = Observed(sparse.csr_array(clicks, dtype=np.float32), numbered_ids(world.users), numbered_ids(world.items))
        theta = thetas.of_draw(audit.propensity, clicks, seed.child(number))
        split = hold_out(log, Stored(theta), share, seed.child("split", number))
        trained = split.observed.clicks.toarray() > 0
        users = trained.any(axis=1)
        found = []
        for scores in rankers:
            values = evaluate(Learned(Stored(scores)), split, scoring, everything)["all"].values
            for metric in audit.metrics:
                ranking = Ranking(scores, gain, ~trained, metric.k)
                truth = ranking.unnormalised(metric)[users], ranking.available(metric)[users]
                for weighting in audit.estimators:
                    by_user = values[Reported(metric, weighting)]
                    estimate = 0.0 if np.isnan(by_user).all() else float(np.nanmean(by_user))
                    found.append((estimate, average(metric, weighting, *truth), average(metric, "naive", *truth)))
        return found

    estimates, targets, plain = np.array(list(ordered_map(one_draw, enumerate(drawn)))).T
    return estimates - targets + targets.mean(axis=1, keepdims=True), targets.mean(axis=1), plain.mean(axis=1)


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

    def on_fresh_clicks(entry: tuple[int, Array]) -> list[float]:
        number, clicks = entry
        users, items = np.nonzero(clicks)
        used = thetas.of_draw(audit.propensity, clicks, seed.child(number))
        inverse = 1 / np.maximum(used[users, items], NEVER_EXPOSED)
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
        draws = np.array(list(ordered_map(on_fresh_clicks, enumerate(drawn)))).T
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
        given = Given.NOTHING if weighting == "naive" else Needs(audit.propensity).given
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
