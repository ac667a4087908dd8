"""Which ranker to ship, and for whom that holds."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from testbed.core.differences import Verdict
from testbed.display import canvas
from testbed.display.blocks import Chart, Element, Finding, Heading, Panels, Table, Text
from testbed.display.numbers import MISSING, fixed, listing, number, percent
from testbed.display.presenter import Presenter
from testbed.display.words import some_of
from testbed.protocols.assumptions import Obstacle
from testbed.protocols.causes import cause
from testbed.studies.evaluate.report import audit
from testbed.studies.evaluate.report.audit import ESTIMATORS
from testbed.studies.evaluate.result import EvaluateResult, Gain
from testbed.studies.evaluate.tables import POLICY
from testbed.studies.evaluate.valuation import Scope

TONES = {Verdict.BETTER: "unbiased", Verdict.WORSE: "biased"}


class EvaluatePresenter(Presenter[EvaluateResult]):
    main_figures = ("ranker_value", "ranker_audit")

    def answer(self) -> Iterator[str]:
        yield from audit.answer(self.run)
        if self.result.values.empty:
            return
        result = self.result
        withheld = self._withheld()
        if not result.given:
            yield " ".join(
                f"This log cannot put a value on {some_of(names)}: {text}" for text, names in withheld.items()
            )
            return
        opening = f"{self._for_whom()}{self.run.where('ranker_value')}, "
        if unclear := [gain for gain in result.leads if not gain.verdict.is_clear]:
            yield f"{opening}the rows cannot separate {_unclear(unclear[0])}"
        elif result.leads:
            yield f"{opening}{result.given[0]} earns the most clicks: {_more(result.leads[0])}."
        else:
            clicks = result.values.set_index("ranker").loc[result.given[0]]
            yield f"{opening}{result.given[0]} would earn {_with_interval(clicks)} clicks a request."
        for gain in result.over_policy[:1]:
            if gain.verdict.is_clear:
                yield f"{gain.ranker} would earn {_more(gain)}."
            else:
                yield f"{gain.ranker} is not clearly different from the logging policy ({_span(gain)})."
        if withheld:
            yield f"No figure can be given for {some_of([name for names in withheld.values() for name in names])}."

    def findings(self) -> Iterator[Finding]:
        yield from audit.findings(self.run)
        if self.result.values.empty:
            return
        for text, names in self._withheld().items():
            yield Finding(f"No figure for {listing(names)}", text, "inconclusive", names)
        for gain in self.result.leads + self.result.over_policy:
            subject = f"{gain.ranker} against {_named(gain.rival)}"
            if gain.verdict.is_clear:
                yield Finding(subject, f"{_more(gain)}.", TONES[gain.verdict], gain)
            else:
                yield Finding(subject, f"no clear difference ({_span(gain)}). {_needed(gain)}", "inconclusive", gain)
        for row in self.result.values.itertuples():
            if row.slots_unlogged > 0.005 and not row.withheld:
                text = (
                    f"{row.ranker} fills {percent(row.slots_unlogged)} of the slots with items that the log never "
                    "shows. They are taken to earn what its other items do."
                )
                yield Finding("Items without a row", text)
        if self.result.given:
            if pd.isna(self.result.policy.clicks):
                text = "the requests that it served are unlike the others, or have no click, so it is not compared."
                yield Finding("The logging policy", text, "inconclusive")
            elif self.result.policy.includes_exploration:
                text = "its figure includes any clicks that its own exploration cost, which a ranker is not charged."
                yield Finding("The logging policy", text)
            else:
                text = "its figure is for the requests that it served itself, and leaves out those with random rows."
                yield Finding("The logging policy", text)
            text = "the scores were made without this log's clicks, and users' tastes stay as they were in it."
            yield Finding("Taken on trust", text)

    def headline(self) -> Iterator[Table]:
        yield from audit.table(self.run)
        if (rows := self.result.values).empty:
            return
        gains = {gain.ranker: f"{percent(gain.share, True)} ({_span(gain)})" for gain in self.result.over_policy}
        body = [
            [row.ranker, _with_interval(row), gains.get(row.ranker, MISSING), fixed(row.support)]
            for _, row in rows.iterrows()
        ]
        if not pd.isna(self.result.policy.clicks):
            body.append(["The logging policy", _with_interval(self.result.policy), "", ""])
        caption = (
            f"{self._for_whom()}{self.run.where('ranker_value')}: clicks a request, with 95% intervals. Support is the "
            "share of a ranker's slates that the log could have shown; it should be near 1."
        )
        yield Table("ranker_value", caption, ["Ranker", "Clicks a request", "Against the policy", "Support"], body)

    def section(self) -> Iterator[Element]:
        yield from audit.section(self.run)
        if self.result.values.empty or not self.result.given:
            return
        yield Heading("Which ranker earns the most clicks?")
        yield self._chart()
        estimates = self.run.at_focus("ranker_estimates").set_index(["ranker", "estimator"])
        body = [
            [name, *(_with_interval(estimates.loc[name, each]) for each in ESTIMATORS)] for name in self.result.given
        ]
        caption = (
            "Clicks a request by three estimators, which should agree within their intervals. The first is quoted."
        )
        yield Table("ranker_estimates", caption, ["Ranker", *ESTIMATORS.values()], body)

    def methods(self) -> Iterator[Element]:
        weights = self.result.policy.weights if len(self.result.values) else "logged propensities"
        yield Text(
            "A ranker fills each logged request's slots with its best items. A row that shows one of them counts its "
            "click, times the chance of a look at the ranker's position over that at the row's, and over the chance "
            f"that the item was shown, which comes from the {weights}. That is IPS. The self-normalised form divides "
            "by the support, and DR imputes each item's click rate from other users. Intervals leave out a hundredth "
            "of the users at a time, and so include the error of the position curve. A difference is clear only after "
            "Holm's correction over all comparisons."
        )

    def _for_whom(self) -> str:
        policy = self.result.policy
        if policy.scope == Scope.ALL:
            return "On this log"
        if policy.scope.startswith(Scope.EXPLORED_USERS):
            users = f"For the {percent(policy.share_of_users)} of users who get random rows" + self._and_scores()
            return users + (", each weighted by how many they get" if policy.weights == "random rows" else "")
        if policy.scope.startswith(Scope.EXPLORED_REQUESTS):
            return "For requests like those with random rows" + self._and_scores()
        return f"For the {percent(policy.share_of_users)} of users whom the rankers score"

    def _and_scores(self) -> str:
        return " and have scores" if self.result.policy.requests_scored < 1 else ""

    def _withheld(self) -> dict[str, list[str]]:
        """The rankers without a figure, by the text of the cause."""
        found = dict[str, list[str]]()
        for row in self.result.values.itertuples():
            if row.withheld:
                text = cause(row.withheld)
                if row.withheld == Obstacle.FEW_SCORED_USERS:
                    text += f" They cover {percent(row.requests_scored)}."
                elif row.withheld in (Obstacle.NO_SUPPORT, Obstacle.EXCESS_SUPPORT):
                    text += f" Its support is {number(row.support, 2)}, where 1 is needed."
                    if self.result.policy.weights == "random rows":
                        text += " If slots are randomised one by one, log the propensities."
                elif row.withheld == Obstacle.UNLOGGED_ITEMS:
                    text += f" They fill {percent(row.slots_unlogged)} of its slots."
                elif row.withheld == Obstacle.SHORT_LISTS:
                    text += f" They leave {percent(row.slots_left_empty)} of the slots empty."
                found.setdefault(text, []).append(row.ranker)
        return found

    def _chart(self) -> Chart:
        rows = self.result.values.set_index("ranker").loc[self.result.given]
        policy = self.result.policy

        def plot(grid: list[Axes]) -> None:
            (axes,) = grid
            axes.hlines(range(len(rows)), rows.ci_low, rows.ci_high, color=canvas.COLOURS[0], lw=2)
            axes.plot(rows.clicks, range(len(rows)), "o", color=canvas.COLOURS[0])
            axes.axvline(policy.clicks, **policy_line)
            canvas.name_rows(axes, list(rows.index))
            axes.set(xlabel="Clicks a request")

        policy_line: dict[str, Any] = {"color": canvas.FAINT, "ls": "--"}
        legend = {} if pd.isna(policy.clicks) else {"The logging policy": policy_line}
        caption = f"{self._for_whom()}{self.run.where('ranker_value')}: each ranker's clicks, with 95% intervals."
        panels = Panels(1, 1, canvas.rows_height(list(rows.index), 0.3))
        return Chart("ranker_value", caption, "Each ranker's estimated clicks.", panels, plot, legend)


def _named(label: str) -> str:
    return f"the {label}" if label == POLICY else label


def _span(gain: Gain) -> str:
    return percent(gain.low, True) + (" or more" if gain.high == math.inf else f" to {percent(gain.high, True)}")


def _more(gain: Gain) -> str:
    more = "more" if gain.verdict == Verdict.BETTER else "less"
    return f"{percent(abs(gain.share))} {more} than {_named(gain.rival)} ({_span(gain)})"


def _unclear(gain: Gain) -> str:
    return f"{gain.ranker} from {gain.rival} ({_span(gain)}). {_needed(gain)}"


def _needed(gain: Gain) -> str:
    if not gain.growth_needed > 1:
        return f"A difference of {percent(gain.gap_sought)} should have shown, so either may ship."
    times = f"{number(gain.growth_needed, 2)} times"
    if pd.isna(gain.random_requests_needed):
        return f"About {times} these requests would show a difference of {percent(gain.gap_sought)}."
    requests = number(float(f"{gain.random_requests_needed:.2g}"))
    return (
        f"About {requests} random requests, {times} this log's, would show a difference of {percent(gain.gap_sought)}."
    )


def _with_interval(row: pd.Series) -> str:
    return MISSING if pd.isna(row.clicks) else f"{fixed(row.clicks)} ({fixed(row.ci_low)} to {fixed(row.ci_high)})"
