"""In a world, draw logs and set each estimate against the ranker's true value."""

import numpy as np
import pandas as pd
import pyarrow as pa

from testbed.core.finished import Tables
from testbed.core.intervals import interval
from testbed.data.impression_log import ImpressionLog
from testbed.data.requests import gather
from testbed.protocols.assumptions import Assumptions
from testbed.protocols.ranker_value import ESTIMATORS, Lists
from testbed.protocols.source import Source
from testbed.readers.context import Context
from testbed.readers.events import Events, numbered_ids
from testbed.readers.formats import ClickFormat
from testbed.studies.evaluate.valuation import value_rankers
from testbed.worlds.predictions import Prediction
from testbed.worlds.traffic import Visits

# The largest bias that still counts as none, as a share of the true value.
MARGIN = 0.05
ALPHA = 0.001


def audit_logs(source: Source, rankers: list[Prediction], requests: int, start: int, stop: int) -> Tables:
    policy = source.recipe._ranked
    assert policy
    world = source.world()
    visits = Visits(world, policy, requests)
    is_candidate = world.stack(lambda block: block.reach.pools if block.reach else np.ones(block.gamma.shape)) > 0
    lists = {}
    scores = {}
    for ranker in rankers:
        # Ties are settled once, for the truth and the lists alike.
        ties = world.seed.generator("ties").random(world.shape)
        order = np.lexsort((ties, -np.where(is_candidate, ranker.whole(world), -np.inf)))
        lists[ranker.name] = order[:, : policy.k].astype(np.int32)
        scores[ranker.name] = -np.argsort(order).astype(np.float32)
    rows = []
    for replication in range(start, stop):
        seed = source.stream("evaluate", replication)
        log = _as_log(pa.concat_tables(visits.log(seed)), world.shape)
        depth = len(log.request_shapes.slots)
        slates = {label: Lists.of_matrix(each[:, :depth]) for label, each in lists.items()}
        valuation = value_rankers(Assumptions(log), slates)
        for label in lists:
            by_request = visits.earnings(scores[label], seed) / np.maximum(log.requests, 1)
            weights = valuation.requests if valuation.requests.any() else log.requests
            shared = {"truth": np.average(by_request, weights=weights), "scope": valuation.scope.value}
            shared["withheld"] = str(valuation.withheld.get(label, ""))
            for name in ESTIMATORS:
                found = getattr(valuation.values[label], name).interval() if label in valuation.values else None
                ends = (found.mean, found.ci_low, found.ci_high) if found else (np.nan,) * 3
                place = {"replication": replication, "ranker": label, "estimator": name}
                rows.append(place | dict(zip(("clicks", "ci_low", "ci_high"), ends, strict=True)) | shared)
    return {"ranker_audit_draws": pd.DataFrame(rows)}


def _as_log(table: pa.Table, shape: tuple[int, int]) -> ImpressionLog:
    """Read the rows as a file's would be read, with their propensities and counts of candidates."""
    columns = {name: table[name].to_numpy() for name in table.column_names}
    positions = (columns["position"] - 1).astype(np.int16)
    context = Context(columns["request"], positions, columns["random"] == 1, None, columns["candidate_count"])
    ids = numbered_ids(shape[0]), numbered_ids(shape[1])
    details = {"propensities": columns["propensity"], "context": context, "times": columns["time"]}
    events = Events("the world's log", "", *ids, columns["user"], columns["item"], None, **details)
    return gather(events, columns["click"] == 1, *ids, ClickFormat(), None)[0]


def audit_table(draws: pd.DataFrame) -> pd.DataFrame:
    """Bias and error count every log, whether or not its figure was withheld. `coverage` counts those given."""
    rows = []
    for (point, ranker, estimator), logs in draws.groupby(["point", "ranker", "estimator"], sort=False):
        errors = ((logs.clicks - logs.truth) / logs.truth.mean()).dropna().to_numpy()
        given = logs[logs.withheld == ""]
        bias = interval(errors) if len(errors) else interval(np.array([np.nan]))
        if bias.p_value < ALPHA:
            verdict = "biased"
        else:
            verdict = "unbiased" if bias.ci_low > -MARGIN and bias.ci_high < MARGIN else "inconclusive"
        causes = logs.withheld[logs.withheld != ""]
        rows.append(
            {
                "point": point,
                "ranker": ranker,
                "estimator": estimator,
                "verdict": verdict,
                "truth": logs.truth.mean(),
                "relative_bias": bias.mean,
                "ci_low": bias.ci_low,
                "ci_high": bias.ci_high,
                "relative_rmse": np.sqrt(np.mean(errors**2)) if len(errors) else np.nan,
                "answered": len(given) / len(logs),
                "coverage": given.truth.between(given.ci_low, given.ci_high).mean(),
                "withheld": causes.mode().iloc[0] if len(causes) else "",
                "scope": logs.scope.mode().iloc[0],
            }
        )
    return pd.DataFrame(rows)
