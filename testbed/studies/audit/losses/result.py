"""What the audit of losses found, as values."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from testbed.core.finished import with_world
from testbed.core.given import Given
from testbed.studies.audit.verdicts.result import BiasResult

CASE = ["point", "prediction", "loss"]


@dataclass(frozen=True)
class LowestRmse:
    """`wins` counts the cases that each set of level estimators won, most first.

    `by_point` has the estimators that have or share the lowest RMSE in every case of a sweep point. In `withheld`
    cases nobody wins, because the RMSE of those in `too_rare` is unknown.
    """

    wins: dict[tuple[str, ...], int]
    too_rare: tuple[str, ...]
    given_relevance: tuple[str, ...]
    by_point: dict[int, list[str]]
    withheld: int

    @property
    def cases(self) -> int:
        return sum(self.wins.values()) + self.withheld

    @property
    def most_often(self) -> tuple[list[str], int]:
        """The estimators that have or share the lowest RMSE in the most cases, and in how many."""
        tally = Counter[str]()
        for labels, times in self.wins.items():
            tally.update(dict.fromkeys(labels, times))
        most = max(tally.values())
        return [label for label, times in tally.items() if times == most], most


@dataclass(frozen=True)
class ErrorRatio:
    """An estimator's RMSE over the baseline's, in each case."""

    estimator: str
    baseline: str
    ratios: tuple[float, ...]
    exact: bool


class AuditResult(BiasResult):
    name = "audit"
    case = ["prediction", "loss"]

    @cached_property
    def rmses(self) -> pd.DataFrame:
        """`lowest_rmse` of the rows that are shown, with the swept keys."""
        return lowest_rmse(self.rows).merge(self.rows[["point", *self.run.swept]].drop_duplicates())

    @property
    def error_ratios(self) -> list[ErrorRatio]:
        """Compare each estimator in focus with the baseline named, else with IPS, else with the first other one."""
        table = self.rmses
        unknown = set(self.rows.estimator[self.rows.test == "none"])
        others = [label for label in self.rows.estimator.unique() if label not in self.in_focus]
        found = []
        for baseline in (self.run.named("baseline", others) + sorted(others, key=lambda label: label != "ips"))[:1]:
            rival = table[(table.estimator == baseline) & (table.rmse > 0)]
            for label in self.in_focus:
                pairs = table[table.estimator == label].merge(rival, on=with_world(table, *CASE))
                ratios = tuple(pairs.rmse_x / pairs.rmse_y)
                exact = bool((pairs.exact_x & pairs.exact_y).all())
                found += (
                    [ErrorRatio(label, baseline, ratios, exact)] if ratios and not {label, baseline} & unknown else []
                )
        return found

    @cached_property
    def lowest(self) -> LowestRmse | None:
        """An estimator without a rival in some case wins nothing there."""
        rows = self.rows
        keys = with_world(rows, *CASE)
        contested = rows[rows.groupby(keys).estimator.transform("size") > 1]
        if contested.empty:
            return None
        cases = contested[keys].drop_duplicates()
        level = self.rmses[self.rmses.level_with_lowest].merge(cases)
        wins = level.groupby(keys, sort=False).estimator.agg(tuple).value_counts().to_dict()
        told = rows.estimator.isin(level.estimator) & (rows.given & Given.GAMMA.value > 0)
        by_point = {}
        for point, here in cases.groupby("point"):
            times = level.estimator[level.point == point].value_counts(sort=False)
            by_point[int(point)] = list(times.index[times == len(here)])
        too_rare = tuple(contested.estimator[contested.test == "none"].unique())
        withheld = len(cases) - sum(wins.values())
        return LowestRmse(wins, too_rare, tuple(rows.estimator[told].unique()), by_point, withheld)

    def lowest_throughout(self, rows: pd.DataFrame) -> set[str]:
        """Return the estimators that have or share the lowest RMSE in every case of these rows, if any compete."""
        if (table := self.rmses).estimator.nunique() < 2:
            return set()
        cases = rows[with_world(rows, *CASE)].drop_duplicates()
        wins = table.merge(cases).groupby("estimator").level_with_lowest.sum()
        return set(wins.index[wins == len(cases)])

    @cached_property
    def featured(self) -> pd.DataFrame:
        """One row per estimator: the first loss, and the prediction with the largest errors.

        Biases can cancel on one prediction, and a figure of that one would mislead.
        """
        rows = self.run.focused(self.rows).drop_duplicates(["prediction", "estimator"])
        return rows[rows.prediction == rows.groupby("prediction", sort=False).error.mean().fillna(0).idxmax()]


def lowest_rmse(audit: pd.DataFrame) -> pd.DataFrame:
    """For each point, prediction and loss: every estimator's RMSE, exact if possible, relative to its best rival's.

    `level_with_lowest` allows two Monte Carlo standard errors wherever an RMSE is simulated. A simulation that
    missed its heaviest weights has no RMSE and no row. It may be the best, so nobody is the lowest in that case.
    """
    is_known = audit.test != "none"
    is_decided = is_known.groupby([audit[key] for key in with_world(audit, *CASE)]).transform("all")[is_known]
    audit = audit[is_known].reset_index(drop=True)
    table = audit[[*with_world(audit, "point"), "prediction", "loss", "estimator"]].copy()
    table["rmse"] = audit.exact_rmse.fillna(audit.rmse)
    table["exact"] = audit.exact_rmse.notna()
    groups = table.groupby(with_world(table, *CASE), sort=False).rmse
    best = groups.transform("idxmin").astype(int).to_numpy()
    least = table.rmse[best].to_numpy()
    error = audit.rmse_se.where(~table.exact, 0).to_numpy()
    table["lowest"] = table.index == best
    table["level_with_lowest"] = table.rmse <= least * (1 + 1e-9) + 2 * np.hypot(error, error[best])
    rival = groups.transform(lambda rmse: rmse.nsmallest(2).iloc[-1]).where(table.lowest, least)
    table["ratio_to_best_other"] = (table.rmse / rival).where(table.rmse != rival, 1.0)
    table.loc[~is_decided.to_numpy(), ["lowest", "level_with_lowest", "ratio_to_best_other"]] = False, False, np.nan
    return table
