"""Sentences and tables about the audits."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from testbed.report.blocks import Finding, Table
from testbed.report.numbers import count, listing, metric_title, number, percent, percent_at_most, percent_range
from testbed.report.run import Run

WEIGHT_TOLERANCE = 1e-9
HIDDEN = "† No bias shows for this prediction, but the weights are wrong on average, so other predictions can show one."

TOO_RARE = "‡ The heaviest weights are drawn too rarely for the simulated figures and their errors to be trusted."


def with_shares(rows: pd.DataFrame) -> pd.DataFrame:
    """Add figures as shares of the true value: exact if possible, else simulated if the draws can be trusted."""
    trusted = rows.test != "none"
    scale = rows.ideal.abs().where(rows.ideal != 0)
    return rows.assign(
        scale=scale,
        bias=rows.exact_bias.fillna(rows.mc_bias.where(trusted)) / scale,
        deviation=np.sqrt(rows.exact_variance.fillna(rows.mc_variance.where(trusted))) / scale,
        error=rows.exact_rmse.fillna(rows.rmse.where(trusted)) / scale,
        bound=np.maximum(rows.bias_low.abs(), rows.bias_high.abs()) / scale,
        hidden=(rows.verdict == "unbiased") & (rows.max_weight_error > WEIGHT_TOLERANCE),
    )


def verdict_findings(run: Run, table: str) -> Iterator[Finding]:
    everything = with_shares(run.tables[table])
    if table == "audit":
        for label, rows in everything.groupby("estimator", sort=False):
            yield Finding(run.title(str(label)), *_sentence(rows, "the loss"))
        return
    for (label, metric), rows in everything.groupby(["estimator", "metric"], sort=False):
        yield Finding(f"{run.title(label)} {metric_title(metric)}", *_sentence(rows, "the metric"))


def _sentence(rows: pd.DataFrame, what: str) -> tuple[str, str]:
    biased, unbiased, undecided = (rows[rows.verdict == verdict] for verdict in ("biased", "unbiased", "inconclusive"))
    if len(biased):
        size = percent_range(biased.bias.abs())
        if biased.bias.isna().any():
            text = f"misses {what}, whose true value is 0"
        elif (biased.bias > 0).all() or (biased.bias < 0).all():
            text = f"{'overstates' if biased.bias.iloc[0] > 0 else 'understates'} {what} by {size}"
        else:
            text = f"misses {what} by {percent_range(biased.bias, signed=True)}"
        share = f" in {len(biased)} of {len(rows)} settings" if len(biased) < len(rows) else ""
        return f"{text}{share}.", "biased"
    wrong_weights = rows.max_weight_error.max() > WEIGHT_TOLERANCE
    if len(undecided):
        share = f" in {len(undecided)} of {len(rows)} settings" if len(unbiased) else ""
        needed = undecided.replications_needed.max()
        text = f"inconclusive{share}"
        text += f"; about {number(float(f'{needed:.2g}'))} replications would decide." if np.isfinite(needed) else "."
        if rows.exact_bias.notna().all() and rows.bias.notna().all():
            text += f" Its exact bias is {percent_range(rows.bias, signed=True)}."
        return text, "inconclusive"
    within = f" within ±{percent_at_most(rows.bound.max())}" if rows.bound.max() > 0 else ""
    if wrong_weights:
        error = number(rows.max_weight_error.max(), 2)
        warning = f"but it is not unbiased: its expected weights are off by up to {error}"
        return f"no bias shows on these predictions{within}, {warning}.", "inconclusive"
    if what == "the loss" and rows.max_weight_error.isna().any():
        return f"no bias shows on these predictions{within}; others may differ.", "unbiased"
    return f"unbiased{within}.", "unbiased"


def tradeoff_findings(run: Run) -> Iterator[Finding]:
    rows = run.tables.get("lowest_rmse")
    if rows is None or rows.estimator.nunique() < 2:
        return
    best = rows[rows.level_with_lowest].groupby(["point", "prediction", "loss"], sort=False).estimator
    winners = best.agg(lambda labels: " ≈ ".join(map(run.title, labels))).value_counts()
    shares = [f"{names} in {wins}" for names, wins in winners.items()]
    text = f"{listing(shares)} of {winners.sum()} settings." if winners.sum() > 1 else f"{winners.index[0]}."
    if len(rows) < len(run.tables["audit"]):
        text += " Estimators whose heaviest weights were too rare to simulate are left out."
    yield Finding("Lowest RMSE", text)


def choice_findings(run: Run) -> Iterator[Finding]:
    for metric, rows in run.at_focus("ranker_choice").groupby("metric", sort=False):
        shares = [f"{run.title(row.estimator)} in {row.picks_best:.0%}" for row in rows.itertuples()]
        best = rows.best_ranker.iloc[0]
        text = f"the truly best ranker{run.where('ranker_choice')}, {best}, is picked by {listing(shares)} of draws."
        yield Finding(f"Choosing by {metric_title(str(metric))}", text)


def verdict_table(run: Run, table: str) -> Table:
    everything, body = with_shares(run.tables[table]), []
    keys = ["estimator"] if table == "audit" else ["estimator", "metric"]
    for (label, *metric), rows in everything.groupby(keys, sort=False):
        tally = rows.verdict.value_counts()
        worst = next(verdict for verdict in ("biased", "inconclusive", "unbiased") if verdict in tally)
        verdict = worst if len(tally) == 1 else f"{worst} in {tally[worst]} of {len(rows)}"
        verdict += " †" * bool(worst == "unbiased" and rows.hidden.any())
        figures = percent_range(rows.bias, signed=True), percent_range(rows.deviation), percent_range(rows.error)
        name = " ".join([run.title(label), *map(metric_title, metric)])
        body.append([name, verdict, rows.privileges.iloc[0] or "clicks only", *figures])
    truth = "ideal loss" if table == "audit" else "true metric"
    settings = count(len(everything) // len(body), "setting")
    caption = f"Verdicts over {settings} each. Figures are shares of the {truth}, exact where a closed form holds."
    caption += " Simulated figures that miss the heaviest weights are left out." * bool(
        (everything.test == "none").any()
    )
    caption += f" {HIDDEN}" * any("†" in row[1] for row in body)
    return Table(
        f"{table}_verdicts", caption, ["Estimator", "Verdict", "Is given", "Bias", "Std. deviation", "RMSE"], body, 3
    )


def detail_tables(run: Run, table: str) -> Iterator[Table]:
    columns = ["prediction", "loss"] if table == "audit" else ["ranker", "metric"]
    for index, ((first, second), rows) in enumerate(with_shares(run.at_focus(table)).groupby(columns, sort=False), 1):
        body = [
            [
                run.title(row.estimator),
                row.verdict + " †" * row.hidden + " ‡" * (row.test in ("none", "bernstein")),
                number(row.ideal, 4),
                percent(row.exact_bias / row.scale, signed=True),
                f"{percent(row.mc_bias / row.scale, signed=True)} ± {percent(row.mc_se / row.scale)}",
                f"{percent(row.rmse / row.scale)} ± {percent(row.rmse_se / row.scale)}",
                number(0.0 if row.max_weight_error < WEIGHT_TOLERANCE else row.max_weight_error, 2),
            ][: 7 if table == "audit" else 6]
            for row in rows.itertuples()
        ]
        subject = (
            f"Prediction {first}, {second} loss" if table == "audit" else f"Ranker {first}, {metric_title(second)}"
        )
        caption = f"{subject}{run.where(table)}. ± is one Monte Carlo standard error."
        caption += " – marks a figure with no closed form." * bool(rows.exact_bias.isna().any())
        caption += f" {HIDDEN}" * bool(rows.hidden.any())
        caption += f" {TOO_RARE}" * bool(rows.test.isin(["none", "bernstein"]).any())
        header = [
            "Estimator",
            "Verdict",
            "True value",
            "Exact bias",
            "Simulated bias",
            "Simulated RMSE",
            "Weight error",
        ]
        yield Table(f"{table}_{index}", caption, header[: len(body[0])], body, 2)


def limits_table(run: Run) -> Table:
    caption = (
        f"The ranking that each loss converges to with unlimited data{run.where('limits')}. An nDCG of 1 means that "
        "its bias, however large, does not hurt the ranking."
    )
    rows = [
        [run.title(row.estimator), f"{row.limit_ndcg:.3f}".replace("nan", "–")]
        for row in run.at_focus("limits").itertuples()
    ]
    return Table("limits", caption, ["Estimator", "nDCG@10 in the limit"], rows)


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
    return Table("propensities", caption, header, body, 2)


def best_floor_table(run: Run) -> Table:
    body = []
    for (prediction, loss), curve in run.at_focus("clipping").groupby(["prediction", "loss"], sort=False):
        best, plain = curve[curve.best].iloc[0], curve.iloc[0]
        errors = [percent(np.sqrt(row.exact_mse) / row.ideal) if row.ideal else "–" for row in (best, plain)]
        body.append([prediction, loss, "none" if best.floor == 0 else number(best.floor, 2), *errors])
    caption = f"The clipping floor with the least exact MSE{run.where('clipping')}, given true propensities."
    return Table("best_floor", caption, ["Prediction", "Loss", "Best floor", "RMSE there", "RMSE unclipped"], body, 2)


def choice_table(run: Run) -> Table:
    body = [
        [
            run.title(row.estimator),
            metric_title(row.metric),
            row.best_ranker,
            f"{row.picks_best:.1%} ± {row.picks_best_se:.1%}",
        ]
        for row in run.at_focus("ranker_choice").itertuples()
    ]
    caption = (
        f"How often each estimate puts the truly best ranker first{run.where('ranker_choice')}, ± one standard error."
    )
    return Table("ranker_choice", caption, ["Estimator", "Metric", "Truly best", "Picks it"], body, 3)
