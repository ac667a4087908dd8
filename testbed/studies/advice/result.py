"""The advice, as values."""

from dataclasses import dataclass
from enum import Enum, auto

import pandas as pd
from scipy.special import ndtri

from testbed.core.differences import Verdict
from testbed.core.intervals import LEVEL
from testbed.protocols.assumptions import Assumption
from testbed.studies.advice.tables import POWER, WORTH_SEEING
from testbed.studies.base import Result
from testbed.studies.impressions.study import ImpressionsResult

# The report gives the overall comparison. The tables also have training and clipping separately.
TRAINING, FLOOR, OVERALL = "training", "floor", "overall"
# With this 95% margin, a difference that is worth seeing shows four times in five.
MARGIN_NEEDED = WORTH_SEEING * ndtri(1 - LEVEL / 2) / (ndtri(1 - LEVEL / 2) + ndtri(POWER))


def floor_label(floor: float) -> str:
    return f"floor {floor:g}" if floor else "no floor"


class Decision(Enum):
    """How the other candidates fare against the baseline, which is the first."""

    BEATEN = auto()
    BEST = auto()
    # The rows would have shown a difference worth seeing.
    LEVEL = auto()
    TOO_FEW_ROWS = auto()
    # The log failed a check.
    NO_JUDGE = auto()


@dataclass(frozen=True)
class Answer:
    """`leader` has the highest estimate, among those that clearly beat the baseline if any does. It clearly
    beats those in `beaten`.
    """

    baseline: str
    leader: str
    outcome: Decision
    beaten: list[str]
    rows: float
    rows_needed: float


class AdviceResult(Result):
    @property
    def by_random_rows(self) -> bool:
        return bool(len(log := self.run.at_focus("impressions")) and log.random_rows.iloc[0])

    @property
    def withheld(self) -> str:
        """Why the log judges no model, if it does not."""
        return self.run.at_focus("advice").withheld.iloc[0]

    @property
    def ranks_unshown(self) -> bool:
        """Whether models rank only what the log lacks, since it lists each pair once."""
        return bool(self.run.at_focus("advice").ranks_unshown.any())

    def fails(self, assumption: Assumption) -> bool:
        return assumption in list(ImpressionsResult(self.run).with_status("fails").get("assumption", []))

    @property
    def scores(self) -> pd.DataFrame:
        return self.run.at_focus("advice").query(f"question == '{OVERALL}'")

    @property
    def gaps(self) -> pd.DataFrame:
        return self.run.at_focus("advice_differences").query(f"question == '{OVERALL}'")

    def answer(self) -> Answer:
        return answer(self.scores, self.gaps, trusted=not self.withheld)

    @property
    def exploration(self) -> pd.Series | None:
        """The row of the least share of random traffic that shows a difference worth seeing, or else of the largest."""
        rows = self.run.at_focus("exploration")
        # No price may rest on propensities that failed their check.
        if rows.empty or (self.withheld and not self.by_random_rows):
            return None
        rows = rows.sort_values("share").assign(is_enough=rows.margin <= MARGIN_NEEDED)
        return rows[rows.is_enough].iloc[0] if rows.is_enough.any() else rows.iloc[-1]


def answer(scores: pd.DataFrame, gaps: pd.DataFrame, trusted: bool) -> Answer:
    dcg = scores.set_index("model").dcg
    baseline = scores.model.iloc[0]
    against = gaps[gaps.baseline == baseline]
    better = against.model[against.verdict == Verdict.BETTER]
    undecided = against[~against.verdict.isin([Verdict.BETTER, Verdict.WORSE])]
    if not trusted or dcg.isna().all():
        return Answer(baseline, baseline, Decision.NO_JUDGE, [], against.rows.max(), float("nan"))
    if len(better):
        outcome = Decision.BEATEN
    elif undecided.empty:
        outcome = Decision.BEST
    else:
        enough = ((undecided.rows_needed <= undecided.rows) & (undecided.verdict == Verdict.UNCLEAR)).all()
        outcome = Decision.LEVEL if enough else Decision.TOO_FEW_ROWS
    leader = dcg[better].idxmax() if len(better) else dcg.idxmax()
    beaten = list(gaps.baseline[(gaps.model == leader) & (gaps.verdict == Verdict.BETTER)])
    beaten += list(gaps.model[(gaps.baseline == leader) & (gaps.verdict == Verdict.WORSE)])
    return Answer(baseline, leader, outcome, beaten, against.rows.max(), undecided.rows_needed.max())
