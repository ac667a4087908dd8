"""Which ranker leads, as values."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from testbed.core.differences import Verdict
from testbed.studies.base import Result
from testbed.studies.evaluate.tables import POLICY


@dataclass(frozen=True)
class Gain:
    """How many more clicks `ranker` earns than `rival`, as a share of the rival's, with the 95% interval.

    `growth_needed` times the traffic, which is `random_requests_needed`, would show a difference of `gap_sought`.
    """

    ranker: str
    rival: str
    share: float
    low: float
    high: float
    verdict: Verdict
    gap_sought: float
    growth_needed: float
    random_requests_needed: float


class EvaluateResult(Result):
    @property
    def values(self) -> pd.DataFrame:
        return self.run.at_focus("ranker_value")

    @property
    def policy(self) -> pd.Series:
        return self.run.at_focus("logging_policy").iloc[0]

    @property
    def given(self) -> list[str]:
        """The rankers with a figure, the best first."""
        rows = self.values
        return list(rows.dropna(subset="clicks").sort_values("clicks", ascending=False, kind="stable").ranker)

    def gain(self, ranker: str, rival: str) -> Gain | None:
        rows = self.run.at_focus("ranker_differences")
        for row in rows[rows.point == self.run.focus("ranker_value")].itertuples() if len(rows) else ():
            if {row.ranker, row.baseline} == {ranker, rival}:
                ratios = np.array([row.ratio, row.ratio_low, row.ratio_high])
                with np.errstate(divide="ignore"):
                    share, *ends = (ratios if row.ranker == ranker else 1 / ratios) - 1
                needs = row.gap_sought, row.growth_needed, row.random_requests_needed
                verdict = Verdict(row.verdict) if row.ranker == ranker else Verdict(row.verdict).reversed
                return Gain(ranker, rival, share, min(ends), max(ends), verdict, *needs)
        return None

    @property
    def leads(self) -> list[Gain]:
        """The best ranker's gain over each other one, the closest first."""
        return [gain for rival in self.given[1:] if (gain := self.gain(self.given[0], rival))]

    @property
    def over_policy(self) -> list[Gain]:
        return [gain for ranker in self.given if (gain := self.gain(ranker, POLICY))]
