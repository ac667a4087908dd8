"""What the audit of losses found, as values."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from testbed.core.finished import with_world
from testbed.core.privileges import Privileges
from testbed.studies.audit.verdicts.result import BiasResult

CASE = ["point", "prediction", "loss"]


@dataclass(frozen=True)
class LowestRmse:
    """`wins` counts the cases that each set of level estimators won, most first.

    `by_point` has the estimators that have or share the lowest RMSE in every case of a sweep point.
    """

    wins: dict[tuple[str, ...], int]
    too_rare: tuple[str, ...]
    given_relevance: tuple[str, ...]
    by_point: dict[int, list[str]]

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
    """An estimator's RMSE over the baseline's, in each case where both can be trusted."""

    estimator: str
    baseline: str
    ratios: tuple[float, ...]
    exact: bool


class AuditResult(BiasResult):
    name = "audit"
    case = ["prediction", "loss"]

    @property
    def error_ratios(self) -> list[ErrorRatio]:
        """Compare each estimator in focus with the baseline named, else with IPS, else with the first other one."""
        if (table := self.run.tables.get("lowest_rmse")) is None:
            return []
        others = [label for label in table.estimator.unique() if label not in self.in_focus]
        found = []
        for baseline in (self.run.named("baseline", others) + sorted(others, key=lambda label: label != "ips"))[:1]:
            rival = table[(table.estimator == baseline) & (table.rmse > 0)]
            for label in self.in_focus:
                pairs = table[table.estimator == label].merge(rival, on=with_world(table, *CASE))
                ratios = tuple(pairs.rmse_x / pairs.rmse_y)
                exact = bool((pairs.exact_x & pairs.exact_y).all())
                found += [ErrorRatio(label, baseline, ratios, exact)] if ratios else []
        return found

    @cached_property
    def lowest(self) -> LowestRmse | None:
        """An estimator without a rival in some case wins nothing there."""
        table = self.run.tables.get("lowest_rmse")
        rows = self.rows
        if table is None:
            return None
        contested = table[table.groupby(with_world(table, *CASE)).estimator.transform("size") > 1]
        if contested.empty:
            return None
        level = contested[contested.level_with_lowest]
        wins = level.groupby(with_world(table, *CASE), sort=False).estimator.agg(tuple).value_counts().to_dict()
        told = rows.estimator.isin(level.estimator) & rows.privileges.map(lambda given: Privileges(given).gamma)
        by_point = {}
        for point, here in level.groupby("point"):
            times = here.estimator.value_counts(sort=False)
            by_point[int(point)] = list(times.index[times == len(here[with_world(here, *CASE)].drop_duplicates())])
        too_rare = tuple(rows.estimator[rows.test == "none"].unique())
        return LowestRmse(wins, too_rare, tuple(rows.estimator[told].unique()), by_point)

    def lowest_throughout(self, rows: pd.DataFrame) -> set[str]:
        """Return the estimators that have or share the lowest RMSE in every case of these rows, if any compete."""
        if (table := self.run.tables.get("lowest_rmse")) is None or table.estimator.nunique() < 2:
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
    missed its heaviest weights understates the RMSE, so it does not compete.
    """
    audit = audit[audit.test != "none"].reset_index(drop=True)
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
    return table
