"""The `metric_audit` section: its options, checks and task."""

from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import AfterValidator, Field

from testbed.core.costs import Cost, Size
from testbed.core.finished import Run, Tables
from testbed.core.kinds import Distinct
from testbed.estimators.propensities import Auto, Propensity
from testbed.metrics.names import Metric, NamedMetric
from testbed.metrics.weighted import Weighting
from testbed.protocols.source import Source
from testbed.studies.audit.metrics.draws import audit_metrics
from testbed.studies.audit.metrics.result import MetricAuditResult
from testbed.studies.audit.simulation.monte_carlo import REPLAY_BYTES
from testbed.studies.audit.verdicts.options import BiasStudy, Verdict, prediction_mistakes
from testbed.studies.audit.verdicts.summary import verdict_tables
from testbed.studies.base import Estimate, Mistake, Outputs
from testbed.studies.tasks import Task
from testbed.worlds.predictions import NoisyTruth, Popularity, Prediction


def _linear_in_gains(metric: Metric) -> Metric:
    if metric.measure not in ("dcg", "recall"):
        raise ValueError(f"Only dcg@k and recall@k can be audited, not {metric}.")
    return metric


class MetricAudit(BiasStudy):
    """Do ranking metrics computed from clicks match the true ones, and do they pick the better ranker?"""

    presenter = "testbed.studies.audit.metrics.report:MetricAuditPresenter"
    estimates = {
        "metric_audit": Estimate(("ranker", "metric", "estimator"), "mc_bias", ("bias_low", "bias_high"), "verdict")
    }
    large_tables = without_csv = ("metric_audit_draws",)

    metrics: Annotated[list[Annotated[NamedMetric, AfterValidator(_linear_in_gains)]], Distinct] = [
        Metric("dcg", 10),
        Metric("recall", 10),
    ]
    """dcg@k or recall@k."""
    rankers: Annotated[list[Prediction], Distinct] = [NoisyTruth(), Popularity()]
    """Predictions, used here to rank all items."""
    estimators: Annotated[list[Weighting], Distinct] = ["naive", "ips", "snips"]
    """`snips` is IPS normalised by each user's own weights."""
    propensity: Propensity = Auto()
    """Where θ comes from."""
    test_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Audit the protocol of a log without a test file: hold out this share of each draw, against the realised gain."""
    expect: dict[str, Verdict] = {}
    """Verdicts, by label, that must hold in every row; otherwise the exit status is 1."""

    def mistakes(self, source: Source) -> Iterator[Mistake]:
        return prediction_mistakes(source, "rankers", self.rankers, takes_logs=False)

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
