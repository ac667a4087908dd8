"""Bias against variance: by estimator, by item popularity, by clipping floor and over two swept keys."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from testbed.core.finished import Run, first_world, value_text
from testbed.display import canvas
from testbed.display.blocks import Chart, Panels
from testbed.display.canvas import FAINT, INK, look
from testbed.display.numbers import number, percent
from testbed.display.sweeps import Along
from testbed.studies.audit.verdicts.result import mean_of_all

NEGLIGIBLE = 1e-18


def bias_and_variance(run: Run, rows: pd.DataFrame, words: str) -> Chart:
    names = [run.title(label) for label in rows.estimator]

    def plot(grid: list[Axes]) -> None:
        (axes,) = grid
        parts = np.array([rows.bias**2, rows.deviation**2]).T
        left = np.min(parts[parts > NEGLIGIBLE], initial=1) / 10
        for place, (label, pair) in enumerate(zip(rows.estimator, parts, strict=True)):
            colour = look(run, label)["color"]
            for shift, value, face in zip((-0.2, 0.2), pair, (colour, "white"), strict=True):
                axes.barh(place + shift, np.fmax(value - left, 0), 0.32, left, facecolor=face, edgecolor=colour)
                text = "0" if value <= NEGLIGIBLE else number(value, 2)
                end = np.fmax(value, left), place + shift
                axes.annotate(text, end, (3, 0), textcoords="offset points", va="center")
        axes.set_xlim(left, 30 * np.nanmax(parts, initial=10 * left))
        canvas.plain_log(axes, "x")
        canvas.name_rows(axes, names)
        axes.set_xlabel("Share of the squared ideal loss\n(logarithmic)")

    bar = {"marker": "s", "ls": "", "color": INK, "ms": 7}
    legend = {"Bias²": bar, "Variance": bar | {"markerfacecolor": "white"}}
    caption = f"The two parts of the mean squared error{run.where('audit')} ({words}), exact where a closed form holds."
    alt = "Bars of squared bias and variance for each estimator."
    panels = Panels(1, 1, canvas.rows_height(names, 0.32), 0.3)
    return Chart("bias_variance", caption, alt, panels, plot, "audit", legend)


def popularity_split(run: Run, rows: pd.DataFrame, words: str) -> Chart:
    split = run.at_focus("popularity_split").merge(rows[["prediction", "loss", "estimator", "scale"]])
    split["bias"] = split.exact_bias / split.scale
    split["variance"] = split.exact_variance / split.groupby("estimator").exact_variance.transform("sum")
    labels = list(split.estimator.unique())
    names = [run.title(label) for label in labels]

    def plot(grid: list[Axes]) -> None:
        titles = "Bias, as a share of the ideal loss", "Share of the estimator's variance"
        for axes, column, title in zip(grid, ("bias", "variance"), titles, strict=True):
            values = split.pivot(index="estimator", columns="group", values=column).loc[labels].to_numpy()
            largest = np.nanmax(np.abs(values), initial=1e-3)
            shades, least = ("PuOr_r", -2.2 * largest) if column == "bias" else ("Greys", 0)
            axes.pcolormesh(
                range(values.shape[1]), range(len(labels)), values, cmap=shades, vmin=least, vmax=2.2 * largest
            )
            for (row, group), value in np.ndenumerate(values):
                axes.text(group, row, percent(round(value, 3), column == "bias"), ha="center", va="center")
            axes.set_xticks(range(values.shape[1]), [str(group + 1) for group in range(values.shape[1])])
            axes.set(title=title, xlabel="Items, from most to least clicked")
            axes.grid(False)
            canvas.name_rows(axes, names)

    caption = f"Where exact bias and variance come from{run.where('audit')} ({words}), in equal groups of items."
    panels = Panels(2, 2, canvas.rows_height(names, 0.26), 0.4, {"sharey": True})
    alt = "A grid of bias and variance by item popularity."
    return Chart("popularity_split", caption, alt, panels, plot, "popularity_split")


def clipping_curve(run: Run, rows: pd.DataFrame) -> Chart:
    curves = run.at_focus("clipping")
    prediction = rows.prediction.iloc[0]
    loss = curves.loss.iloc[0]
    curve = curves[(curves.prediction == prediction) & (curves.loss == loss)]
    ideal = curve.ideal.iloc[0]
    best = curve[curve.best].iloc[0]
    curve = curve[curve.floor > 0]
    lines: dict[str, tuple[Any, dict[str, Any]]] = {
        "RMSE": (np.sqrt(curve.exact_mse), {"color": INK, "lw": 2}),
        "Absolute bias": (curve.exact_bias.abs(), {"color": FAINT, "ls": "--"}),
        "Standard deviation": (np.sqrt(curve.exact_variance), {"color": FAINT, "ls": ":"}),
    }

    def plot(grid: list[Axes]) -> None:
        (axes,) = grid
        least = np.sqrt(best.exact_mse) / ideal
        for values, style in lines.values():
            axes.plot(curve.floor, (values / ideal).where(values / ideal > least / 30), **style)
        axes.plot(max(best.floor, curve.floor.min()), least, "o", color=INK, ms=7, mfc="white")
        axes.set(xlabel="Clipping floor (logarithmic)", ylabel="Share of the ideal loss\n(logarithmic)")
        canvas.plain_log(axes, "x")
        canvas.plain_log(axes, "y", shares=True)

    ring = {"marker": "o", "ls": "", "color": INK, "mfc": "white"}
    legend = {name: style for name, (_, style) in lines.items()} | {"Least RMSE": ring}
    caption = f"Clipped IPS, given true θ, at every floor{run.where('clipping')} ({prediction}, {loss} loss)."
    alt = "Exact bias, deviation and RMSE against the clipping floor."
    return Chart("clipping", caption, alt, Panels(1, 1, 2), plot, "clipping", legend)


def break_even_map(run: Run, rmses: pd.DataFrame, chosen: pd.DataFrame) -> Chart | None:
    along = Along(run, run.swept[0])
    rows = first_world(rmses).dropna(subset="ratio_to_best_other")
    rows = rows[(rows.prediction == chosen.prediction.iloc[0]) & (rows.loss == chosen.loss.iloc[0])]
    rows = along.at_held_values(rows)
    labels = list(rows.estimator[rows.lowest].unique())
    keys = run.swept[:2]
    if rows.estimator.nunique() < 2:
        return None
    xs, ys = (_in_order(run, key) for key in keys)

    def by_keys(table: pd.DataFrame, column: str) -> Any:
        return table.pivot(index=keys[1], columns=keys[0], values=column).reindex(index=ys, columns=xs).to_numpy(float)

    best = rows[rows.lowest]
    winners = by_keys(best.assign(winner=best.estimator.map(labels.index)), "winner")

    def plot(grid: list[Axes]) -> None:
        (axes,) = grid
        colours = ListedColormap([look(run, label)["color"] for label in labels])
        axes.pcolormesh(
            range(len(xs)), range(len(ys)), winners, cmap=colours, vmin=-0.5, vmax=len(labels) - 0.5, alpha=0.25
        )
        for place, label in enumerate(labels):
            axes.plot(*np.nonzero(winners == place)[::-1], ls="", **look(run, label))
        # Between winners only, so that both sides of a border draw the same line.
        errors = np.log(np.maximum([by_keys(rows[rows.estimator == label], "rmse") for label in labels], 1e-300))
        for place in range(len(labels) - 1):
            lead = errors[place] - np.fmin.reduce(np.delete(errors, place, axis=0))
            if (lead < 0).any() and (lead > 0).any():
                axes.contour(lead, [0], colors=INK, linewidths=1.3)
        _name_axes(run, axes, keys)

    entries = {run.title(label): look(run, label) | {"ls": ""} for label in labels}
    legend = entries | ({"Break-even": {"color": INK}} if len(labels) > 1 else {})
    caption = (
        f"The estimator with the lowest RMSE (prediction {chosen.prediction.iloc[0]}, {chosen.loss.iloc[0]} loss). The "
        "break-even line interpolates the ratio of RMSEs between the marked settings; a tie goes to the first listed."
    )
    caption += along.held_note()
    alt = "A map over two swept keys, coloured by the best estimator."
    panels = Panels(1, 1, min(5, 1.6 + 0.3 * len(ys)))
    return Chart("break_even", caption, alt, panels, plot, "lowest_rmse", legend)


def bias_map(run: Run, audit: pd.DataFrame, chosen: pd.DataFrame, words: str) -> Chart:
    along = Along(run, run.swept[0])
    keys = run.swept[:2]
    rows = along.at_held_values(audit.merge(chosen[["prediction", "loss", "estimator"]]))
    xs, ys = (_in_order(run, key) for key in keys)
    maps = {
        label: estimator_rows.groupby(keys)
        .bias.agg(mean_of_all)
        .unstack(keys[0])
        .reindex(index=ys, columns=xs)
        .to_numpy(float)
        for label, estimator_rows in rows.groupby("estimator", sort=False)
    }

    def plot(grid: list[Axes]) -> None:
        largest = 2.2 * np.nanmax(np.abs(list(maps.values())), initial=0.01)
        for axes, (label, values) in zip(grid, maps.items(), strict=True):
            axes.pcolormesh(range(len(xs)), range(len(ys)), values, cmap="PuOr_r", vmin=-largest, vmax=largest)
            for (row, column), value in np.ndenumerate(values) if max(values.shape) <= 7 else ():
                axes.text(column, row, percent(round(value, 3), True), ha="center", va="center")
            axes.set_title(canvas.clip(run.title(str(label)), 32))
            _name_axes(run, axes, keys)
            axes.label_outer()

    caption = (
        f"Bias by {run.key_title(keys[0])} and {run.key_title(keys[1])}, as a share of the ideal loss ({words}). "
        f"Orange overstates it.{along.held_note()}"
    )
    panels = Panels(len(maps), 3 if len(maps) != 4 else 2, min(3, 1.2 + 0.22 * len(ys)), 0.4)
    return Chart("bias_map", caption, "A map of each estimator's bias over two swept keys.", panels, plot, "audit")


def _in_order(run: Run, key: str) -> list[Any]:
    return run.values_of(key) if isinstance(run.values_of(key)[0], str) else sorted(run.values_of(key))


def _name_axes(run: Run, axes: Axes, keys: list[str]) -> None:
    for axis, key in zip((axes.xaxis, axes.yaxis), keys, strict=True):
        values = _in_order(run, key)
        step = -(-len(values) // 7)
        axis.set_ticks(range(0, len(values), step), [canvas.clip(value_text(value), 14) for value in values[::step]])
        axis.set_label_text(canvas.clip(run.key_title(key), 32))
    axes.grid(False)
