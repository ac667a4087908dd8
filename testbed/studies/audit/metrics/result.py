"""What the audit of metrics found, as values."""

from dataclasses import dataclass

from testbed.metrics.names import Metric, parse_metric
from testbed.studies.audit.verdicts.result import BiasResult


@dataclass(frozen=True)
class RankerChoice:
    metric: Metric
    best_ranker: str
    picked_by: dict[str, float]


class MetricAuditResult(BiasResult):
    name = "metric_audit"
    case = ["ranker", "metric"]

    @property
    def choices(self) -> list[RankerChoice]:
        if (table := self.run.at_focus("ranker_choice")).empty:
            return []
        return [
            RankerChoice(
                parse_metric(metric), rows.best_ranker.iloc[0], dict(zip(rows.estimator, rows.picks_best, strict=True))
            )
            for metric, rows in table.groupby("metric", sort=False)
        ]
