"""The chart of one quantity along a swept key."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from testbed.core.finished import Run, value_text
from testbed.display import canvas
from testbed.display.blocks import Chart, Panels
from testbed.display.canvas import look
from testbed.display.layout import paged

MAX_COLUMNS = 3
FEWEST_ON_A_CURVE = 3
# The share of the distance between two settings over which their markers are spread.
SPREAD = 0.5


@dataclass(frozen=True)
class Quantity:
    """`column` is drawn for each value of `method`, whose `label` the legend shows. `band` has its interval's ends."""

    title: str
    column: str
    method: str
    label: Callable[[str], str]
    source: str
    band: tuple[str, str] | None = None
    finish: Callable[[Axes], None] = lambda axes: None


def sweep_charts(run: Run, name: str, rows: pd.DataFrame, quantity: Quantity, remark: str) -> Iterator[Chart]:
    """Give a chart along each swept key. `remark` ends the first sentence of its caption."""
    for index, key in enumerate(run.swept if rows[quantity.column].notna().any() else [], 1):
        yield from paged(rows, quantity.method, partial(Along(run, key).chart, f"{name}_{index}", quantity, remark))


@dataclass(frozen=True)
class Along:
    """One swept key on the x axis, and a panel for some values of the next key."""

    run: Run
    key: str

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

    def chart(self, name: str, quantity: Quantity, remark: str, rows: pd.DataFrame) -> Chart:
        panels = self._panels(rows)

        def plot(grid: list[Axes]) -> None:
            for axes, (title, panel_rows) in zip(grid, panels.items(), strict=True):
                self.draw(axes, panel_rows, quantity.method, quantity.column, quantity.band)
                axes.set_title(canvas.clip(title, 32))
            # Only now, since the panels share a scale that must fit them all.
            for axes in grid:
                quantity.finish(axes)
            canvas.name_left_edge(grid, quantity.title)

        caption = f"{quantity.title} along {self.run.key_title(self.key)}{remark}.{self.held_note()}"
        if self.across and (total := len(self.run.values_of(self.across))) > MAX_COLUMNS:
            caption += (
                f" Panels show the first, middle and last of {total} values of {self.run.key_title(self.across)}."
            )
        legend = {quantity.label(label): look(self.run, label) | {"ls": ""} for label in rows[quantity.method].unique()}
        layout = Panels(len(panels), MAX_COLUMNS, 2.1, 0.3, {"sharey": True})
        return Chart(name, caption, f"{quantity.title} at each setting.", layout, plot, quantity.source, legend)

    def _panels(self, rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
        rows = self.at_held_values(rows)
        if self.across is None:
            return {"": rows}
        values = self.run.values_of(self.across)
        chosen = [values[index] for index in np.linspace(0, len(values) - 1, MAX_COLUMNS).round().astype(int)]
        title = self.run.key_title(self.across)
        return {f"{title} = {value_text(value)}": rows[rows[self.across] == value] for value in chosen}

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
            axes.plot(curve.x, curve[column], ls="-" if is_curve else "", **style, **canvas.layered(place, is_curve))
            if band:
                axes.vlines(curve.x, curve[band[0]], curve[band[1]], color=style["color"], lw=1)
        title = self.run.key_title(self.key)
        if is_curve and min(values) > 0 and max(values) / min(values) >= 20:
            canvas.plain_log(axes, "x")
            title += " (logarithmic)"
        elif not is_curve:
            names = [canvas.clip(value_text(value), 16) for value in values]
            is_long = sum(map(len, names)) > 30
            slanted: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if is_long else {}
            axes.set_xticks(range(len(values)), names, **slanted)
            axes.set_xlim(-0.5, len(values) - 0.5)
        axes.set_xlabel(canvas.clip(title, 32))
