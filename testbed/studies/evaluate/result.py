"""Which ranker leads, as values."""

import numpy as np
import pandas as pd

from testbed.core.differences import Verdict
from testbed.studies.base import Result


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

    def gain(self, ranker: str, rival: str) -> pd.DataFrame:
        """The pair's row of `ranker_differences`, if any, with the difference as a share of the rival's clicks."""
        if (rows := self.run.at_focus("ranker_differences")).empty:
            return rows
        pair = [ranker, rival]
        rows = rows[(rows.point == self.run.focus("ranker_value")) & rows.ranker.isin(pair) & rows.baseline.isin(pair)]
        ratios = rows[["ratio", "ratio_low", "ratio_high"]].to_numpy()
        if (rows.ranker == rival).any():
            with np.errstate(divide="ignore"):
                ratios = 1 / ratios[:, [0, 2, 1]]
            rows = rows.assign(verdict=Verdict(rows.verdict.item()).reversed.value)
        share, low, high = ratios.T - 1
        return rows.assign(model=ranker, baseline=rival, difference=share, ci_low=low, ci_high=high)
