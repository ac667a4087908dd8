"""What the checks of a log's propensities allow us to say."""

from dataclasses import dataclass
from enum import Enum, auto

import pandas as pd

from testbed.studies.base import Result

# A check fails only if its interval, made twice as wide, is this far from 1.
TOLERANCE = 0.02


class Fit(Enum):
    CONSISTENT = auto()
    TOO_SMALL = auto()
    TOO_LARGE = auto()
    MISPLACED = auto()
    # Without random rows, propensities that are too large look the same as items that are never shown.
    TOO_LARGE_OR_UNSUPPORTED = auto()


@dataclass(frozen=True)
class PropensityCheck:
    """`inverse` is the share of the catalogue that the rows stand for, with its 95% interval."""

    fit: Fit
    inverse: float
    low: float
    high: float


class ImpressionsResult(Result):
    @property
    def log(self) -> pd.Series:
        return self.run.at_focus("impressions").iloc[0]

    @property
    def check(self) -> PropensityCheck | None:
        checks = self.run.at_focus("propensity_checks")
        return judge(checks, self.log.share_never_random) if len(checks) else None


def judge(checks: pd.DataFrame, never_random: float) -> PropensityCheck:
    """`never_random` is the share of items that random slates leave out: NaN without random rows."""
    rows = checks.set_index("check")
    low, high = 2 * rows.ci_low - rows.value, 2 * rows.ci_high - rows.value
    least = 1 - TOLERANCE - (never_random if never_random > 0 else 0)
    if low["inverse"] > 1 + TOLERANCE:
        fit = Fit.TOO_SMALL
    elif high["inverse"] < least:
        fit = Fit.TOO_LARGE if never_random >= 0 else Fit.TOO_LARGE_OR_UNSUPPORTED
    elif low.get("random_rows", 1) > 1 + TOLERANCE or high.get("random_rows", 1) < least:
        fit = Fit.MISPLACED
    else:
        fit = Fit.CONSISTENT
    return PropensityCheck(fit, *rows.loc["inverse", ["value", "ci_low", "ci_high"]])
