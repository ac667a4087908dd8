"""What a benchmark can conclude, as values."""

from dataclasses import dataclass
from enum import StrEnum

from testbed.core.differences import Verdict
from testbed.core.given import Given
from testbed.metrics.weighted import Reported


@dataclass(frozen=True)
class Gap:
    """A model's score minus a baseline's at one sweep point, with its 95% interval.

    `withheld` says why there is no `verdict`, if there is none. `win_share` is over worlds.
    """

    point: int
    difference: float
    low: float
    high: float
    verdict: Verdict
    withheld: str
    heavy_weights: bool
    win_share: float


@dataclass(frozen=True)
class Leader:
    """The model with the best mean, of those that did not see γ. `rivals` holds its leads, the least first."""

    metric: Reported
    slice: str
    model: str
    score: float
    given: Given
    rivals: dict[str, Gap]

    @property
    def level_with(self) -> list[str]:
        return [label for label, gap in self.rivals.items() if gap.verdict == Verdict.UNCLEAR]

    @property
    def withheld(self) -> str:
        """Why it cannot be called the best, if some comparison has no verdict."""
        return next((gap.withheld for gap in self.rivals.values() if gap.withheld), "")


@dataclass(frozen=True)
class Comparison:
    """A model against the baseline, at each sweep point.

    `propensity_errors` are the root mean square of log(θ̂/θ) at the points where the model had a θ̂ and lost.
    """

    model: str
    baseline: str
    metric: Reported
    gaps: list[Gap]
    given: list[Given]
    baseline_given: list[Given]
    propensities: list[str]
    propensity_errors: list[float]


@dataclass(frozen=True)
class Overtaking:
    """`model` is clearly behind `rival` where `key` is `behind_at`, and clearly ahead where it is `ahead_at`."""

    key: str
    model: str
    rival: str
    behind_at: float
    ahead_at: float


@dataclass(frozen=True)
class Reversal:
    """A model against a rival, as they were tuned and at their best settings by γ."""

    model: str
    rival: str
    tuned: Gap
    at_best: Gap


class Limit(StrEnum):
    DATA = "the data"
    METHOD = "the method"
    UNCLEAR = "unclear"
    # The model lacked the θ that the ceiling had, so the gap may be due to θ and not to the method.
    METHOD_OR_THETA = "the method or θ"
    # The model is clearly above the ceiling, by luck or because its chains were too short.
    PASSED = "passed"


@dataclass(frozen=True)
class Headroom:
    """How far the best model that saw what a ceiling saw is below it, and so what holds that model back."""

    leader: Leader
    ceiling: float
    gap: Gap
    limit: Limit
    impressions: bool


@dataclass(frozen=True)
class ShiftShare:
    """`model` clearly beats `plain`, and `shifted` gets this `share` of that gain. `rest` is model − shifted."""

    model: str
    plain: str
    shifted: str
    metric: Reported
    share: float
    rest: Gap


@dataclass(frozen=True)
class IdleFactors:
    """At these sweep points a factor model scores no more than its twin without factors.

    The figures are of the last of them. `twin` is a listed model, or None for the model's own average ranking.
    """

    model: str
    points: list[int]
    score: float
    twin: str | None
    twin_score: float


@dataclass(frozen=True)
class FailedModel:
    """A model that the report was asked to compare, and that has no score where a fit failed or diverged."""

    model: str
    failed: int
    fits: int


@dataclass(frozen=True)
class ErrorSplit:
    """A model's squared error against γ, and its two parts."""

    model: str
    bias: float
    variance: float
