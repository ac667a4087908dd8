"""How the estimates fall around the true value."""

import numpy as np
import pandas as pd

from testbed.arrays import Array
from testbed.report.blocks import Picture
from testbed.report.figures import canvas
from testbed.report.figures.canvas import FAINT, INK, look
from testbed.report.numbers import listing, metric_title, percent
from testbed.report.run import Run
from testbed.studies.verdicts.result import with_shares

MAX_PANELS = 6


def featured(run: Run) -> tuple[pd.DataFrame, str]:
    """One row per estimator, and words for them: the first loss, and the prediction with the largest errors.

    Biases can cancel on one prediction, and a figure of that one would mislead.
    """
    rows = with_shares(run.at_focus("audit")).drop_duplicates(["prediction", "estimator"])
    rows = rows[rows.prediction == rows.groupby("prediction", sort=False).error.mean().fillna(0).idxmax()]
    return rows, f"prediction {rows.prediction.iloc[0]}, {' and '.join(rows.loss.unique())} loss"


def _errors(run: Run, rows: pd.DataFrame) -> list[Array]:
    groups = run.at_focus("audit_draws").groupby(["prediction", "loss", "estimator"], observed=True).value
    return [
        (groups.get_group((row.prediction, row.loss, row.estimator)).to_numpy() - row.ideal) / row.scale
        for row in rows.itertuples()
    ]


def distributions(run: Run) -> Picture:
    rows, words = featured(run)
    names, errors = [run.title(label) for label in rows.estimator], _errors(run, rows)
    figure, both = canvas.panels(2, 2, canvas.rows_height(names, 0.42), 0.4, sharey=True, width_ratios=[3, 2])
    for place, (label, own) in enumerate(zip(rows.estimator, errors, strict=True)):
        colour = look(run, label)["color"]
        for axes, values in zip(both, (own, own - own.mean()), strict=True):
            low, high = np.quantile(values, [0.001, 0.999])
            counts, edges = np.histogram(values, 30, (low - 1e-9, high + 1e-9))
            base = place + 0.35
            axes.stairs(
                base - 0.75 * counts / max(counts.max(), 1), edges, baseline=base, fill=True, color=colour, lw=0
            )
            axes.plot([values.mean()] * 2, [base, base - 0.75], color=colour, lw=1)
        text = f"mean {percent(own.mean(), signed=True)}"
        both[0].annotate(text, (1.01, place), xycoords=("axes fraction", "data"), va="center", size=7.5, color=INK)
    both[0].axvline(0, color=INK, lw=1, ls="--")
    both[0].set(title="Against the ideal loss (dashed)", xlabel="Estimate − ideal, as a share of the ideal loss")
    both[1].set(title="The spread alone", xlabel="Estimate − its own mean")
    for axes in both:
        canvas.name_rows(axes, names)
        canvas.as_percent(axes.xaxis)
        axes.grid(False, axis="y")
    caption = f"Each estimator over {len(errors[0]):,} draws of clicks{run.where('audit')} ({words})."
    if rare := [run.title(label) for label in rows.estimator[rows.test.isin(["none", "bernstein"])]]:
        caption += f" Rare, huge values that these draws miss are part of the distribution of {listing(rare)}."
    return canvas.picture(figure, "distributions", caption, "A histogram of each estimator's error, one to a row.")


def bias_intervals(run: Run, table: str) -> Picture:
    rows = with_shares(run.at_focus(table))
    columns = ["prediction", "loss"] if table == "audit" else ["ranker", "metric"]
    groups = list(rows.groupby(columns, sort=False))
    labels = list(rows.estimator.unique())
    names = [run.title(label) for label in labels]
    shown = groups[: MAX_PANELS if len(labels) <= 8 else 4]
    figure, grid = canvas.panels(len(shown), 2, canvas.rows_height(names), 0.3, sharex=True, sharey=True)
    for axes, ((first, second), own) in zip(grid, shown, strict=True):
        axes.axvspan(-own.margin.iloc[0], own.margin.iloc[0], color="#E6EEF5", lw=0)
        axes.axvline(0, color=FAINT, lw=0.8)
        for row in own.itertuples():
            place, style = labels.index(row.estimator), look(run, row.estimator)
            axes.plot(np.array([row.bias_low, row.bias_high]) / row.scale, [place] * 2, color=style["color"], lw=2)
            axes.plot(row.mc_bias / row.scale, place, **style)
            axes.plot(row.exact_bias / row.scale, place, marker="|", color=INK, ms=11)
        axes.set_title(canvas.wrap(f"{first}, {f'{second} loss' if table == 'audit' else metric_title(second)}", 40))
        canvas.name_rows(axes, names)
    canvas.signed_log(grid[0], "x", rows[["bias_low", "bias_high", "mc_bias", "exact_bias"]].div(rows.scale, axis=0))
    figure.supxlabel("Bias, as a share of the true value (logarithmic beyond ±1%)", size=8.5)
    caption = (
        f"Simulated bias{run.where(table)}, with the {100 - 200 * rows.alpha.iloc[0]:.10g}% interval that the verdict "
        "uses. The black tick is the exact bias, and the band is the margin for calling it unbiased."
    )
    caption += f" The first {len(shown)} of {len(groups)} panels are shown." * (len(shown) < len(groups))
    return canvas.picture(figure, f"{table}_bias", caption, "Each estimator's bias with its interval and exact value.")


def running_means(run: Run) -> Picture:
    rows, words = featured(run)
    figure, (axes,) = canvas.panels(1, 1, 2.7)
    curves = []
    for label, own in zip(rows.estimator, _errors(run, rows), strict=True):
        draws = np.unique(np.geomspace(1, len(own), 200).round().astype(int))
        curves.append(np.cumsum(own)[draws - 1] / draws)
        axes.plot(draws, curves[-1], markevery=[len(draws) - 1], **look(run, label))
    axes.axhline(0, color=INK, lw=1, ls="--")
    axes.set(xlabel="Draws", ylabel="Running mean − ideal loss")
    canvas.plain_log(axes, "x")
    canvas.signed_log(axes, "y", np.concatenate(curves))
    canvas.legend(figure, {run.title(label): look(run, label) for label in rows.estimator})
    caption = f"The mean of the draws so far{run.where('audit')} ({words}). More draws remove noise, but never bias."
    return canvas.picture(figure, "running_mean", caption, "Each estimator's running mean error against draws.")
