"""Give a chart its figure, in the house style, and save it."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from testbed.display.blocks import Chart
from testbed.display.canvas import FAINT, wrap

WIDTH = 7.6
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


def draw(chart: Chart) -> Figure:
    count, columns = chart.panels.count, min(chart.panels.count, chart.panels.columns)
    rows = math.ceil(count / columns)
    figure = Figure((WIDTH, rows * chart.panels.height + chart.panels.extra), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **chart.panels.options).flat)
    for place in range(count, len(axes)):
        axes[place].remove()
        axes[place - columns].tick_params(labelbottom=True)
    chart.plot(axes[:count])
    if chart.legend:
        _add_legend(figure, chart.legend)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    return figure


def chart_files(chart: Chart) -> dict[str, bytes]:
    """By extension."""
    files = {}
    with house_style():
        figure = draw(chart)
        for extension, metadata in (("svg", {"Date": None, "Creator": None}), ("png", {"Software": None})):
            buffer = io.BytesIO()
            figure.savefig(buffer, format=extension, dpi=150, metadata=metadata)
            files[extension] = buffer.getvalue()
    return files


def _add_legend(figure: Figure, entries: dict[str, dict[str, Any]]) -> None:
    """Below the panels, which the figure grows to make room for."""
    labels = [wrap(name, 30) for name in entries]
    columns = max(1, min(len(labels), 6, 100 // (8 + max(len(line) for label in labels for line in label.split("\n")))))
    lines = math.ceil(len(labels) / columns) * max(label.count("\n") + 1 for label in labels)
    figure.set_figheight(figure.get_figheight() + 0.17 * lines)
    handles = [Line2D([], [], **style) for style in entries.values()]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)
