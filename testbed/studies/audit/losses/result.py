"""What the audit of losses found, as values."""

from functools import cached_property

import numpy as np
import pandas as pd

from testbed.core.differences import Verdict
from testbed.core.finished import with_world
from testbed.studies.audit.verdicts.result import TOLERANCE, BiasResult

CASE = ["point", "prediction", "loss"]


class AuditResult(BiasResult):
    name = "audit"
    case = ["prediction", "loss"]

    @cached_property
    def rmses(self) -> pd.DataFrame:
        """`lowest_rmse` of the rows that are shown, with the swept keys."""
        return lowest_rmse(self.rows).merge(self.rows[["point", *self.run.swept]].drop_duplicates())

    @cached_property
    def winners(self) -> pd.DataFrame:
        """For each case with rival estimators, the row of the most accurate, and the others that are `tied` with it.

        Of several that are level, the one that is so most often stands for them. A case with an unknown RMSE has a row
        without an estimator.
        """
        keys = with_world(self.rows, *CASE)
        contested = self.rows[self.rows.groupby(keys).estimator.transform("size") > 1]
        level = contested.merge(self.rmses[self.rmses.level_with_lowest][[*keys, "estimator"]])
        level = level.iloc[np.argsort(-level.estimator.map(level.estimator.value_counts()).to_numpy(), kind="stable")]
        others = {case: tuple(rows.estimator[1:]) for case, rows in level.groupby(keys)}
        best = level.drop_duplicates(keys)
        best = best.assign(tied=[others[case] for case in best[keys].itertuples(index=False)])
        return contested[keys].drop_duplicates().merge(best, how="left")

    @property
    def baselines(self) -> list[str]:
        """Those named, else IPS, else the first that is not in focus."""
        others = [label for label in self.rows.estimator.unique() if label not in self.in_focus]
        return self.run.named("baseline", others) or sorted(others, key=lambda label: label != "ips")[:1]

    def error_ratios(self, estimator: str, baseline: str) -> pd.DataFrame:
        """For each case: the `ratio` of the two RMSEs, whether it is `exact`, and the verdict.

        A simulated RMSE gets the same two standard errors as in `lowest_rmse`.
        """
        ours, theirs = (self.rows[self.rows.estimator == label] for label in (estimator, baseline))
        pairs = ours.merge(theirs[theirs.error != 0], on=with_world(self.rows, *CASE))
        errors = [pairs[f"rmse_se_{side}"].where(pairs[f"exact_rmse_{side}"].isna(), 0) for side in "xy"]
        noise = 2 * np.hypot(*errors) / pairs.scale_x + TOLERANCE
        gap = pairs.error_x - pairs.error_y
        outcomes = {Verdict.BETTER: gap < -noise, Verdict.WORSE: gap > noise, Verdict.UNCLEAR: gap.notna()}
        return pairs.assign(
            ratio=pairs.error_x / pairs.error_y,
            exact=pairs.exact_rmse_x.notna() & pairs.exact_rmse_y.notna(),
            verdict=np.select(list(outcomes.values()), [each.value for each in outcomes], ""),
        )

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
