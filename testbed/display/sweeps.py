"""Curves along a swept key."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from testbed.core.finished import Run, value_text
from testbed.display import canvas
from testbed.display.blocks import Panels
from testbed.display.canvas import look

MAX_COLUMNS = 3
FEWEST_ON_A_CURVE = 3
# The share of the distance between two settings over which their markers are spread.
SPREAD = 0.5
# One quantity's panels, each with its rows.
Side = list[tuple[Axes, pd.DataFrame]]


@dataclass(frozen=True)
class Along:
    """One swept key on the x axis, and a column of panels for some values of the next key."""

    run: Run
    key: str

    @property
    def title(self) -> str:
        return self.run.key_title(self.key)

    @property
    def across(self) -> str | None:
        return next((key for key in self.run.swept if key != self.key), None)

    @property
    def held(self) -> list[str]:
        return [key for key in self.run.swept if key not in (self.key, self.across)]

    def at_held_values(self, rows: pd.DataFrame) -> pd.DataFrame:
        for key in self.held:
            rows = rows[rows[key] == self.run.values_of(key)[-1]]
        return rows

    def held_note(self) -> str:
        return f" Held at {self.run.setting(len(self.run.points) - 1, self.held)}." if self.held else ""

    def columns(self, rows: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
        rows = self.at_held_values(rows)
        if self.across is None:
            return [("", rows)]
        values = self.run.values_of(self.across)
        chosen = [
            values[index] for index in np.unique(np.linspace(0, len(values) - 1, MAX_COLUMNS).round().astype(int))
        ]
        return [
            (f"{self.run.key_title(self.across)} = {value_text(value)}", rows[rows[self.across] == value])
            for value in chosen
        ]

    def note(self) -> str:
        text = self.held_note()
        if self.across and (total := len(self.run.values_of(self.across))) > MAX_COLUMNS:
            text += f" Columns show the first, middle and last of {total} values of {self.run.key_title(self.across)}."
        return text

    def draw(
        self, axes: Axes, rows: pd.DataFrame, method: str, column: str, band: tuple[str, str] | None = None
    ) -> None:
        values = self.run.values_of(self.key)
        numeric = not isinstance(values[0], str) and self.key != "seed"
        # A line would claim values that were not measured, between two settings or between choices without an order.
        is_curve = numeric and len(values) >= FEWEST_ON_A_CURVE
        values = sorted(values) if numeric else values
        by_method = rows.groupby(method, sort=False)
        for place, (label, curve) in enumerate(by_method):
            # Side by side, so that equal values do not hide each other.
            offset = SPREAD * ((place + 0.5) / len(by_method) - 0.5)
            curve = curve.assign(x=curve[self.key] if is_curve else curve[self.key].map(values.index) + offset)
            curve = curve.sort_values("x")
            style = look(self.run, str(label))
            axes.plot(curve.x, curve[column], ls="-" if is_curve else "", **style)
            if band:
                axes.vlines(curve.x, curve[band[0]], curve[band[1]], color=style["color"], lw=1)
        if is_curve and min(values) > 0 and max(values) / min(values) >= 20:
            canvas.plain_log(axes, "x")
        elif not is_curve:
            names = [canvas.clip(value_text(value), 16) for value in values]
            slanted: dict[str, Any] = {} if numeric else {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
            axes.set_xticks(range(len(values)), names, **slanted)
            axes.set_xlim(-0.5, len(values) - 0.5)
        axes.set_xlabel(canvas.clip(self.title, 32))

    def chart(
        self, rows: pd.DataFrame, plot: Callable[["Along", Side, Side], None]
    ) -> tuple[Panels, Callable[[list[Axes]], None]]:
        """Return the panels and the plot of a chart of two quantities. One swept key puts them side by side."""
        columns = self.columns(rows)
        width = len(columns)
        parts = [part for _, part in columns]

        def plot_both(grid: list[Axes]) -> None:
            for axes, (title, _) in zip(grid, columns, strict=False):
                axes.set_title(canvas.clip(title, 32))
            plot(self, list(zip(grid[:width], parts, strict=True)), list(zip(grid[width:], parts, strict=True)))

        return Panels(2, 2, 2.5) if width == 1 else Panels(2 * width, width, 2.0, options={"sharey": "row"}), plot_both
