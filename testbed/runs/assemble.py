"""Join the tasks' raw results, in the plan's order, and summarise them."""

from collections import defaultdict

import numpy as np
import pandas as pd

from testbed.arrays import Array
from testbed.metrics.weighted import reported
from testbed.runs.failures import Failure, Outcome, Salvaged
from testbed.runs.plan import Task
from testbed.runs.work import Tables
from testbed.scenario.sweep import Sweep
from testbed.studies.benchmark.comparison import compare
from testbed.studies.diagnosis import result as conclusion
from testbed.studies.diagnosis.scenario import DRAW
from testbed.studies.verdicts.summary import lowest_rmse, summarise

AUDITS = {"audit": ["prediction", "loss", "estimator"], "metric_audit": ["ranker", "metric", "estimator"]}


def assemble(sweep: Sweep, tasks: list[Task], outcomes: dict[str, Outcome]) -> Tables:
    """Every table has a `point` column, the index into the sweep, and a column for each swept key."""
    parts, user_values = defaultdict(list), defaultdict(list)
    for task in tasks:
        for name, table in _tables_of(task, outcomes[task.key]).items():
            if name == "user_values":
                user_values[task.tags["point"], task.tags["model"]].append(table)
            else:
                tags = {"point": task.tags["point"]} if name == "failures" else task.tags
                parts[name].append(table.assign(**tags)[[*tags, *table.columns]])
    tables = {name: pd.concat(own, ignore_index=True) for name, own in parts.items()}
    scenarios = [point.scenario for point in sweep.points]
    for name, columns in AUDITS.items():
        if f"{name}_facts" in tables:
            options = {index: getattr(scenario, name) for index, scenario in enumerate(scenarios)}
            tables[name] = summarise(tables.pop(f"{name}_facts"), tables[f"{name}_draws"], columns, options)
    if "audit" in tables and (tables["audit"].test != "none").any():
        tables["lowest_rmse"] = lowest_rmse(tables["audit"])

    def by_user(point: int, model: str, metric: str, part: str) -> Array | None:
        runs = user_values.get((point, model))
        return np.array([run[f"{metric} {part}"] for run in runs]) if runs else None

    if "benchmark_runs" in tables:
        oracles = {model.name for scenario in scenarios for model in scenario.models if model.kind == "oracle"}
        listed = [metric for scenario in scenarios if scenario.benchmark for metric in scenario.benchmark.metrics]
        metrics = {each.name: each for from_clicks in (False, True) for each in reported(listed, from_clicks)}
        tails = tables.pop("weight_tails", None)
        tables |= compare(tables["benchmark_runs"], tables["fits"], by_user, tails, metrics, oracles)
        gains = {n: (each.data or each.benchmark).gain for n, each in enumerate(scenarios) if each.benchmark}  # type: ignore[union-attr]
        tables["benchmark"]["gain"] = tables["benchmark"].point.map(gains)
    if "log" in tables and len(diagnosis := conclusion.diagnose(tables, [point.values for point in sweep.points])):
        tables["diagnosis"] = diagnosis
    swept = pd.DataFrame([point.values for point in sweep.points], index=range(len(scenarios)))
    tables = {
        name: table.reset_index(drop=True).join(swept, on="point")[[*swept, *table.columns]]
        for name, table in tables.items()
    }
    if "diagnosis" in tables:
        # Its rows pool the draws.
        tables["diagnosis"] = tables["diagnosis"].drop(columns=DRAW, errors="ignore")
    return tables


def _failure_table(failures: dict[str, Failure]) -> pd.DataFrame:
    return pd.DataFrame(
        {"task": title, "message": own.message, "traceback": own.trace} for title, own in failures.items()
    )


def _tables_of(task: Task, outcome: Outcome) -> Tables:
    if isinstance(outcome, Salvaged):
        failures = {f"estimator {label} in {task.title}": failure for label, failure in outcome.failures.items()}
        return outcome.tables | {"failures": _failure_table(failures)}
    if not isinstance(outcome, Failure):
        return outcome
    tables = {"failures": _failure_table({task.title: outcome})}
    if "model" in task.tags:
        fit = {"status": "failed", "propensity": "", "privileges": "", "trials": 0, "chosen": "{}"}
        tables["fits"] = pd.DataFrame([fit])
    return tables
