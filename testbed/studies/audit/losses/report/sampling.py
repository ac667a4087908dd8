"""How the estimates fall around the true value. `rows` has one for each estimator, and `words` says which they are."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from testbed.core.arrays import Array
from testbed.core.finished import Run
from testbed.display import canvas
from testbed.display.blocks import Chart, Panels
from testbed.display.canvas import INK, look
from testbed.display.numbers import listing, percent


def _errors(run: Run, rows: pd.DataFrame) -> list[Array]:
    groups = run.at_focus("audit_draws").groupby(["prediction", "loss", "estimator"], observed=True).value
    return [
        (groups.get_group((row.prediction, row.loss, row.estimator)).to_numpy() - row.ideal) / row.scale
        for row in rows.itertuples()
    ]


def distributions(run: Run, rows: pd.DataFrame, words: str) -> Chart:
    names = [run.title(label) for label in rows.estimator]
    errors = _errors(run, rows)

    def plot(grid: list[Axes]) -> None:
        for place, (row, by_draw) in enumerate(zip(rows.itertuples(), errors, strict=True)):
            colour = look(run, row.estimator)["color"]
            # Draws that miss the heaviest weights miss the mean too. It is then the exact one, or unknown.
            mean = row.bias if row.too_rare else by_draw.mean()
            for axes, values, centre in zip(grid, (by_draw, by_draw - by_draw.mean()), (mean, 0), strict=True):
                low, high = np.quantile(values, [0.001, 0.999])
                margin = 1e-9 * max(1, abs(low), abs(high))
                counts, edges = np.histogram(values, 30, (low - margin, high + margin))
                base = place + 0.35
                axes.stairs(
                    base - 0.75 * counts / max(counts.max(), 1), edges, baseline=base, fill=True, color=colour, lw=0
                )
                axes.plot([centre] * 2, [base, base - 0.75], color=colour, lw=1)
            text = f"mean {percent(mean, signed=True)}"
            grid[0].annotate(
                text, (1.01, place), xycoords=("axes fraction", "data"), va="center", size="small", color=INK
            )
        grid[0].axvline(0, color=INK, lw=1, ls="--")
        grid[0].set(title="Against the ideal loss (dashed)", xlabel="Estimate − ideal, as a share of the ideal loss")
        grid[1].set(title="The spread alone", xlabel="Estimate − its own mean")
        for axes in grid:
            canvas.name_rows(axes, names)
            canvas.as_percent(axes.xaxis)
            axes.grid(False, axis="y")

    caption = (
        f"Each estimator over {len(errors[0]):,} draws of clicks{run.where('audit')} ({words}). The ideal loss is the "
        "model's error under true relevance, and an unbiased estimator is centred on it."
    )
    if rare := [run.title(label) for label in rows.estimator[rows.too_rare]]:
        caption += f" These draws miss the rare, huge values of {listing(rare)}, so only an exact mean is given there."
    panels = Panels(2, 2, canvas.rows_height(names, 0.42), 0.4, {"sharey": True, "width_ratios": [3, 2]})
    return Chart("distributions", caption, "A histogram of each estimator's error, one to a row.", panels, plot)


def running_means(run: Run, rows: pd.DataFrame, words: str) -> Chart:
    errors = _errors(run, rows)

    def plot(grid: list[Axes]) -> None:
        (axes,) = grid
        curves = []
        for label, by_draw in zip(rows.estimator, errors, strict=True):
            draws = np.unique(np.geomspace(1, len(by_draw), 200).round().astype(int))
            curves.append(np.cumsum(by_draw)[draws - 1] / draws)
            axes.plot(draws, curves[-1], markevery=[len(draws) - 1], **look(run, label))
        axes.axhline(0, color=INK, lw=1, ls="--")
        axes.set(xlabel="Draws", ylabel="Running mean − ideal loss")
        canvas.plain_log(axes, "x")
        canvas.signed_log(axes, "y", np.concatenate(curves))

    caption = f"The mean of the draws so far{run.where('audit')} ({words}). More draws remove noise, but never bias."
    legend = {run.title(label): look(run, label) for label in rows.estimator}
    return Chart("running_mean", caption, "Each estimator's running mean error.", Panels(1, 1, 2.7), plot, legend)
