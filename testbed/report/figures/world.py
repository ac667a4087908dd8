"""What the world or the data look like."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from testbed.report.blocks import Picture
from testbed.report.figures.canvas import as_percent, panels, picture, plain_log
from testbed.report.run import Run

SHADE = "#5B6B7F"


def world_figure(run: Run) -> Picture:
    figure, (exposure, relevance, tail) = panels(3, 3, 1.9)
    histograms = run.at_focus("world_histograms")
    for axes, quantity, title in ((exposure, "theta", "Exposure θ"), (relevance, "gamma", "Relevance γ")):
        bins = histograms[histograms.quantity == quantity]
        if quantity == "theta":
            bins = bins[bins.high > min(bins.low[bins.share > 0].min(), 0.1) if bins.share.any() else bins.high > 0.1]
        axes.stairs(bins.share, np.append(bins.low, bins.high.iloc[-1]), fill=True, color=SHADE)
        axes.set(title=title, xlabel=title[-1])
        as_percent(axes.yaxis, 4)
    plain_log(exposure, "x")
    exposure.set_ylabel("Share of cells")
    _draw_tail(tail, run.at_focus("long_tail"), "Expected clicks")
    caption = f"Exposure, relevance and the long tail of clicks{run.where('world')}."
    return picture(figure, "world", caption, "Histograms of θ and γ, and expected clicks by item rank.")


def data_figure(run: Run) -> Picture:
    figure, (axes,) = panels(1, 1, 1.7)
    _draw_tail(axes, run.at_focus("long_tail"), "Clicks")
    return picture(figure, "long_tail", "Clicks on each item in the training file.", "Clicks by item rank.")


def _draw_tail(axes: Axes, tail: pd.DataFrame, quantity: str) -> None:
    axes.plot(tail["rank"], tail.clicks, color=SHADE, marker="o" if len(tail) < 30 else "")
    axes.set(title="The long tail", xlabel="Item, by rank", ylabel=quantity)
    axes.locator_params("x", integer=True, nbins=4)
    plain_log(axes, "y")
