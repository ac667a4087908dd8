"""The `metric_audit` section: its checks, task and result."""

from collections.abc import Iterator
from typing import Self

from testbed.core.costs import Cost, Size
from testbed.core.finished import Run, Tables
from testbed.estimators.propensities import NaiveBayes
from testbed.protocols.source import Source
from testbed.studies.audit.metrics.draws import MetricAuditOptions, audit_metrics
from testbed.studies.audit.simulation.monte_carlo import REPLAY_BYTES
from testbed.studies.audit.verdicts.options import prediction_mistakes
from testbed.studies.audit.verdicts.result import BiasResult
from testbed.studies.audit.verdicts.summary import verdict_tables
from testbed.studies.base import Estimate, Mistake, Outputs, Task


class MetricAuditResult(BiasResult):
    name = "metric_audit"
    case = ["ranker", "metric"]


class MetricAudit(MetricAuditOptions):
    """Do ranking metrics computed from clicks match the true ones, and do they pick the better ranker?"""

    presenter = "testbed.studies.audit.metrics.report:MetricAuditPresenter"
    csv_tables = ("metric_audit", "metric_audit_pooled", "ranker_choice")
    estimates = {
        "metric_audit": Estimate(("ranker", "metric", "estimator"), "mc_bias", ("bias_low", "bias_high"), "verdict")
    }
    large_tables = without_csv = ("metric_audit_draws",)

    def mistakes(self, source: Source) -> Iterator[Mistake]:
        if isinstance(self.propensity, NaiveBayes):
            yield ("propensity",), "This gives every click one weight, which changes no order of rankers. Remove it."
        yield from prediction_mistakes(source, "rankers", self.rankers, takes_logs=False)

    def completed(self, source: Source) -> Self:
        return self.model_copy(update={"rankers": [each.matched(source.recipe) for each in self.rankers]})

    def tasks(self, source: Source, size: Size) -> Iterator[Task]:
        memory = size.resident + 8 * size.cells * (10 + len(self.rankers) * len(self.metrics))
        cost = Cost(memory + 2 * min(REPLAY_BYTES, size.cells * self.replications), size.cells * self.replications)
        yield Task(audit_metrics, (source, self.without_verdict_rules()), cost, "metric audit")

    @classmethod
    def summarise(cls, outputs: Outputs) -> Tables:
        return outputs.joined("ranker_choice") | verdict_tables(
            "metric_audit", outputs, ["ranker", "metric", "estimator"]
        )

    @classmethod
    def result(cls, run: Run) -> MetricAuditResult:
        return MetricAuditResult(run)
