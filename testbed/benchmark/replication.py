"""Fit and score one model once."""

import json

import pandas as pd

from testbed.benchmark.evaluate import evaluate, means, why_no_log_loss
from testbed.benchmark.options import Scoring
from testbed.benchmark.protocols import Exam
from testbed.estimators.propensities import Auto, KnownPropensity
from testbed.models import Model, Scores
from testbed.seeds import Seed


def run_model(model: Model, exam: Exam, scoring: Scoring, seed: Seed, real_data: bool) -> dict[str, pd.DataFrame]:
    learned = model.fit(exam.observed, seed).learned
    values = evaluate(learned, exam, scoring)
    runs = means(values)
    runs["note"] = runs.metric.map({"log_loss": why_no_log_loss(learned, exam)}).fillna("").astype(str)
    fit = {
        "status": "diverged" if learned.diverged else "ok",
        "propensity": _propensity_used(model, exam, real_data),
        "privileges": "" if real_data else model.privileges(),
        "trials": learned.trials,
        "chosen": json.dumps({"read": model.description()} if isinstance(model, Scores) else learned.chosen),
    }
    tables = {"benchmark_runs": runs, "fits": pd.DataFrame([fit])}
    if real_data:
        # Real users are a sample, so intervals need each user's value.
        tables["user_values"] = pd.DataFrame({f"{metric} {part}": own for (metric, part), own in values.items()})
    return tables


def _propensity_used(model: Model, exam: Exam, real_data: bool) -> str:
    propensity = model.needs()[0]
    if propensity is None:
        return ""
    if isinstance(propensity, Auto) and exam.observed.theta is None:
        return "popularity"
    if isinstance(propensity, KnownPropensity) and propensity.name in ("auto", "true"):
        return "logged" if real_data else "true"
    return propensity.name
