"""The models' scores, at one setting and along each swept key."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from testbed.display import canvas
from testbed.display.blocks import Chart, Panels
from testbed.display.canvas import look
from testbed.display.layout import paged
from testbed.display.numbers import metric_title
from testbed.display.sweeps import Along, Side
from testbed.studies.benchmark.report.names import judged_on, model_name, privileges_note, slice_titles
from testbed.studies.benchmark.result import BenchmarkResult


def model_scores(result: BenchmarkResult) -> list[Chart]:
    return paged(result.scores, "model", partial(_model_scores, result))


def _model_scores(result: BenchmarkResult, rows: pd.DataFrame) -> Chart:
    run = result.run
    labels = list(rows.model.unique())
    names = [model_name(result, label) for label in labels]
    slices = slice_titles(result)
    losses = [each for each in result.metrics if each.metric.measure == "log_loss"]
    cases = [(metric, part) for metric in dict.fromkeys(result.lead_weightings + losses) for part in slices]

    def plot(grid: list[Axes]) -> None:
        for axes, (metric, part) in zip(grid, cases, strict=True):
            for row in rows[(rows.metric == metric.name) & (rows["slice"] == part)].itertuples():
                place = labels.index(row.model)
                style = canvas.look(run, row.model)
                axes.plot([row.ci_low, row.ci_high], [place] * 2, color=style["color"], lw=2)
                axes.plot(row.mean, place, **style)
            axes.set_title(
                f"{metric_title(metric)}, {slices[part]}"
                + (" (lower is better)" if metric.metric.lower_is_better else "")
            )
            axes.locator_params("x", nbins=5)
            canvas.name_rows(axes, names)

    caption = (
        f"Models on {judged_on(result, 'all')}{run.where('benchmark')}, with 95% intervals. Intervals that "
        f"overlap can still differ clearly when paired.{privileges_note(result)}"
    )
    panels = Panels(len(cases), 2, canvas.rows_height(names, 0.19) + 0.1, 0.1, {"sharey": True})
    return Chart("models", caption, "Each model's score with its interval, on all and rare items.", panels, plot)


def model_curves(result: BenchmarkResult) -> Iterator[Chart]:
    run = result.run
    rows = result.run.tables["benchmark"]
    lead = result.lead_weightings[0]

    def curves(key: str, name: str, title: str, column: str, band: tuple[str, str], rows: pd.DataFrame) -> Chart:
        def plot(along: Along, *sides: Side) -> None:
            for (part, words), side in zip(slice_titles(result).items(), sides, strict=True):
                for axes, panel_rows in side:
                    along.draw(axes, panel_rows[panel_rows["slice"] == part], "model", column, band)
                side[0][0].set_ylabel(canvas.wrap(f"{title}, {words}", 28))

        along = Along(run, key)
        better = " Lower is better." if column != "mean" or lead.metric.lower_is_better else ""
        caption = f"{title} along {along.title}, with 95% intervals.{better}{along.note()}{privileges_note(result)}"
        legend = {model_name(result, label): look(run, label) for label in rows.model.unique()}
        alt = f"Curves of {title} for each model along {along.title}."
        return Chart(name, caption, alt, *along.chart(rows, plot), legend)

    for index, key in enumerate(run.swept, 1):
        make = partial(curves, key, f"models_sweep_{index}", metric_title(lead), "mean", ("ci_low", "ci_high"))
        yield from paged(rows[rows.metric == lead.name].dropna(subset="mean"), "model", make)
        if "oracle_ratio" in rows:
            title = "Log loss relative to the oracle"
            band = "oracle_ratio_low", "oracle_ratio_high"
            make = partial(curves, key, f"oracle_sweep_{index}", title, "oracle_ratio", band)
            yield from paged(rows.dropna(subset="oracle_ratio"), "model", make)
