"""What a benchmark can conclude beyond a difference between two models, as values."""

from dataclasses import dataclass
from enum import StrEnum

from testbed.metrics.weighted import Reported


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
    """The best `model` that saw what a ceiling saw, and what holds it back."""

    ceiling: str
    model: str
    limit: Limit


@dataclass(frozen=True)
class ShiftShare:
    """`model` clearly beats `plain`, and `shifted` gets this `share` of that gain."""

    model: str
    plain: str
    shifted: str
    metric: Reported
    share: float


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
