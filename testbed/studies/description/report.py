"""What the world or the data look like."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from testbed.display import canvas
from testbed.display.blocks import Chart, Element, Heading, Panels, Text
from testbed.display.numbers import count, number, percent
from testbed.display.presenter import Presenter
from testbed.studies.base import Result
from testbed.worlds.exposure import Traffic

SHADE = "#5B6B7F"


class DescriptionPresenter(Presenter[Result]):
    def subtitle(self) -> Iterator[str]:
        if self.run.has("world") and len(sizes := self.run.tables["world"][["users", "items"]].drop_duplicates()) == 1:
            yield f"{count(int(sizes.users.item()), 'user')} × {count(int(sizes['items'].item()), 'item')}"

    def notes(self) -> list[str]:
        return list(self.run.at_focus("data").get("note", []))

    def warnings(self) -> list[str]:
        return list(self.run.tables["warnings"].warning.unique()) if "warnings" in self.run.tables else []

    def section(self) -> Iterator[Element]:
        run = self.run
        tail = self.run.at_focus("long_tail")
        if notes := self.notes():
            yield Heading("The data")
            yield Text(" ".join(notes), "data")
            quantity = "Clicks on" if tail.counts_repeats.all() else "Users who clicked"
            caption = f"{quantity} each item in the training file{run.where('long_tail')}."

            def plot(grid: list[Axes]) -> None:
                _plot_tail(grid[0], tail, quantity.removesuffix(" on"))

            yield Chart("long_tail", caption, "Clicks by item rank.", Panels(1, 1, 1.7), plot)
        if "world" in run.tables:
            yield Heading("The world")
            if run.swept:
                yield Text(f"This is the world at {run.setting(run.focus('world'))}.", "setting")
            yield Text(" ".join(self._sentences()), "world")
            caption = f"Exposure, relevance and the long tail of clicks{run.where('world')}."
            alt = "Histograms of θ and γ, and expected clicks by item rank."
            plot_world = partial(_plot_world, run.at_focus("world_histograms"), tail)
            yield Chart("world", caption, alt, Panels(3, 3, 1.7), plot_world, "world")

    def _sentences(self) -> Iterator[str]:
        world = self.run.at_focus("world").iloc[0]
        options = self.run.scenario("world")["world"]
        top = f", {percent(world.top_tenth_share)} of them on the top tenth of items" if world.expected_clicks else ""
        yield (
            f"Exposure θ averages {number(world.mean_theta, 2)} and runs from {number(world.min_theta, 2)} to "
            f"{number(world.max_theta, 2)}. Relevance γ averages {number(world.mean_gamma, 2)}. A draw has about "
            f"{number(world.expected_clicks)} clicks{top}."
        )
        exposure = options.get("exposure", {})
        if exposure.get("kind") == "ranked" and Traffic(**exposure.get("traffic", {})) != Traffic():
            yield "These figures leave out the quirks of the traffic."
        if world.unexposed_share:
            yield f"{percent(world.unexposed_share)} of cells are never exposed."
        if options["confounding"] != 1:
            yield f"Relevant items are {options['confounding']:g} times likelier to be seen."
        if (noise := options["click_noise"]) != {"relevant": 1, "irrelevant": 0}:
            yield "A seen item is clicked with chance {relevant:g} if relevant, else {irrelevant:g}.".format(**noise)


def _plot_world(histograms: pd.DataFrame, clicks: pd.DataFrame, grid: list[Axes]) -> None:
    exposure, relevance, tail = grid
    for axes, quantity, title in ((exposure, "theta", "Exposure θ"), (relevance, "gamma", "Relevance γ")):
        bins = histograms[histograms.quantity == quantity]
        if quantity == "theta":
            bins = bins[bins.high > min(bins.low[bins.share > 0].min(), 0.1) if bins.share.any() else bins.high > 0.1]
        axes.stairs(bins.share, np.append(bins.low, bins.high.iloc[-1]), fill=True, color=SHADE)
        axes.set(title=title, xlabel=title[-1])
        canvas.as_percent(axes.yaxis, 4)
    canvas.plain_log(exposure, "x")
    exposure.set(xlabel="θ (logarithmic)", ylabel="Share of cells")
    _plot_tail(tail, clicks, "Expected clicks")


def _plot_tail(axes: Axes, tail: pd.DataFrame, quantity: str) -> None:
    axes.plot(tail["rank"], tail.clicks, color=SHADE, marker="o" if len(tail) < 30 else "")
    axes.set(title="The long tail", xlabel="Item, by rank", ylabel=f"{quantity}\n(logarithmic)")
    axes.locator_params("x", integer=True, nbins=4)
    canvas.plain_log(axes, "y")
