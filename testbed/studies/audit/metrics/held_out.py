"""Put each draw of clicks through the very protocol that a log without a test file gets."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from testbed.core.arrays import Array
from testbed.core.parallel import ordered_map
from testbed.core.seeds import Seed
from testbed.data.cells import Stored
from testbed.data.observed import Observed
from testbed.metrics.ranking import Ranking
from testbed.metrics.weighted import Reported, average
from testbed.models.fitted import Learned
from testbed.protocols.scoring import Scoring, evaluate
from testbed.protocols.splits import hold_out
from testbed.readers.events import numbered_ids
from testbed.studies.audit.metrics.options import MetricAuditOptions
from testbed.studies.audit.simulation.replay import DenseTheta
from testbed.worlds.world import World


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
        split = hold_out(log, Stored(thetas.of(audit.propensity, clicks)), share, seed.child("split", number))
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
