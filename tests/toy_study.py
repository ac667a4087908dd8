"""A whole study, as docs/architecture.md describes it: how many clicks does a draw have?"""

import pandas as pd

from testbed.display.blocks import Chart, Heading, Panels
from testbed.display.findings import Finding, Question
from testbed.display.presenter import Presenter
from testbed.studies.base import Result, Study, Task


def count_clicks(source, draw):
    return {"by_user": source.world().observe(source.stream("census", draw)).clicks.sum(axis=1)}


class Census(Study):
    """How many clicks does a draw have?"""

    presenter = "toy_study:CensusPresenter"

    draws: int = 2
    """How often clicks are drawn."""
    at_least: int = 0
    """Fewer clicks than this make the exit status 1."""

    def mistakes(self, source):
        if source.data:
            yield (), "A census needs a world."

    def tasks(self, source, size):
        for draw in range(self.draws):
            yield Task(count_clicks, (source, draw), size.one_pass, f"census {draw}")

    @classmethod
    def summarise(cls, outputs):
        rows = [
            (point, sum(each.sum() for each in outputs.each("by_user", point=point)) / options.draws)
            for point, options in outputs.options.items()
        ]
        return {"census": pd.DataFrame(rows, columns=["point", "clicks"])}

    @classmethod
    def result(cls, run):
        return CensusResult(run) if "census" in run.tables else None


class CensusResult(Result):
    @property
    def clicks(self):
        return self.run.at_focus("census").clicks.iloc[0]

    @property
    def unmet(self):
        return ["Too few clicks."] if self.clicks < self.run.scenario("census")["census"]["at_least"] else []


class CensusPresenter(Presenter):
    def questions(self):
        rows = [Finding("a draw", figure=f"{self.result.clicks:.0f} clicks")]
        yield Question("census_size", "How large is a draw?", rows, is_main=True, opening="In the census,")

    def section(self):
        yield Heading("How many clicks?")
        clicks = self.run.tables["census"].clicks
        yield Chart(
            "census", "Clicks by point.", "A line of clicks.", Panels(1, 1, 2), lambda axes: axes[0].plot(clicks)
        )
