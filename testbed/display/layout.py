"""How large a chart is, and how one that no page could hold is cut into several."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from testbed.display.blocks import Chart
from testbed.display.canvas import wrap

# In inches: the report's width, and the tallest figure that then fits on a page with its caption.
WIDTH, MAX_HEIGHT = 7.6, 10.0
NARROW = 5


def grid_of(chart: Chart, width: float) -> tuple[int, int]:
    """Return the numbers of rows and columns. A narrow figure stacks its panels, unless they form a table."""
    panels = chart.panels
    stacked = width < NARROW and panels.options.get("sharey") != "row"
    columns = 1 if stacked else min(panels.count, panels.columns)
    return math.ceil(panels.count / columns), columns


def legend_of(chart: Chart, width: float) -> tuple[list[str], int]:
    """Return the legend's labels and its number of columns."""
    labels = [wrap(name, 30) for name in chart.legend]
    longest = max(len(line) for label in labels for line in label.split("\n"))
    letters = width * (17.5 if width < NARROW else 13.2)
    return labels, max(1, min(len(labels), 6, int(letters // (8 + longest))))


def height_of(chart: Chart, width: float = WIDTH) -> float:
    height = grid_of(chart, width)[0] * chart.panels.height * (0.8 if width < NARROW else 1) + chart.panels.extra
    if not chart.legend:
        return height
    labels, columns = legend_of(chart, width)
    return height + 0.17 * math.ceil(len(labels) / columns) * max(label.count("\n") + 1 for label in labels)


def paged(rows: pd.DataFrame, method: str, chart_of: Callable[[pd.DataFrame], Chart]) -> list[Chart]:
    """The chart of these rows or, if that is too tall, one for each share of the values in the column `method`."""
    labels = list(rows[method].unique())
    charts = [chart_of(rows)]
    while (tallest := max(map(height_of, charts))) > MAX_HEIGHT and len(charts) < len(labels):
        pages = min(max(len(charts) + 1, int(len(charts) * tallest / MAX_HEIGHT)), len(labels))
        charts = [chart_of(rows[rows[method].isin(part)]) for part in np.array_split(np.array(labels, object), pages)]
    if len(charts) == 1:
        return charts
    return [
        replace(
            chart,
            name=f"{chart.name}_part_{number}" if number > 1 else chart.name,
            caption=f"{chart.caption} Part {number} of {len(charts)}.",
        )
        for number, chart in enumerate(charts, 1)
    ]
