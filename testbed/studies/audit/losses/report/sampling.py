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
        (axes,) = grid
        for place, (row, by_draw) in enumerate(zip(rows.itertuples(), errors, strict=True)):
            colour = look(run, row.estimator)["color"]
            low, high = np.quantile(by_draw, [0.001, 0.999])
            margin = 1e-9 * max(1, abs(low), abs(high))
            counts, edges = np.histogram(by_draw, 20, (low - margin, high + margin))
            base = place + 0.35
            heights = base - 0.75 * counts / max(counts.max(), 1)
            axes.stairs(heights, edges, baseline=base, fill=True, color=colour, lw=0)
            axes.plot([row.bias] * 2, [base, base - 0.75], color=colour, lw=1)
            text = f"{percent(row.bias, signed=True)}\n± {percent(row.deviation)}"
            axes.annotate(text, (1.02, place), xycoords=("axes fraction", "data"), va="center", color=INK)
        axes.axvline(0, color=INK, lw=1, ls="--")
        axes.set_xlabel("Error, as a share of the ideal loss")
        canvas.name_rows(axes, names)
        canvas.as_percent(axes.xaxis, 3)
        axes.grid(False, axis="y")

    caption = (
        f"One case{run.where('audit')} ({words}): each estimator over {len(errors[0]):,} draws of clicks, with its "
        "bias ± its standard deviation. An unbiased one is centred on the dashed line."
    )
    if rare := [run.title(label) for label in rows.estimator[rows.too_rare]]:
        caption += f" These draws miss the rare, huge values of {listing(rare)}."
    panels = Panels(1, 1, canvas.rows_height(names, 0.36), 0.1)
    return Chart(
        "distributions", caption, "A histogram of each estimator's error, one to a row.", panels, plot, "audit"
    )
