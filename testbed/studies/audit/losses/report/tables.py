"""What a bias costs in ranking, how good the propensities are, and where to clip."""

import numpy as np

from testbed.core.finished import Run
from testbed.display.blocks import Table
from testbed.display.numbers import fixed, number, percent
from testbed.studies.audit.verdicts.result import NEGLIGIBLE_LOSS


def limits_table(run: Run) -> Table:
    caption = (
        f"The ranking that each loss converges to with unlimited data{run.where('limits')}. An nDCG of 1 means that "
        "its bias, however large, does not hurt the ranking."
    )
    rows = [[run.title(row.estimator), fixed(row.limit_ndcg, like=1)] for row in run.at_focus("limits").itertuples()]
    return Table("limits", caption, ["Estimator", "nDCG@10 in the limit"], rows, source="limits")


def propensity_table(run: Run) -> Table:
    body = [
        [
            run.title(row.estimator),
            row.propensity,
            number(row.mean_absolute_error if row.mean_absolute_error > 1e-12 else 0.0, 2),
            number(row.log_rmse, 2),
            number(row.largest_weight),
            f"{number(row.effective_clicks)} of {number(row.expected_clicks)}",
        ]
        for row in run.at_focus("propensities").itertuples()
    ]
    caption = (
        f"Propensities{run.where('propensities')}. The effective number of clicks is (Σw)²/Σw². "
        "An estimated propensity is taken from one draw of clicks."
    )
    header = ["Estimator", "Propensity", "Mean error", "RMS error of log", "Largest weight", "Effective clicks"]
    return Table("propensities", caption, header, body, 2, "propensities")


def best_floor_table(run: Run) -> Table:
    body = []
    for (prediction, loss), curve in run.at_focus("clipping").groupby(["prediction", "loss"], sort=False):
        best, plain = curve[curve.best].iloc[0], curve.iloc[0]
        errors = [
            percent(np.sqrt(row.exact_mse) / row.ideal) if row.ideal > NEGLIGIBLE_LOSS else "–" for row in (best, plain)
        ]
        body.append([prediction, loss, "none" if best.floor == 0 else number(best.floor, 2), *errors])
    caption = f"The clipping floor with the least exact MSE{run.where('clipping')}, given true propensities."
    caption += " Finding it takes the true γ, and it holds for that prediction only."
    header = ["Prediction", "Loss", "Best floor", "RMSE there", "RMSE unclipped"]
    return Table("best_floor", caption, header, body, 2, "clipping")
