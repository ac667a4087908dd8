"""How large a chart is, and how one that no page could hold is cut into several."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from testbed.display.blocks import Chart
from testbed.display.canvas import wrap

# In inches: a figure of one column of panels, one of several, and the tallest that fits on a page with its caption.
COLUMN, WIDTH, MAX_HEIGHT = 3.4, 7.6, 9.0
NARROW = 5


def width_of(chart: Chart) -> float:
    """Its width in the report. On a phone every figure has one column."""
    return COLUMN if min(chart.panels.count, chart.panels.columns) == 1 else WIDTH


def grid_of(chart: Chart, width: float) -> tuple[int, int]:
    """Return the numbers of rows and columns. A narrow figure stacks its panels."""
    columns = 1 if width < NARROW else min(chart.panels.count, chart.panels.columns)
    return math.ceil(chart.panels.count / columns), columns


def legend_of(chart: Chart, width: float) -> tuple[list[str], int]:
    """Return the legend's labels and its number of columns."""
    labels = [wrap(name, 24) for name in chart.legend]
    longest = max(len(line) for label in labels for line in label.split("\n"))
    letters = width * (18 if width < NARROW else 13.2)
    return labels, max(1, min(len(labels), 6, int(letters // (6 + longest))))


def height_of(chart: Chart, width: float | None = None) -> float:
    width = width or width_of(chart)
    height = grid_of(chart, width)[0] * chart.panels.height + chart.panels.extra
    if not chart.legend:
        return height
    labels, columns = legend_of(chart, width)
    return height + 0.16 * math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)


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
