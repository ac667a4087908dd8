"""The study behind `audit.steps`, and what it found. The audit's section lists the steps and plans their tasks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from testbed.core.costs import Cost
from testbed.core.finished import Run, Tables
from testbed.core.pytorch import TORCH_BYTES
from testbed.core.seeds import Seed
from testbed.protocols.source import Source
from testbed.studies.audit.steps.options import Step
from testbed.studies.base import Outputs, Result, Study, Task

# The work of an audit of losses that takes about as long.
WORK = 10**8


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


class StepAudit(Study):
    presenter = "testbed.studies.audit.steps.report:StepPresenter"
    has_section = False

    @classmethod
    def applies_to(cls, source: Source) -> bool:
        return False

    @classmethod
    def result(cls, run: Run) -> StepResult | None:
        return StepResult(run) if "step_audit" in run.tables else None


def step_tasks(steps: list[Step], source: Source) -> Iterator[Task]:
    """A step has its own catalogue, so the points of a sweep over worlds share one task."""
    for step in steps:
        arguments = step, source.click_seed
        yield Task(audit_one, arguments, Cost(TORCH_BYTES, WORK), f"step {step.name}", {"step": step.name})


def audit_one(step: Step, seed: int) -> Tables:
    from testbed.studies.audit.steps.training import audit

    return audit(step, Seed(seed))


def step_tables(outputs: Outputs) -> Tables:
    tables = outputs.joined("step_audit", "step_scores")
    if (rows := tables.get("step_audit")) is not None:
        rows["expected"] = [outputs.options[row.point].expect.get(row.step, "") for row in rows.itertuples()]
    return tables
