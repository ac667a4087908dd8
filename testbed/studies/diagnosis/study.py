"""The `diagnosis` section: its options, checks and tasks."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from testbed.core.arrays import Array
from testbed.core.costs import Size
from testbed.core.finished import Run, Tables
from testbed.data.observed import item_clicks
from testbed.estimators.popularity_line import PopularityLine
from testbed.estimators.propensities import PopularityEstimate
from testbed.metrics.lists import gini
from testbed.models import RelMF
from testbed.models.costs import fitting_cost
from testbed.models.tuning import Settings
from testbed.protocols.source import Source
from testbed.protocols.validity import tested_items
from testbed.studies.base import Estimate, Mistake, Outputs, Study, Task
from testbed.studies.diagnosis.comparison import compare
from testbed.studies.diagnosis.result import DiagnosisResult
from testbed.studies.diagnosis.sample_checks import why_no_sample
from testbed.studies.diagnosis.share import exposure_share, popularity_groups
from testbed.worlds.profile import top_tenth_share

ETAS = 0.5, 1.0
FLOORS = 0.0, 0.1, 0.3


class Diagnosis(Study):
    """On a log of clicks, with a random sample as its `test`: how much of the skew is exposure, and does IPS help?"""

    presenter = "testbed.studies.diagnosis.report:DiagnosisPresenter"
    csv_tables = (
        "log",
        "log_weights",
        "exposure_share",
        "popularity_groups",
        "item_propensities",
        "diagnosis_scores",
        "diagnosis_differences",
    )
    estimates = {"diagnosis_scores": Estimate(("model",), "dcg")}

    factors: Annotated[int, Field(ge=1, le=2000)] = 16
    """The factors of the MF that is trained with and without IPS."""
    rounds: Annotated[int, Field(ge=1, le=1000)] = 15
    """Its most sweeps."""

    @property
    def _of_models(self) -> Settings:
        # Least squares, so that the cost follows the clicks and not users × items.
        return {"link": "identity", "factors": self.factors, "rounds": self.rounds}

    def mistakes(self, source: Source) -> Iterator[Mistake]:
        if not source.data or source.data.needs_times:
            yield (), "A diagnosis needs `data`, with the whole log as `train` and any random sample as `test`."
        elif source.data.test and (text := why_no_sample(source.dataset)):
            yield (), text

    def tasks(self, source: Source, size: Size) -> Iterator[Task]:
        yield Task(measure, (source,), size.one_pass, "log")
        if source.dataset.test_rows:
            cost = fitting_cost(RelMF(**self._of_models), size)
            yield Task(judge_training, (source, self._of_models), cost, "ways to train")

    @classmethod
    def summarise(cls, outputs: Outputs) -> Tables:
        return outputs.joined(*cls.csv_tables)

    @classmethod
    def result(cls, run: Run) -> DiagnosisResult | None:
        return DiagnosisResult(run) if "log" in run.tables else None


def measure(source: Source) -> Tables:
    observed, sample = source.dataset.observed, source.dataset.test_rows
    counts = item_clicks(observed.clicks)
    sizes = {"users": observed.shape[0], "items": observed.shape[1], "clicks": counts.sum()}
    weights = [
        {"eta": eta, "floor": floor} | _weights(PopularityEstimate(eta=eta, floor=floor).from_counts(counts), counts)
        for eta in ETAS
        for floor in FLOORS
    ]
    tables = {
        "log": pd.DataFrame([sizes | {"top_tenth_share": top_tenth_share(counts), "gini": gini(counts)}]),
        "log_weights": pd.DataFrame(weights),
    }
    if not sample:
        return tables
    line = PopularityLine.of(observed.clicks, sample)
    sampled = {"rows": line.rows.sum(), "liked": int(line.liked.sum()), "items": np.count_nonzero(line.rows)}
    sampled["catalogue"] = len(tested_items(line.rows))
    by_item = {"item": observed.item_ids, "clicks": counts, "rows": line.rows, "liked": line.liked.astype(int)}
    return tables | {
        "exposure_share": pd.DataFrame([exposure_share(line, source.stream("diagnosis")) | sampled]),
        "popularity_groups": popularity_groups(line),
        "item_propensities": pd.DataFrame(by_item | {"relevance": line.relevance, "propensity": line.theta}),
    }


def _weights(theta: Array, counts: Array) -> dict[str, float]:
    weights = np.repeat(1 / theta, counts)
    effective = weights.sum() ** 2 / (weights @ weights)
    spread = {"median_weight": np.median(weights), "largest_weight": weights.max()}
    return spread | {"effective_clicks": effective, "effective_share": effective / len(weights)}


def judge_training(source: Source, options: Settings) -> Tables:
    return compare(source.dataset, options, source.stream("diagnosis"))
