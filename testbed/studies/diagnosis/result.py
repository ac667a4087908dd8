"""From the tables of a diagnosis to its advice, as values."""

from dataclasses import dataclass
from enum import Enum, auto

import pandas as pd

from testbed.core.differences import Verdict
from testbed.studies.advice.tables import WORTH_SEEING
from testbed.studies.base import Result
from testbed.studies.diagnosis.comparison import IPS, NAIVE, first_sample

# The size of a first sample is given for random rows of which this share is clicked.
ASSUMED_LIKED_SHARE = 0.2
# A sample of the whole catalogue may miss a few items by chance.
WHOLE_CATALOGUE = 0.98


class Outcome(Enum):
    # Some use of the sample clearly beats naive training.
    GAIN = auto()
    IPS_LOSES = auto()
    # A gain from IPS that is worth seeing would have shown.
    LEVEL = auto()
    TOO_FEW_ROWS = auto()
    NO_SAMPLE = auto()


@dataclass(frozen=True)
class Recommendation:
    """`model` is the one to use, if the rows decide. If they do not, `more_rows` would."""

    outcome: Outcome
    model: str = ""
    more_rows: float = 0.0


class DiagnosisResult(Result):
    @property
    def log(self) -> pd.Series:
        return self.run.at_focus("log").iloc[0]

    @property
    def share(self) -> pd.Series | None:
        rows = self._here("exposure_share")
        return rows.iloc[0] if len(rows) else None

    @property
    def is_partial(self) -> bool:
        """Whether the sample was drawn from only a part of the catalogue."""
        return self.share is not None and self.share.catalogue < WHOLE_CATALOGUE * self.log["items"]

    @property
    def scores(self) -> pd.DataFrame:
        return self._here("diagnosis_scores")

    @property
    def gaps(self) -> pd.DataFrame:
        return self._here("diagnosis_differences")

    def _here(self, table: str) -> pd.DataFrame:
        """In a sweep, a point without a sample must not borrow another's."""
        rows = self.run.tables.get(table, pd.DataFrame(columns=["point"]))
        return rows[rows.point == self.log.point]

    @property
    def recommendation(self) -> Recommendation | None:
        """There is none if the comparison's task failed."""
        if self.share is None:
            return Recommendation(Outcome.NO_SAMPLE, more_rows=first_sample(self.log["items"], ASSUMED_LIKED_SHARE))
        return recommend(self.scores, self.gaps) if len(self.gaps) else None


def recommend(scores: pd.DataFrame, gaps: pd.DataFrame) -> Recommendation:
    gaps = gaps.set_index("model")
    if len(better := gaps[gaps.verdict == Verdict.BETTER]):
        return Recommendation(Outcome.GAIN, better.difference.idxmax())
    ips = gaps.loc[IPS]
    if ips.verdict == Verdict.WORSE:
        return Recommendation(Outcome.IPS_LOSES, NAIVE)
    if ips.ci_high < WORTH_SEEING * scores.set_index("model").dcg[NAIVE]:
        return Recommendation(Outcome.LEVEL, NAIVE)
    return Recommendation(Outcome.TOO_FEW_ROWS, more_rows=ips.rows_needed - ips.rows)
