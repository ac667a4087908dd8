"""What the audit of training steps found, as values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from testbed.studies.base import Result


@dataclass(frozen=True)
class Learnt:
    """The limit of the score of an item with this relevance and exposure."""

    gamma: float
    theta: float
    score: float


@dataclass(frozen=True)
class StepConclusion:
    """Gaps and the margin are shares of the range of the scores.

    `evidence` shows the `cause`: the two items furthest apart for `exposure`, the two worst ordered for `order`, the
    two kinds of user for `mixing`, and otherwise the items without a limit. Scores that all tie have no `largest_gap`.
    """

    step: str
    verdict: str
    cause: str
    estimates: str
    largest_gap: float
    gap_at_most: float
    margin: float
    steps: int
    exposures: list[float]
    evidence: list[Learnt]

    @classmethod
    def of(cls, name: str, row: Any, scores: pd.DataFrame) -> "StepConclusion":
        """Take one step's row of `step_audit`, and its rows of `step_scores`."""
        evidence = [Learnt(each.gamma, each.theta, each.score) for each in _evidence(row.cause, scores).itertuples()]
        figures = row.largest_gap, row.gap_at_most, row.margin, int(row.steps)
        return cls(name, row.verdict, row.cause, row.estimates, *figures, sorted(set(scores.theta)), evidence)


def by_user_kind(scores: pd.DataFrame) -> list[pd.DataFrame]:
    """Rows of `step_scores` as each of the two kinds of user learns them, without intervals."""
    return [
        scores.assign(score=scores.score + sign * scores.user_gap, ci_low=np.nan, ci_high=np.nan) for sign in (1, -1)
    ]


def _evidence(cause: str, scores: pd.DataFrame) -> pd.DataFrame:
    if cause == "exposure":
        surest = scores.loc[np.maximum(scores.gap_low, -scores.gap_high).idxmax()]
        return scores[(scores.gamma == surest.gamma) & scores.theta.isin([surest.theta, scores.theta.max()])]
    if cause == "mixing":
        return pd.concat(by_user_kind(scores.loc[[np.maximum(scores.user_gap_low, -scores.user_gap_high).idxmax()]]))
    if cause == "order":
        ordered = scores.sort_values(["theta", "gamma"], ignore_index=True)
        worst = ordered.groupby("theta").score.diff().idxmin()
        return ordered.loc[[worst - 1, worst]]
    return scores[np.isinf(scores.score) if cause == "diverges" else scores.score.isna()]


class StepResult(Result):
    @property
    def conclusions(self) -> list[StepConclusion]:
        return [
            StepConclusion.of(row.step, row, self.scores_of(row.step))
            for row in self.run.at_focus("step_audit").itertuples()
        ]

    def scores_of(self, step: str) -> pd.DataFrame:
        scores = self.run.at_focus("step_scores")
        return scores[scores.step == step]

    @property
    def unmet(self) -> list[str]:
        rows = self.run.tables["step_audit"]
        wrong = rows[(rows.expected != "") & (rows.expected != rows.verdict)]
        return [f"Expected {row.step} to be {row.expected}, but it is {row.verdict}." for row in wrong.itertuples()]
