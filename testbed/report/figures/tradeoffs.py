"""Bias against variance: by estimator, by item popularity and by clipping floor."""

from typing import Any

import numpy as np

from testbed.report.blocks import Picture
from testbed.report.figures import canvas
from testbed.report.figures.canvas import FAINT, INK, look
from testbed.report.figures.sampling import featured
from testbed.report.numbers import number, percent
from testbed.report.run import Run

NEGLIGIBLE = 1e-18


def bias_and_variance(run: Run) -> Picture:
    rows, words = featured(run)
    names = [run.title(label) for label in rows.estimator]
    figure, (axes,) = canvas.panels(1, 1, canvas.rows_height(names, 0.28), 0.3)
    parts = np.array([rows.bias**2, rows.deviation**2]).T
    left = np.min(parts[parts > NEGLIGIBLE], initial=1) / 10
    for place, (label, own) in enumerate(zip(rows.estimator, parts, strict=True)):
        colour = look(run, label)["color"]
        for shift, value, face in zip((-0.18, 0.18), own, (colour, "white"), strict=True):
            axes.barh(place + shift, np.fmax(value - left, 0), 0.32, left, facecolor=face, edgecolor=colour)
            text = "0" if value <= NEGLIGIBLE else number(value, 2)
            axes.annotate(
                text, (np.fmax(value, left), place + shift), (3, 0), textcoords="offset points", va="center", size=7
            )
    axes.set_xlim(left, 4 * np.nanmax(parts, initial=10 * left))
    canvas.plain_log(axes, "x")
    canvas.name_rows(axes, names)
    axes.set_xlabel("Share of the squared ideal loss (logarithmic)")
    bar = {"marker": "s", "ls": "", "color": INK, "ms": 7}
    canvas.legend(figure, {"Bias²": bar, "Variance": bar | {"markerfacecolor": "white"}})
    caption = f"The two parts of the mean squared error{run.where('audit')} ({words}), exact where a closed form holds."
    return canvas.picture(figure, "bias_variance", caption, "Bars of squared bias and variance for each estimator.")


def popularity_split(run: Run) -> Picture:
    rows, words = featured(run)
    split = run.at_focus("popularity_split").merge(rows[["prediction", "loss", "estimator", "scale"]])
    split["bias"] = split.exact_bias / split.scale
    split["variance"] = split.exact_variance / split.groupby("estimator").exact_variance.transform("sum")
    labels = list(split.estimator.unique())
    names = [run.title(label) for label in labels]
    figure, both = canvas.panels(2, 2, canvas.rows_height(names, 0.26), 0.4, sharey=True)
    titles = "Bias, as a share of the ideal loss", "Share of the estimator's variance"
    for axes, column, title in zip(both, ("bias", "variance"), titles, strict=True):
        values = split.pivot(index="estimator", columns="group", values=column).loc[labels].to_numpy()
        largest = np.nanmax(np.abs(values), initial=1e-3)
        shades = ("PuOr_r", -1.6 * largest) if column == "bias" else ("Greys", 0)
        axes.pcolormesh(
            np.arange(values.shape[1] + 1) - 0.5,
            np.arange(len(labels) + 1) - 0.5,
            values,
            cmap=shades[0],
            vmin=shades[1],
            vmax=1.6 * largest,
        )
        for (row, group), value in np.ndenumerate(values):
            axes.text(group, row, percent(value, column == "bias"), ha="center", va="center", size=7.5)
        axes.set_xticks(range(values.shape[1]), [str(group + 1) for group in range(values.shape[1])])
        axes.set(title=title, xlabel="Items, from most to least clicked")
        axes.grid(False)
        canvas.name_rows(axes, names)
    caption = f"Where exact bias and variance come from{run.where('audit')} ({words}), in equal groups of items."
    return canvas.picture(figure, "popularity_split", caption, "A grid of bias and variance by item popularity.")


def clipping_curve(run: Run) -> Picture:
    rows, _ = featured(run)
    curves = run.at_focus("clipping")
    prediction, loss = rows.prediction.iloc[0], curves.loss.iloc[0]
    curve = curves[(curves.prediction == prediction) & (curves.loss == loss)]
    ideal, best, curve = curve.ideal.iloc[0], curve[curve.best].iloc[0], curve[curve.floor > 0]
    lines: dict[str, tuple[Any, dict[str, Any]]] = {
        "RMSE": (np.sqrt(curve.exact_mse), {"color": INK, "lw": 2}),
        "Absolute bias": (curve.exact_bias.abs(), {"color": FAINT, "ls": "--"}),
        "Standard deviation": (np.sqrt(curve.exact_variance), {"color": FAINT, "ls": ":"}),
    }
    figure, (axes,) = canvas.panels(1, 1, 2.2)
    least = np.sqrt(best.exact_mse) / ideal
    for values, style in lines.values():
        axes.plot(curve.floor, (values / ideal).where(values / ideal > least / 30), **style)
    axes.plot(max(best.floor, curve.floor.min()), least, "o", color=INK, ms=7, mfc="white")
    axes.set(xlabel="Clipping floor", ylabel="Share of the ideal loss")
    canvas.plain_log(axes, "x")
    canvas.plain_log(axes, "y", shares=True)
    ring = {"marker": "o", "ls": "", "color": INK, "mfc": "white"}
    canvas.legend(figure, {name: style for name, (_, style) in lines.items()} | {"Least RMSE": ring})
    caption = f"Clipped IPS, given true θ, at every floor{run.where('clipping')} ({prediction}, {loss} loss)."
    return canvas.picture(figure, "clipping", caption, "Exact bias, deviation and RMSE against the clipping floor.")
