"""Means and paired differences, with 95% intervals over replications or, if there are several, over worlds.

The frames here are wide: each has a row for every such independent observation.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from testbed.core.differences import corrected, each_against_all
from testbed.core.finished import WORLD, Tables, with_world
from testbed.core.intervals import Interval, holm, interval
from testbed.studies.base import Outputs

EXPLORATION = "feedback.exploration"
# The other metrics are shares.
COUNTS = ("clicks", "first_clicks", "regret")

Rows = Iterator[dict[str, Any]]


def summaries(runs: pd.DataFrame, audits: pd.DataFrame, outputs: Outputs) -> Tables:
    """A model with a failed loop gets no rows at that point, since averaging the survivors would flatter it."""
    runs = _without_failed(runs, outputs)
    audits = _without_failed(audits, outputs)
    tables: dict[str, list[dict[str, Any]]] = defaultdict(list)
    totals_by_point = {}
    for point, rows in runs.groupby("point"):
        values = _by_observation(rows, ["metric", "model", "round"], "value")
        totals = totals_by_point[point] = values["clicks"].T.groupby("model", sort=False).sum().T
        at_point = {
            "feedback": _by_round(values),
            "feedback_totals": _totals(values, totals),
            "feedback_differences": _gaps_by_round(values["clicks"]),
            "feedback_total_differences": _total_gaps(totals),
            "feedback_audit": _biases(audits[audits.point == point]),
        }
        for name, found in at_point.items():
            tables[name] += [{"point": point} | row for row in found]
    tables["feedback_exploration"] += _exploration(totals_by_point, outputs.swept)
    return {name: pd.DataFrame(rows) for name, rows in tables.items() if rows}


def _without_failed(rows: pd.DataFrame, outputs: Outputs) -> pd.DataFrame:
    loops = [(tags, output) for tags, output in outputs.by_task if "model" in tags]
    failed = [(tags["point"], tags["model"]) for tags, output in loops if "feedback_runs" not in output]
    return rows[~pd.MultiIndex.from_frame(rows[["point", "model"]]).isin(failed)] if failed else rows


def _by_observation(rows: pd.DataFrame, columns: list[str], value: str) -> pd.DataFrame:
    wide = rows.pivot(index=with_world(rows, "replication"), columns=columns, values=value)
    return wide.groupby(WORLD).mean() if WORLD in rows and rows[WORLD].nunique() > 1 else wide


def _mean(values: pd.Series) -> Interval:
    return interval(values.to_numpy())


def _columns(found: Interval, name: str, prefix: str = "ci") -> dict[str, float]:
    return {name: found.mean, f"{prefix}_low": found.ci_low, f"{prefix}_high": found.ci_high}


def _by_round(values: pd.DataFrame) -> Rows:
    for model, number in values["clicks"].columns:
        for metric in values.columns.unique("metric"):
            found = _mean(values[metric, model, number])
            # A t interval over a few loops can reach values that cannot occur.
            low, high = np.clip([found.ci_low, found.ci_high], 0, np.inf if metric in COUNTS else 1)
            yield {
                "model": model,
                "round": number,
                "metric": metric,
                "mean": found.mean,
                "ci_low": low,
                "ci_high": high,
            }


def _totals(values: pd.DataFrame, totals: pd.DataFrame) -> Rows:
    for model in totals:
        coverage = values["own_coverage"][model]
        clicks = _columns(_mean(totals[model]), "clicks")
        narrowing = _columns(_mean(coverage.iloc[:, -1] - coverage.iloc[:, 0]), "coverage_change", "coverage")
        first_clicks = _columns(_mean(values["first_clicks"][model].sum(axis=1)), "first_clicks", "first_clicks")
        yield {"model": model} | clicks | narrowing | first_clicks


def _gaps_by_round(clicks: pd.DataFrame) -> Rows:
    """The rounds of one pair of models are a family of comparisons."""
    for model, rival in permutations(clicks.columns.unique("model"), 2):
        gaps = {(number, rival): _mean(gap) for number, gap in (clicks[model] - clicks[rival]).items()}
        for difference in corrected(gaps):
            yield {"model": model, "baseline": rival, "round": difference.model} | difference.figures("p_value")


def _total_gaps(totals: pd.DataFrame) -> Rows:
    for difference in each_against_all(totals, lambda model, rival: _mean(totals[model] - totals[rival])):
        yield difference.row("p_value")


def _biases(rows: pd.DataFrame) -> Rows:
    """Yield biases as shares of the ideal loss.

    Holm's correction is over one round's rows with an exact bias, and separately over those without.
    """
    names = ["round", "model", "estimator", "form"]
    ideal = rows.ideal.where(rows.ideal > 0)
    rows = rows.assign(bias=rows.estimate / ideal - 1, exact=rows.expected / ideal - 1)
    exact = _by_observation(rows, names, "exact")
    families = defaultdict(list)
    for key, values in _by_observation(rows, names, "bias").items():
        bias = _mean(values)
        row = dict(zip(names, key, strict=True)) | _columns(bias, "relative_bias")
        row |= {"p_value": bias.p_value, "expected_bias": exact[key].mean()}
        families[row["round"], np.isnan(row["expected_bias"])].append(row)
    for family in families.values():
        p_values = holm(np.array([row["p_value"] for row in family]))
        yield from (row | {"p_holm": p_holm} for row, p_holm in zip(family, p_values, strict=True))


def _exploration(totals_by_point: dict[int, pd.DataFrame], swept: list[dict[str, Any]]) -> Rows:
    """Each share's clicks against those of the model's best share, among points that differ in nothing else."""
    groups: dict[tuple[Any, ...], dict[int, pd.Series]] = defaultdict(dict)
    for point, totals in totals_by_point.items():
        others = tuple(value for key, value in swept[point].items() if key != EXPLORATION)
        for model in totals if EXPLORATION in swept[point] else ():
            groups[model, others][point] = totals[model]
    for (model, _), clicks in groups.items():
        best = max(clicks, key=lambda point: clicks[point].mean())
        gaps = {(point, best): _mean(clicks[point] - clicks[best]) for point in clicks if point != best}
        for difference in corrected(gaps):
            names = {"point": difference.model, "model": model, "best": swept[best][EXPLORATION]}
            yield names | difference.figures("p_value")
