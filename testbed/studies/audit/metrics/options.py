"""The keys of the `metric_audit` section."""

from typing import Annotated

from pydantic import AfterValidator, Field

from testbed.core.kinds import Distinct
from testbed.estimators.propensities import Auto, Propensity
from testbed.metrics.names import Metric, NamedMetric
from testbed.metrics.weighted import Weighting
from testbed.studies.audit.verdicts.options import BiasStudy, Verdict
from testbed.worlds.predictions import NoisyTruth, Popularity, Prediction


def _linear_in_gains(metric: Metric) -> Metric:
    if metric.measure not in ("dcg", "recall"):
        raise ValueError(f"Only dcg@k and recall@k can be audited, not {metric}.")
    return metric


class MetricAuditOptions(BiasStudy):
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
