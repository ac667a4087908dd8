"""What all figures share: style, one colour per method, axes for shares, and saving."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from testbed.report.blocks import Picture
from testbed.report.numbers import number, percent
from testbed.report.run import Run

WIDTH = 7.6
INK, FAINT = "#222222", "#888888"
# Okabe and Ito's colours, then Paul Tol's. Markers differ too, so colour is never the only cue.
COLOURS = ["#0072B2", "#D55E00", "#E69F00", "#CC79A7", "#009E73", "#56B4E9", "#332288", "#882255", "#999933"]
COLOURS += ["#44AA99", "#666666", "#AA4499", "#117733", "#661100", "#000000", "#6699CC"]
MARKERS = "osD^vPX<>ph*d"
# A model shares its estimator's look.
USUAL = {"ips": 0, "relmf": 0, "naive": 1, "naive_mf": 1, "wmf": 2, "expomf": 3, "clipped_ips": 4, "clipped_relmf": 4}
FALLBACK_FONTS = ["Noto Sans CJK JP", "Hiragino Sans", "PingFang SC", "Microsoft YaHei", "Noto Sans"]


@contextmanager
def house_style() -> Iterator[None]:
    installed = set(font_manager.get_font_names())
    settings: Any = {
        "font.family": ["DejaVu Sans", *(name for name in FALLBACK_FONTS if name in installed)],
        "font.size": 8.5,
        "text.parse_math": False,
        "axes.titlesize": 8.5,
        "axes.titlelocation": "left",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": FAINT,
        "axes.grid": True,
        "axes.axisbelow": True,
        "grid.color": "#ECECEC",
        "xtick.labelsize": 8,
        "ytick.labelsize": 8,
        "legend.frameon": False,
        "lines.linewidth": 1.4,
        "lines.markersize": 4.5,
        "svg.hashsalt": "testbed",
    }
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(settings)
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def look(run: Run, label: str) -> dict[str, Any]:
    taken = {USUAL[method] for method in run.methods if method in USUAL}
    free = cycle(slot for slot in range(len(COLOURS) * len(MARKERS)) if slot not in taken)
    slots = {method: USUAL[method] if method in USUAL else next(free) for method in run.methods}
    return {"color": COLOURS[slots[label] % len(COLOURS)], "marker": MARKERS[slots[label] % len(MARKERS)]}


def wrap(text: str, width: int = 26) -> str:
    return "\n".join(textwrap.wrap(text, width, max_lines=3, placeholder="…"))


def panels(count: int, columns: int, height: float, extra: float = 0.5, **shared: Any) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure((WIDTH, rows * height + extra), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for place in range(count, len(axes)):
        axes[place].remove()
        axes[place - columns].tick_params(labelbottom=True)
    return figure, axes[:count]


def rows_height(names: Sequence[str], per_row: float = 0.22) -> float:
    return 0.45 + len(names) * max(per_row, 0.14 * max(wrap(name).count("\n") + 1 for name in names))


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [wrap(name) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)


def as_percent(axis: Axis, ticks: int = 5) -> None:
    axis.set_major_locator(ticker.MaxNLocator(ticks))
    axis.set_major_formatter(lambda value, _: number(100 * round(value, 12), 4) + "%")


def signed_log(axes: Axes, direction: str, shares: Any) -> None:
    """Linear within ±1% and logarithmic beyond, so that small and large biases both show."""
    finite = np.append(np.asarray(shares, float)[np.isfinite(shares)], [-0.012, 0.012])
    low, high = 1.6 * finite.min(), 1.6 * finite.max()
    decades = [10.0**power for power in range(-2, 13)]
    decades = decades[:: math.ceil(sum((decade <= high) + (decade <= -low) for decade in decades) / 7)]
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
        steps = (1,) if high / low > 100 else (1, 2, 5) if high / low > 4 else (1, 1.5, 2, 3, 5, 7)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=6))
        axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda value, _: number(100 * value) + "%" if shares else number(value))


def legend(figure: Figure, entries: dict[str, dict[str, Any]]) -> None:
    """Below the panels, which the figure grows to make room for."""
    labels = [wrap(name, 30) for name in entries]
    columns = max(1, min(len(labels), 6, 100 // (8 + max(len(line) for label in labels for line in label.split("\n")))))
    lines = math.ceil(len(labels) / columns) * max(label.count("\n") + 1 for label in labels)
    figure.set_figheight(figure.get_figheight() + 0.17 * lines)
    handles = [Line2D([], [], **style) for style in entries.values()]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def picture(figure: Figure, name: str, caption: str, alt: str) -> Picture:
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    files = {}
    for extension, metadata in (("svg", {"Date": None, "Creator": None}), ("png", {"Software": None})):
        buffer = io.BytesIO()
        figure.savefig(buffer, format=extension, dpi=150, metadata=metadata)
        files[extension] = buffer.getvalue()
    return Picture(name, caption, alt, files)
