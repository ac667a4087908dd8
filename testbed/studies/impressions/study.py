"""The study that a log of impressions implies."""

from collections.abc import Iterator

import pandas as pd

from testbed.core.costs import Size
from testbed.core.finished import Run, Tables
from testbed.protocols.source import Source
from testbed.studies.base import Estimate, Outputs, Study
from testbed.studies.impressions.position_bias import position_bias
from testbed.studies.impressions.result import ImpressionsResult
from testbed.studies.tasks import Task


class ImpressionChecks(Study):
    presenter = "testbed.studies.impressions.report:ImpressionsPresenter"
    csv_tables = ("impressions", "assumptions", "position_bias", "propensity_checks")
    estimates = {"position_bias": Estimate(("position",), "examination")}
    has_section = False

    @classmethod
    def applies_to(cls, source: Source) -> bool:
        return bool(source.data and source.dataset.log)

    def tasks(self, source: Source, size: Size) -> Iterator[Task]:
        yield Task(check_log, (source,), size.one_pass, "checks of the log")

    @classmethod
    def summarise(cls, outputs: Outputs) -> Tables:
        return outputs.joined("impressions", "position_bias", "propensity_checks", "assumptions")

    @classmethod
    def result(cls, run: Run) -> ImpressionsResult | None:
        return ImpressionsResult(run) if "impressions" in run.tables else None


def check_log(source: Source) -> Tables:
    log = source.dataset.log
    assumptions = source.dataset.assumptions
    assert log
    summary = {
        "impressions": int(log.counts.sum(dtype=float)),
        "requests": int(log.requests.sum()),
        "clicks": int(log.counts[log.clicks].sum(dtype=float)),
        "random_rows": int(log.counts[log.is_random].sum(dtype=float)),
        "share_never_random": assumptions.share_never_random,
        "propensities": source.dataset.propensities,
        "pool_size": log.sample.pool_size or float("nan"),
    }
    tables = {"impressions": pd.DataFrame([summary])}
    if log.has_random_rows and log.positions.any():
        tables["position_bias"] = position_bias(log)
    if assumptions.propensity_table is not None:
        tables["propensity_checks"] = assumptions.propensity_table
    if assumptions.checks:
        tables["assumptions"] = assumptions.table()
    return tables
