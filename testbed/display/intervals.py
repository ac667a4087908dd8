"""The chart of estimates with their intervals, a row for each name."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from testbed.display import canvas
from testbed.display.blocks import Chart, Panels

# The share of a row's height over which its marks are spread.
SPREAD = 0.7


class Mark(NamedTuple):
    name: str
    value: float
    low: float
    high: float
    style: dict[str, Any] = canvas.PLAIN


def interval_chart(
    name: str, caption: str, quantity: str, marks: list[Mark], source: str, finish: Callable[[Axes], None] | None = None
) -> Chart:
    """Marks of one name share a row. `finish` may add a line of reference, or set the scale."""
    names = list(dict.fromkeys(mark.name for mark in marks))

    def plot(grid: list[Axes]) -> None:
        (axes,) = grid
        for place, own in enumerate([mark for mark in marks if mark.name == each] for each in names):
            _, values, lows, highs, styles = zip(*own, strict=True)
            heights = place + SPREAD * ((np.arange(len(own)) + 0.5) / len(own) - 0.5)
            axes.hlines(heights, lows, highs, color=styles[0]["color"], lw=1.5)
            axes.plot(values, heights, ls="", **styles[0])
        canvas.name_rows(axes, names)
        axes.locator_params("x", nbins=4)
        axes.set_xlabel(canvas.wrap(quantity, 32))
        if finish:
            finish(axes)

    height = canvas.rows_height(names, 0.22 if len(marks) == len(names) else 0.34)
    return Chart(name, caption, f"{quantity}, with an interval for each row.", Panels(1, 1, height, 0.2), plot, source)
