"""The bias and variance of what was learnt."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from testbed.display import canvas
from testbed.display.blocks import Chart, Element, Heading, Panels, Table, Text
from testbed.display.canvas import FAINT, INK, look
from testbed.display.layout import paged
from testbed.display.numbers import MISSING, number
from testbed.display.sweeps import FEWEST_ON_A_CURVE, Quantity, sweep_charts
from testbed.studies.benchmark.report.names import model_name
from testbed.studies.benchmark.result import BenchmarkResult

SLICES = {"head": "Head: the most clicked fifth", "tail": "Tail: the other items"}
SPLIT = ("bias", "variance")
INTRODUCTION = (
    "Fitted again on new clicks, a model gives other predictions. Its error against γ is the error of their average, "
    "the bias, plus their scatter around that average, the variance. WMF and ExpoMF are judged on their raw scores."
)
ROUGH = "– The fits scatter too widely for these few replications to split their error. Raise `replications`."


def error_section(result: BenchmarkResult) -> Iterator[Element]:
    rows = result.run.at_focus("model_error")
    if rows.empty:
        return
    yield from (Heading("The models' errors"), Text(INTRODUCTION))
    if rows.bias.notna().any():
        yield from paged(_squared(rows), "model", partial(_bars, result))
    yield from paged(result.run.at_focus("predicted_relevance"), "model", partial(_predicted_against_true, result))
    if rows.bias.notna().any():
        yield from _along_floors(result, _squared(rows))
        yield from _along_sweep(result)
    for loss, loss_rows in rows[rows["slice"] == "all"].groupby("loss", sort=False):
        body = [
            [
                model_name(result, row["model"]),
                *(_figure(row[part], row[f"{part}_se"]) if not row["rough"] else MISSING for part in SPLIT),
                _figure(row["error"], row["error_se"]),
            ]
            for row in loss_rows.to_dict("records")
        ]
        caption = (
            f"The {loss} loss against γ, above the least possible{result.run.where('model_error')}. ± is one standard "
            "error. The split needs two replications, and its errors three."
        )
        if loss_rows.rough.any():
            caption += f" {ROUGH}"
        header = ["Model", "Bias", "Variance", "Error"]
        yield Table(f"model_error_{loss}", caption, header, body, source="model_error", folded=True)


def _figure(value: float, error: float) -> str:
    return f"{number(value)} ± {number(error, 1)}".removesuffix(f" ± {MISSING}")


def _squared(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[(rows.loss == "squared") & (rows["slice"] == "all")]


def _bars(result: BenchmarkResult, rows: pd.DataFrame) -> Chart:
    names = [model_name(result, label) for label in rows.model]

    def plot(grid: list[Axes]) -> None:
        (axes,) = grid
        colours = [look(result.run, label)["color"] for label in rows.model]
        axes.barh(range(len(rows)), rows.bias, 0.6, color=colours, edgecolor=colours)
        axes.barh(range(len(rows)), rows.variance, 0.6, rows.bias, facecolor="white", edgecolor=colours)
        axes.set_xlabel("Squared error against γ")
        axes.locator_params("x", nbins=4)
        canvas.name_rows(axes, names)

    bar = {"marker": "s", "ls": "", "color": INK, "ms": 7}
    caption = f"Each model's squared error, as bias and variance{result.run.where('model_error')}."
    panels = Panels(1, 1, canvas.rows_height(names), 0.2)
    legend = {"Bias": bar, "Variance": bar | {"markerfacecolor": "white"}}
    return Chart("model_error", caption, "Bars of each model's bias and variance.", panels, plot, "model_error", legend)


def _predicted_against_true(result: BenchmarkResult, rows: pd.DataFrame) -> Chart:
    run = result.run
    slices = list(rows.groupby("slice"))

    def plot(grid: list[Axes]) -> None:
        for axes, (part, slice_rows) in zip(grid, slices, strict=True):
            axes.plot([0, 1], [0, 1], color=FAINT, lw=1)
            for place, (label, curve) in enumerate(slice_rows.sort_values("gamma").groupby("model")):
                axes.plot(curve.gamma, curve.predicted, **look(run, str(label)), **canvas.layered(place))
            axes.set(title=SLICES[str(part)], xlabel="True relevance γ")
        canvas.name_left_edge(grid, "Mean prediction")

    caption = f"Predicted against true relevance{run.where('model_error')}. A perfect model follows the grey diagonal."
    legend = {model_name(result, label): look(run, label) | {"ls": ""} for label in rows.model.unique()}
    panels = Panels(len(slices), 2, 2.3, options={"sharey": True})
    alt = "Each model's mean prediction against γ."
    return Chart("predicted_relevance", caption, alt, panels, plot, "predicted_relevance", legend)


def _along_floors(result: BenchmarkResult, rows: pd.DataFrame) -> Iterator[Chart]:
    rows = rows.assign(floor=rows.model.map(result.clipping_floors)).dropna(subset="floor").sort_values("floor")
    styles: dict[str, dict[str, Any]] = {
        "error": {"color": INK, "marker": "o"},
        "bias": {"color": FAINT, "ls": "--", "marker": "s"},
    }
    styles["variance"] = {"color": FAINT, "ls": ":", "marker": "^"}

    def plot(grid: list[Axes]) -> None:
        for part, style in styles.items():
            grid[0].errorbar(range(len(rows)), rows[part], rows[f"{part}_se"].fillna(0), **style)
        grid[0].set_xticks(range(len(rows)), [f"{floor:g}" for floor in rows.floor])
        grid[0].set(xlabel="Clipping floor", ylabel="Squared error against γ")

    if rows.floor.nunique() == len(rows) > 2:
        caption = (
            f"Clipping trades variance for bias{result.run.where('model_error')}. Floor 0 is Rel-MF, and 1 naive MF."
        )
        legend = {part.title(): style for part, style in styles.items()}
        alt = "Bias and variance by clipping floor."
        yield Chart("model_clipping", caption, alt, Panels(1, 1, 2), plot, "model_error", legend)


def _along_sweep(result: BenchmarkResult) -> Iterator[Chart]:
    rows = _squared(result.run.tables["model_error"])
    for part in SPLIT if len(result.run.points) >= FEWEST_ON_A_CURVE else ():
        bounded = rows.assign(low=rows[part] - rows[f"{part}_se"], high=rows[part] + rows[f"{part}_se"])
        quantity = Quantity(part.title(), part, "model", partial(model_name, result), "model_error", ("low", "high"))
        remark = ", as a part of the squared error against γ, ± one standard error"
        yield from sweep_charts(result.run, f"model_{part}_sweep", bounded, quantity, remark)
