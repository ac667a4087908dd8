"""The `audit` and `metric_audit` sections of a scenario."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from testbed.errors import suggest
from testbed.estimators import IPS, WMF, ClippedIPS, Estimator, ExpoMF, Naive
from testbed.estimators.losses import LossName
from testbed.estimators.propensities import Auto, Propensity
from testbed.kinds import Distinct, Options, mistake, refuse
from testbed.metrics.names import Metric, NamedMetric
from testbed.metrics.weighted import Weighting
from testbed.simulation.predictions import NoisyTruth, Popularity, Prediction

MAX_REPLICATIONS = 10**6

Verdict = Literal["unbiased", "biased", "inconclusive"]


class Judged(Options):
    replications: Annotated[int, Field(ge=2, le=MAX_REPLICATIONS)] = 2000
    """How often clicks are drawn."""
    alpha: Annotated[float, Field(ge=1e-12, lt=0.5)] = 0.001
    """The level of the tests."""
    margin: Annotated[float, Field(gt=0, le=10)] = 0.01
    """The largest bias that still counts as none, as a share of the true value."""

    @field_validator("expect", check_fields=False)
    @classmethod
    def _names_estimators(cls, expect: dict[str, Verdict], info: ValidationInfo) -> dict[str, Verdict]:
        if "estimators" in info.data:
            labels = [getattr(estimator, "name", estimator) for estimator in info.data["estimators"]]
            expect = {
                key.lower() if key not in labels and key.lower() in labels else key: v for key, v in expect.items()
            }
            unknown = [label for label in expect if label not in labels]
            refuse([mistake((label,), f"No estimator has this label. {suggest(label, labels)}") for label in unknown])
        return expect


class Audit(Judged):
    """Are the losses unbiased, and how noisy?"""

    losses: Annotated[list[LossName], Distinct] = ["log", "squared"]
    """The local losses of pointwise estimators."""
    predictions: Annotated[list[Prediction], Distinct] = [NoisyTruth(), Popularity()]
    """Bias depends on the prediction, so audit several."""
    estimators: Annotated[list[Estimator], Distinct] = [Naive(), WMF(), ExpoMF(), IPS(), ClippedIPS()]
    """What to audit."""
    expect: dict[str, Verdict] = {}
    """Verdicts, by label, that must hold in every row; otherwise the exit status is 1."""


def _linear_in_gains(metric: Metric) -> Metric:
    if metric.measure not in ("dcg", "recall"):
        raise ValueError(f"Only dcg@k and recall@k can be audited, not {metric}.")
    return metric


class MetricAudit(Judged):
    """Do ranking metrics computed from clicks match the true ones, and do they pick the better ranker?"""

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
