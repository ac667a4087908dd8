"""Give a chart its figure, in the house style, and save it."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from testbed.display.blocks import Chart
from testbed.display.canvas import FAINT
from testbed.display.layout import NARROW, WIDTH, grid_of, height_of, legend_of

FALLBACK_FONTS = ["Noto Sans CJK JP", "Hiragino Sans", "PingFang SC", "Microsoft YaHei", "Noto Sans"]
# Without dates and versions, the same run gives the same bytes.
METADATA = {
    "svg": {"Date": None, "Creator": None},
    "png": {"Software": None},
    "pdf": {"CreationDate": None, "Creator": None, "Producer": None},
}


@contextmanager
def house_style(width: float) -> Iterator[None]:
    installed = set(font_manager.get_font_names())
    size = 7 if width < NARROW else 8.5
    settings: Any = {
        "font.family": ["DejaVu Sans", *(name for name in FALLBACK_FONTS if name in installed)],
        "font.size": size,
        "text.parse_math": False,
        "axes.titlesize": size,
        "axes.titlelocation": "left",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": FAINT,
        "axes.grid": True,
        "axes.axisbelow": True,
        "figure.labelsize": size,
        "grid.color": "#ECECEC",
        "xtick.labelsize": size - 0.5,
        "ytick.labelsize": size - 0.5,
        "legend.frameon": False,
        "lines.linewidth": size / 6,
        "lines.markersize": size / 1.9,
        "svg.hashsalt": "testbed",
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

    def as_bytes(self, kind: str) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format=kind, dpi=150, metadata=METADATA[kind])
        return buffer.getvalue()

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self.as_bytes("png"), {"width": round(100 * self.get_figwidth())}


def draw(chart: Chart, width: float = WIDTH) -> StyledFigure:
    rows, columns = grid_of(chart, width)
    count = chart.panels.count
    options = dict(chart.panels.options)
    if columns != chart.panels.columns:
        options.pop("width_ratios", None)
    with house_style(width):
        figure = StyledFigure((width, height_of(chart, width)), layout="constrained")
        axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
        for place in range(count, len(axes)):
            axes[place].remove()
            axes[place - columns].tick_params(labelbottom=True)
        chart.plot(axes[:count])
        if chart.legend:
            labels, legend_columns = legend_of(chart, width)
            handles = [Line2D([], [], **style) for style in chart.legend.values()]
            figure.legend(handles, labels, loc="outside lower center", ncols=legend_columns)
        # Laid out once, since with any engine, even `none`, each saving would draw the figure twice.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)
    return figure


def chart_files(chart: Chart, kinds: tuple[str, ...], pdf_width: float | None) -> dict[str, bytes]:
    """Return the chart's file of each kind, by extension."""
    figure = draw(chart)
    return {kind: (draw(chart, pdf_width) if kind == "pdf" and pdf_width else figure).as_bytes(kind) for kind in kinds}
