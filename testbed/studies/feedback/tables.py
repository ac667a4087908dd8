"""Means and paired differences, with 95% intervals over replications or, if there are several, over worlds."""

from dataclasses import asdict
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from testbed.core.finished import WORLD, Tables, with_world
from testbed.core.intervals import holm, interval
from testbed.studies.base import Outputs

EXPLORATION = "feedback.exploration"


def summaries(runs: pd.DataFrame, audits: pd.DataFrame, outputs: Outputs) -> Tables:
    """A model with a failed loop gets no rows at that point, since averaging the survivors would flatter it."""
    if not (failed := _failed(outputs)).empty:
        runs, audits = (own[~pd.MultiIndex.from_frame(own[["point", "model"]]).isin(failed)] for own in (runs, audits))
    if runs.empty:
        return {}
    by_point = {point: _by_unit(own, ["metric", "model", "round"], "value") for point, own in runs.groupby("point")}
    totals = {point: own["clicks"].T.groupby("model", sort=False).sum().T for point, own in by_point.items()}
    rows: dict[str, list[dict[str, Any]]] = {
        "feedback": [
            {"point": point, "model": model, "round": number, "metric": metric}
            | _bounded(_mean(own[metric, model, number]), metric)
            for point, own in by_point.items()
            for model in totals[point]
            for number in own["clicks"][model]
            for metric in own.columns.unique("metric")
        ],
        "feedback_totals": [row for point, own in by_point.items() for row in _totals(point, own, totals[point])],
        "feedback_differences": [row for point, own in by_point.items() for row in _gaps(point, own["clicks"])],
        "feedback_total_differences": [row for point, own in totals.items() for row in _total_gaps(point, own)],
        "feedback_audit": [row for point, own in audits.groupby("point") for row in _biases(point, own)],
        "feedback_exploration": _exploration(totals, outputs.swept),
    }
    return {name: pd.DataFrame(own) for name, own in rows.items() if own}


def _failed(outputs: Outputs) -> pd.Index:
    lost = [(tags["point"], tags["model"]) for tags, output in outputs.by_task if "feedback_runs" not in output]
    return pd.MultiIndex.from_tuples(lost, names=["point", "model"])


def _by_unit(rows: pd.DataFrame, columns: list[str], value: str) -> pd.DataFrame:
    """A row for each independent observation."""
    wide = rows.pivot(index=with_world(rows, "replication"), columns=columns, values=value)
    return wide.groupby(WORLD).mean() if WORLD in rows and rows[WORLD].nunique() > 1 else wide


def _mean(values: pd.Series, name: str = "mean", tested: bool = False) -> dict[str, float]:
    found = asdict(interval(values.to_numpy()))
    return {name: found["mean"]} | {key: found[key] for key in ("ci_low", "ci_high", "p_value")[: 3 if tested else 2]}


def _bounded(figures: dict[str, float], metric: str) -> dict[str, float]:
    """A t interval over a few loops can reach values that cannot occur."""
    most = np.inf if metric in ("clicks", "first_clicks", "regret") else 1
    return figures | {end: float(np.clip(figures[end], 0, most)) for end in ("ci_low", "ci_high")}


def _with_holm(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    corrected = holm(np.array([row["p_value"] for row in rows]))
    return [row | {"p_holm": own} for row, own in zip(rows, corrected, strict=True)]


def _totals(point: int, values: pd.DataFrame, totals: pd.DataFrame) -> list[dict[str, Any]]:
    rows = []
    for model in totals:
        coverage = values["own_coverage"][model]
        change = _mean(coverage.iloc[:, -1] - coverage.iloc[:, 0], "change")
        narrowing = {f"coverage_{key.removeprefix('ci_')}": own for key, own in change.items()}
        first = interval(values["first_clicks"][model].sum(axis=1).to_numpy())
        novelty = {"first_clicks": first.mean, "first_clicks_low": first.ci_low, "first_clicks_high": first.ci_high}
        rows.append({"point": point, "model": model} | _mean(totals[model], "clicks") | narrowing | novelty)
    return rows


def _gaps(point: int, clicks: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {"point": point, "model": model, "baseline": rival, "round": number} | _mean(gap, "difference", tested=True)
        for model, rival in permutations(clicks.columns.unique("model"), 2)
        for number, gap in (clicks[model] - clicks[rival]).items()
    ]


def _total_gaps(point: int, totals: pd.DataFrame) -> list[dict[str, Any]]:
    def against_all(model: str) -> list[dict[str, Any]]:
        gaps = {rival: _mean(totals[model] - totals[rival], "difference", True) for rival in totals if rival != model}
        return _with_holm([{"point": point, "model": model, "baseline": rival} | gap for rival, gap in gaps.items()])

    return [row for model in totals for row in against_all(model)]


def _biases(point: int, rows: pd.DataFrame) -> list[dict[str, Any]]:
    """As shares of the ideal loss. Holm's correction is over one round's rows with an exact bias, or without."""
    ideal, names = rows.ideal.where(rows.ideal > 0), ["round", "model", "estimator", "form"]
    rows = rows.assign(bias=rows.estimate / ideal - 1, exact=rows.expected / ideal - 1)
    drawn, exact, by_round = _by_unit(rows, names, "bias"), _by_unit(rows, names, "exact"), dict[Any, list[Any]]()
    for key, values in drawn.items():
        row = {"point": point} | dict(zip(names, key, strict=True)) | _mean(values, "relative_bias", tested=True)
        row["expected_bias"] = exact[key].mean()
        by_round.setdefault((key[0], np.isnan(row["expected_bias"])), []).append(row)
    return [row for own in by_round.values() for row in _with_holm(own)]


def _exploration(totals: dict[int, pd.DataFrame], swept: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each share's clicks against those of the model's best share, among points that differ in nothing else."""
    groups: dict[tuple[Any, ...], dict[int, pd.Series]] = {}
    for point, own in totals.items():
        others = tuple(value for key, value in swept[point].items() if key != EXPLORATION)
        for model in own if EXPLORATION in swept[point] else ():
            groups.setdefault((model, *others), {})[point] = own[model]
    rows = []
    for (model, *_), clicks in groups.items():
        best = max(clicks, key=lambda point: clicks[point].mean())
        gaps = {point: _mean(own - clicks[best], "difference", True) for point, own in clicks.items() if point != best}
        rows += _with_holm(
            [{"point": point, "model": model, "best": swept[best][EXPLORATION]} | gap for point, gap in gaps.items()]
        )
    return rows
