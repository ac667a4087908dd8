"""Give a chart its figure, in the house style, and save it."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.lines import Line2D

from testbed.display.blocks import Chart
from testbed.display.canvas import FAINT
from testbed.display.layout import NARROW, WIDTH, grid_of, height_of, legend_of

FALLBACK_FONTS = ["Noto Sans CJK JP", "Hiragino Sans", "PingFang SC", "Microsoft YaHei", "Noto Sans"]
DOTS_PER_INCH = 150


@contextmanager
def house_style(width: float) -> Iterator[None]:
    installed = set(font_manager.get_font_names())
    size = 7 if width < NARROW else 8.5
    settings: Any = {
        "font.family": ["DejaVu Sans", *(name for name in FALLBACK_FONTS if name in installed), "sans-serif"],
        "font.sans-serif": ["DejaVu Sans", "Verdana"],
        "font.size": size,
        "text.parse_math": False,
        "axes.titlesize": size,
        "axes.titlelocation": "left",
        # With a fixed place, Matplotlib need not measure the axes for each title.
        "axes.titley": 1.0,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": FAINT,
        "axes.grid": True,
        "axes.axisbelow": True,
        "figure.labelsize": size,
        "grid.color": "#ECECEC",
        "legend.frameon": False,
        "legend.columnspacing": 1,
        "legend.handlelength": 1.5,
        "legend.handletextpad": 0.5,
        "lines.linewidth": size / 6,
        "lines.markersize": size / 1.9,
        "svg.hashsalt": "testbed",
        # Text stays text, so that a PDF made from the SVG can be searched.
        "svg.fonttype": "none",
        # TrueType: publishers refuse the default, Type 3.
        "pdf.fonttype": 42,
        # Matplotlib reads this one for PDFs too. At 3 it embeds a font twice if a text has θ or a minus, which is slow.
        "ps.fonttype": 42,
    }
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(settings)
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class StyledFigure(Figure):
    """It keeps its style when a user saves it, and shows in a notebook without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with house_style(self.get_figwidth()):
            super().savefig(*arguments, **options)

    def as_bytes(self, kind: str, **options: Any) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format=kind, **options)
        return buffer.getvalue()

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self.as_bytes("png", dpi=DOTS_PER_INCH), {"width": round(100 * self.get_figwidth())}


def draw(chart: Chart, width: float = WIDTH) -> StyledFigure:
    rows, columns = grid_of(chart, width)
    count = chart.panels.count
    with house_style(width):
        figure = StyledFigure((width, height_of(chart, width)))
        axes = list(figure.subplots(rows, columns, squeeze=False, **chart.panels.options).flat)
        for place in range(count, len(axes)):
            axes[place].remove()
            axes[place - columns].tick_params(labelbottom=True)
        chart.plot(axes[:count])
        bottom = 0.0
        if chart.legend:
            labels, legend_columns = legend_of(chart, width)
            handles = [Line2D([], [], **style) for style in chart.legend.values()]
            legend = figure.legend(handles, labels, loc="lower center", ncols=legend_columns, borderaxespad=0)
            bottom = legend.get_window_extent().y1 / figure.bbox.height
        # Once, and not as the figure's engine, with which each saving would draw it twice.
        TightLayoutEngine(pad=0.6, rect=(0, bottom, 1, 1)).execute(figure)
    return figure


def chart_svgs(chart: Chart, *widths: float) -> list[bytes]:
    """Return the chart as SVG at each width. Without a date and a version, the same run gives the same bytes."""
    drawn = {
        width: draw(chart, width).as_bytes("svg", metadata={"Date": None, "Creator": None}) for width in set(widths)
    }
    return [drawn[width] for width in widths]
