"""Is `testbed evaluate` right on logs as production leaves them: by request, with rewards, weights, arms and rounds?"""

import warnings

import numpy as np
import pandas as pd

import testbed
from benchmarks.common import each_case
from benchmarks.production_simulator import simulate
from benchmarks.results.markdown import table

# The method was designed on seeds below this.
FIRST_SEED = 1000
LOGS = 400


def trial(seed: int) -> dict:
    warnings.simplefilter("ignore")
    case = simulate(seed)
    results = testbed.evaluate(case.log, case.rankers, **case.options)
    assert not results.problems, (seed, results.problems)
    columns = ["reward", "reward_low", "reward_high"] if "reward" in case.options else ["clicks", "ci_low", "ci_high"]
    values = results.ranker_value.set_index("ranker")[columns].set_axis(["value", "ci_low", "ci_high"], axis=1)
    # An answer for some of the time is held to the truth of that time.
    period = results.logging_policy.iloc[0]
    requests = case.truth[case.truth.time.between(float(period.since or "-inf"), float(period.until or "inf"), "left")]
    truth = requests.mean(numeric_only=True)
    given = values.dropna()
    row = {
        "seed": seed,
        "features": case.features,
        "meets": case.meets_assumptions,
        "answered": len(given) == len(values),
        "withheld": sorted(set(results.ranker_value.withheld) - {""}),
        "period": "latest" if period.since else "earlier" if period.until else "",
        "values": len(given),
        "values held": truth[given.index].between(given.ci_low, given.ci_high).sum(),
        "margin": ((given.ci_high - given.ci_low) / 2 / given.value).mean(),
    }
    row |= judged(results.get("ranker_differences"), lambda gap, label: truth.get(label, np.nan), "gaps")
    if "by" in case.options:
        by_segment = requests.groupby("device").mean(numeric_only=True).rename(index=str)
        row |= judged(
            results.get("ranker_slices"), lambda gap, label: by_segment.loc[gap.segment].get(label, np.nan), "segments"
        )
    return row


def judged(gaps: pd.DataFrame | None, truth_of, name: str) -> dict:
    if gaps is None:
        return {}
    true = [truth_of(gap, gap.ranker) - truth_of(gap, gap.baseline) for gap in gaps.itertuples()]
    gaps = gaps.assign(true=true).dropna(subset=["true", "difference"])
    clear = gaps[gaps.verdict.isin(["better", "worse"])]
    return {
        name: len(gaps),
        f"{name} held": gaps.true.between(gaps.ci_low, gaps.ci_high).sum(),
        f"{name} clear": len(clear),
        f"{name} wrong": (clear.true * clear.difference <= 0).sum(),
    }


def summary(found: pd.DataFrame) -> str:
    def share(logs: pd.DataFrame, name: str) -> str:
        return f"{logs[f'{name} held'].sum() / logs[name].sum():.1%} of {logs[name].sum():,.0f}"

    def wrong(logs: pd.DataFrame, name: str) -> str:
        return f"{logs[f'{name} wrong'].sum():.0f} of {logs[f'{name} clear'].sum():.0f}"

    groups = {"All": found, "Meet the assumptions": found[found.meets], "Have a breach": found[~found.meets]}
    columns = {
        title: {
            "Logs": len(logs),
            "Answered in full": f"{logs.answered.mean():.1%}",
            "Answered for a part of the time": (logs.period[logs.answered] != "").sum(),
            "Intervals of values that hold the truth": share(logs, "values"),
            "Intervals of differences that hold it": share(logs, "gaps"),
            "The same in segments": share(logs, "segments"),
            "Clear differences with the wrong sign": wrong(logs, "gaps"),
            "Those in segments": wrong(logs, "segments"),
            "Median margin of a value": f"±{logs.margin.median():.0%}",
        }
        for title, logs in groups.items()
    }
    return table(pd.DataFrame(columns).rename_axis("Logs that").reset_index())


def markdown_table() -> str:
    return summary(pd.DataFrame(each_case(trial, [(seed,) for seed in range(FIRST_SEED, FIRST_SEED + LOGS)])))
