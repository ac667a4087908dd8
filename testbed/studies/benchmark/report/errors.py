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
from testbed.display.sweeps import Along, Side
from testbed.studies.benchmark.report.names import model_name, privileges_note
from testbed.studies.benchmark.result import BenchmarkResult

SLICES = {"all": "All items", "head": "Head: the most clicked fifth", "tail": "Tail: the other items"}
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
    yield from (Heading("What did the models learn?"), Text(INTRODUCTION))
    if rows.bias.notna().any():
        yield from paged(rows[rows.loss == "squared"], "model", partial(_bars, result))
    yield from paged(result.run.at_focus("predicted_relevance"), "model", partial(_predicted_against_true, result))
    if rows.bias.notna().any():
        yield from _along_floors(result, rows[(rows.loss == "squared") & (rows["slice"] == "all")])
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
            f"The {loss} loss against γ, above the least possible{result.run.where('model_error')}, ± one standard "
            f"error. The split needs two replications, and its errors three.{privileges_note(result)}"
        )
        if loss_rows.rough.any():
            caption += f" {ROUGH}"
        yield Table(f"model_error_{loss}", caption, ["Model", "Bias", "Variance", "Error"], body, folded=True)


def _figure(value: float, error: float) -> str:
    return f"{number(value)} ± {number(error, 1)}".removesuffix(f" ± {MISSING}")


def _bars(result: BenchmarkResult, rows: pd.DataFrame) -> Chart:
    labels = list(rows.model.unique())
    slices = list(rows.groupby("slice", sort=False))
    names = [model_name(result, label) for label in labels]

    def plot(grid: list[Axes]) -> None:
        for axes, (part, slice_rows) in zip(grid, slices, strict=True):
            for row in slice_rows.itertuples():
                place = labels.index(row.model)
                colour = look(result.run, row.model)["color"]
                axes.barh(place, row.bias, 0.6, color=colour, edgecolor=colour)
                axes.barh(place, row.variance, 0.6, row.bias, facecolor="white", edgecolor=colour)
            axes.set(title=SLICES[str(part)], xlabel="Squared error against γ")
            axes.locator_params("x", nbins=4)
            canvas.name_rows(axes, names)

    bar = {"marker": "s", "ls": "", "color": INK, "ms": 7}
    caption = (
        f"Each model's squared error, as bias and variance{result.run.where('model_error')}.{privileges_note(result)}"
    )
    panels = Panels(len(slices), 3, canvas.rows_height(names), 0.4, {"sharey": True, "sharex": True})
    legend = {"Bias": bar, "Variance": bar | {"markerfacecolor": "white"}}
    return Chart("model_error", caption, "Bars of each model's bias and variance.", panels, plot, legend)


def _predicted_against_true(result: BenchmarkResult, rows: pd.DataFrame) -> Chart:
    run = result.run
    slices = list(rows.groupby("slice"))

    def plot(grid: list[Axes]) -> None:
        for axes, (part, slice_rows) in zip(grid, slices, strict=True):
            axes.plot([0, 1], [0, 1], color=FAINT, ls="--", lw=1)
            for label, curve in slice_rows.sort_values("gamma").groupby("model"):
                axes.plot(curve.gamma, curve.predicted, **look(run, str(label)))
            axes.set(title=SLICES[str(part)], xlabel="True relevance γ")
        grid[0].set_ylabel("Mean prediction")

    caption = f"Predicted against true relevance{run.where('model_error')}. A perfect model follows the dashed line."
    legend = {model_name(result, label): look(run, label) for label in rows.model.unique()}
    panels = Panels(len(slices), 2, 2.5, options={"sharey": True})
    return Chart("predicted_relevance", caption, "Each model's mean prediction against γ.", panels, plot, legend)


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
        names = [canvas.clip(f"{row.floor:g}: {result.run.title(row.model)}", 20) for row in rows.itertuples()]
        grid[0].set_xticks(range(len(rows)), names)
        grid[0].set(xlabel="Clipping floor", ylabel="Squared error against γ")

    if rows.floor.nunique() == len(rows) > 2:
        caption = f"Clipping trades variance for bias{result.run.where('model_error')}. A floor of 1 is naive MF."
        legend = {part.title(): style for part, style in styles.items()}
        yield Chart("model_clipping", caption, "Bias and variance by clipping floor.", Panels(1, 1, 2.2), plot, legend)


def _along_sweep(result: BenchmarkResult) -> Iterator[Chart]:
    run = result.run
    rows = result.run.tables["model_error"]
    rows = rows[(rows.loss == "squared") & (rows["slice"] == "all")]

    def plot(along: Along, *sides: Side) -> None:
        for part, side in zip(SPLIT, sides, strict=True):
            for axes, panel_rows in side:
                bounded = panel_rows.assign(
                    low=panel_rows[part] - panel_rows[f"{part}_se"], high=panel_rows[part] + panel_rows[f"{part}_se"]
                )
                along.draw(axes, bounded, "model", part, ("low", "high"))
            side[0][0].set_ylabel(part.title())

    def curves(along: Along, index: int, rows: pd.DataFrame) -> Chart:
        legend = {model_name(result, label): look(run, label) for label in rows.model.unique()}
        alt = f"Curves of each model's bias and variance along {along.title}."
        caption = f"The two parts of the squared error along {along.title}, ± one standard error.{along.note()}"
        return Chart(f"model_error_sweep_{index}", caption, alt, *along.chart(rows, plot), legend)

    for index, key in enumerate(run.swept, 1):
        yield from paged(rows, "model", partial(curves, Along(run, key), index))
