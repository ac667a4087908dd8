"""Is the advice on logs of impressions right? Each log comes from a random world, whose γ can contradict it."""

import json
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa

import testbed
from benchmarks.common import each_case
from benchmarks.results.markdown import table
from testbed.core.parallel import use_threads
from testbed.core.seeds import Seed
from testbed.metrics.names import Metric
from testbed.metrics.ranking import Ranking
from testbed.models import ClippedRelMF, RelMF
from testbed.models.tuning import tune
from testbed.protocols import dataset
from testbed.protocols.options import Data
from testbed.protocols.propensity_checks import Fit
from testbed.studies.advice.result import AdviceResult, Decision, floor_label
from testbed.studies.advice.study import SOLVER, Advice
from testbed.studies.impressions.study import ImpressionsResult
from testbed.worlds import Synthetic
from testbed.worlds.traffic import impression_tables

# The method was designed on seeds below this.
FIRST_SEED = 1000
IMPRESSIONS, LARGE = 1_000_000, 0.05
# By what the log has: the columns that are dropped, and how many logs are tried.
LOGS = {
    "random rows and propensities": ([], 24),
    "random rows alone": (["propensity"], 8),
    "propensities alone": (["random", "position"], 8),
}


def random_world(seed: int, with_positions: bool) -> Synthetic:
    draw = np.random.default_rng(seed).uniform
    relevance = {"mean": draw(0.15, 0.35), "spread": draw(1, 2.5), "quality": draw(0, 1.5)}
    exposure = {"kind": "ranked", "k": int(draw(5, 11)), "exploration": 0.05, "noise": draw(0.3, 1.4) ** 2}
    exposure |= {"power": max(0, draw(-1, 1.5)), "examination": draw(0, 1) * with_positions}
    return Synthetic(users=int(500 * 10 ** draw()), items=int(draw(40, 81)), relevance=relevance, exposure=exposure)


def trial(seed: int, kind: str) -> dict:
    warnings.simplefilter("ignore")
    dropped = LOGS[kind][0]
    recipe = random_world(seed, "position" not in dropped)
    world, requests = recipe.build(seed), round(IMPRESSIONS / recipe.users / recipe.exposure.k)
    log = pa.concat_tables(impression_tables(world, requests, Seed(seed))).drop_columns([*dropped, "time"])
    rows = log.to_pandas()
    if "position" in dropped:
        # Slates without positions get no advice from propensities alone, so each row becomes a request.
        rows = rows.assign(request=np.arange(len(rows)), propensity=rows.propensity / recipe.exposure.k)
    data = Data(train=rows)
    results = testbed.run({"seed": seed, "data": data, "advice": {}}, jobs=1)
    assert not results.problems, results.problems

    models = {model.name: model for model in Advice().models} | {floor_label(0): RelMF(**SOLVER)}
    for floor in Advice().floors:
        models[floor_label(floor)] = models[f"IPS, {floor_label(floor)}"] = ClippedRelMF(floor=floor, **SOLVER)
    observed, everything = dataset.load(data).observed, np.ones(world.shape, bool)

    @cache
    def truth(label: str, measure: str = "ndcg") -> float:
        """Of a new fit to the whole log, at the advised settings."""
        with use_threads(1):
            learned = tune(models[label], observed, Seed(seed + 1), chosen=advised[label])
        scores = learned.values.grid(*map(np.arange, world.shape))
        return Ranking(scores, world.gamma(), everything, 10).per_user(Metric(measure, 10)).mean()

    if results.advice.withheld.any():
        return {"log": kind, "withheld": True, "gain": np.nan} | dict.fromkeys(("large", "decides", "wrong"), False)
    advised = {row.model: json.loads(row.chosen) for row in results.advice.itertuples()}
    gaps, advice = results.advice_differences.query("question == 'overall'"), AdviceResult(results._run)
    training, check = advice.answer(), ImpressionsResult(results._run).check

    gain = max(map(truth, gaps.model)) - truth(training.baseline)
    # Advice is wrong if a lead that it calls clear is none, or if it denies a large gain.
    is_hidden = training.outcome == Decision.LEVEL and gain > LARGE
    is_wrong = is_hidden or any(truth(training.leader) <= truth(rival) for rival in training.beaten)
    dcg = {label: truth(label, "dcg") for label in advised}
    return {
        "log": kind,
        "withheld": False,
        "gain": gain,
        "large": abs(gain) > LARGE,
        "decides": training.outcome in (Decision.BEATEN, Decision.BEST),
        "wrong": is_wrong,
        "intervals hold": (gaps.model.map(dcg) - gaps.baseline.map(dcg)).between(gaps.ci_low, gaps.ci_high).mean(),
        "false alarm": bool(check and check.fit != Fit.CONSISTENT),
    }


def markdown_table() -> str:
    kinds = [kind for kind, (_, count) in LOGS.items() for _ in range(count)]
    trials = pd.DataFrame(each_case(trial, list(enumerate(kinds, FIRST_SEED))))
    return table(
        [
            {
                "The log has": kind.capitalize(),
                "Logs": len(logs),
                "Withheld": logs.withheld.sum(),
                "Wrong": logs.wrong.sum(),
                f"True gain or loss over {LARGE}": logs.large.sum(),
                "Of those, decided": (logs.large & logs.decides).sum(),
                "Intervals of differences that hold": f"{logs['intervals hold'].mean():.0%}",
                "False alarms on propensities": logs["false alarm"].sum(),
            }
            for kind, logs in trials.groupby("log", sort=False)
        ]
    )
