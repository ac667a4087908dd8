"""What all figures share: one colour per method, and axes for names and shares."""

import math
import textwrap
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from testbed.core.finished import Run, once_a_run
from testbed.display.numbers import number, percent

INK, FAINT = "#222222", "#888888"
# Okabe and Ito's colours, then Paul Tol's. Markers differ too, so colour is never the only cue.
COLOURS = ["#0072B2", "#D55E00", "#E69F00", "#CC79A7", "#009E73", "#56B4E9", "#332288", "#882255", "#999933"]
COLOURS += ["#44AA99", "#666666", "#AA4499", "#117733", "#661100", "#000000", "#6699CC"]
MARKERS = "osD^vPX<>ph*d"
PLAIN = {"color": COLOURS[0], "marker": "o"}
# A model shares its estimator's look.
USUAL = {"ips": 0, "relmf": 0, "naive": 1, "naive_mf": 1, "wmf": 2, "expomf": 3, "clipped_ips": 4, "clipped_relmf": 4}


def look(run: Run, label: str) -> dict[str, Any]:
    slot = _slots(run)[label]
    return {"color": COLOURS[slot % len(COLOURS)], "marker": MARKERS[slot % len(MARKERS)]}


@once_a_run
def _slots(run: Run) -> dict[str, int]:
    taken = {USUAL[method] for method in run.methods if method in USUAL}
    free = cycle(slot for slot in range(len(COLOURS) * len(MARKERS)) if slot not in taken)
    return {method: USUAL[method] if method in USUAL else next(free) for method in run.methods}


def layered(place: int, is_curve: bool = True) -> dict[str, Any]:
    """Each curve has dashes of its own and open markers, so that one beneath it still shows."""
    return {"dashes": (4 + place, 1.5) if place else (None, None), "fillstyle": "none"} if is_curve else {}


def wrap(text: str, width: int = 22) -> str:
    # A line is not to start with a lone symbol.
    return "\n".join(textwrap.wrap(text.replace(" θ", "\u00a0θ"), width))


def clip(text: str, width: int) -> str:
    """Wrap text into about three lines. The middle goes, since like names mostly differ at the end."""
    lines = textwrap.wrap(text, width)
    return "\n".join(lines if len(lines) <= 3 else [f"{lines[0]}…", *textwrap.wrap(text[2 - 2 * width :], width)])


def rows_height(names: Sequence[str], per_row: float = 0.22) -> float:
    return 0.45 + len(names) * max(per_row, 0.14 * max(wrap(name).count("\n") + 1 for name in names))


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [wrap(name) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)


def name_left_edge(grid: list[Axes], quantity: str) -> None:
    """Label the y axis once in each row of panels, however they are stacked."""
    for axes in grid:
        if (place := axes.get_subplotspec()) and place.is_first_col():
            axes.set_ylabel(wrap(quantity, 32))


def as_percent(axis: Axis, ticks: int = 5) -> None:
    axis.set_major_locator(ticker.MaxNLocator(ticks))
    axis.set_major_formatter(lambda value, _: number(100 * round(value, 12), 4) + "%")


def signed_log(axes: Axes, direction: str, shares: Any) -> None:
    """Linear within ±1% and logarithmic beyond, so that small and large biases both show."""
    finite = np.append(np.asarray(shares, float)[np.isfinite(shares)], [-0.012, 0.012])
    low, high = 1.6 * finite.min(), 1.6 * finite.max()
    decades = [10.0**power for power in range(-2, 13)]
    decades = decades[:: math.ceil(sum((decade <= high) + (decade <= -low) for decade in decades) / 5)]
    ticks = [tick for decade in decades for tick in (-decade, decade) if low <= tick <= high]
    getattr(axes, f"set_{direction}scale")("symlog", linthresh=0.01)
    getattr(axes, f"set_{direction}ticks")([0, *ticks], [percent(tick, signed=True) for tick in (0, *ticks)])
    getattr(axes, f"set_{direction}lim")(low, high)
    getattr(axes, f"{direction}axis").set_minor_locator(ticker.NullLocator())


def plain_log(axes: Axes, direction: str, shares: bool = False) -> None:
    """Call after plotting. Matplotlib's own labels need the mathematics parser, which users' text must not meet."""
    axis = getattr(axes, f"{direction}axis")
    if 0 < axis.get_minpos() < np.inf:
        getattr(axes, f"set_{direction}scale")("log", nonpositive="mask")
        low, high = axis.get_view_interval()
        steps: tuple[float, ...]
        if high / low > 100:
            steps = (1,)
        elif high / low > 4:
            steps = (1, 2, 5)
        else:
            steps = (1, 1.5, 2, 3, 5, 7)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=6))
        axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda value, _: number(100 * value) + "%" if shares else number(value))
