"""Which ranker to ship, and for whom that holds."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from testbed.core.differences import Verdict
from testbed.display import canvas
from testbed.display.blocks import Chart, Element, Heading, Table, Text
from testbed.display.comparisons import compared
from testbed.display.findings import Finding, Question
from testbed.display.intervals import Mark, interval_chart
from testbed.display.numbers import fixed, listing, number, percent, roughly, sentence, span
from testbed.display.presenter import Presenter
from testbed.protocols.assumptions import Obstacle
from testbed.protocols.causes import cause
from testbed.studies.evaluate.report import audit, breakdowns
from testbed.studies.evaluate.report.audit import ESTIMATORS
from testbed.studies.evaluate.report.breakdowns import THE_POLICY
from testbed.studies.evaluate.result import EvaluateResult
from testbed.studies.evaluate.valuation import POLICY, Scope

TRUSTED = (
    "Scores that were trained on this log look better than they are, and only a gross case shows. If these were, set "
    "`since` to a time after their training data."
)


class EvaluatePresenter(Presenter[EvaluateResult]):
    asks_at_points_of = "ranker_value"

    def main_figures(self) -> list[str]:
        return ["ranker_value", "ranker_audit"]

    def questions(self) -> Iterator[Question]:
        yield from audit.questions(self.run)
        if self.result.values.empty:
            return
        given = self.result.given
        pairs = [(given[0], rival) for rival in given[1:]] + [(ranker, POLICY) for ranker in given]
        are_estimates = set(given) - set(self.result.arms)
        gains = [each for pair in pairs for each in self._gain(*pair)]
        values = list(self._values())
        opening = f"{self._for_whom()}{self._when()}," + f" by {self._outcome}," * bool(
            self.result.reward_name and gains
        )
        yield Question(
            "ranker_verdicts",
            f"Which ranker earns more {self._outcome}?",
            gains + list(self._withheld()),
            f"Difference in {self._outcome}",
            caption=TRUSTED if gains and are_estimates else "",
            source="ranker_differences",
            is_main=True,
            opening=opening,
            conclusion=self._what_to_ship(),
        )
        text = "What would each earn?"
        opening = "" if gains else f"{opening} by {self._outcome} a request,"
        yield Question("ranker_value", text, values, self._unit, source="ranker_value", is_main=True, opening=opening)
        yield from breakdowns.questions(self.result, pairs, self._outcome)

    @property
    def _outcome(self) -> str:
        return self.result.reward_name or "clicks"

    @property
    def _unit(self) -> str:
        return sentence(f"{self._outcome} a request").removesuffix(".")

    def _gain(self, ranker: str, rival: str) -> list[Finding]:
        if (gain := self.result.gain(ranker, rival)).empty:
            return []
        note = _needed(gain.iloc[0]) if gain.verdict.item() == Verdict.UNCLEAR else ""
        shared = Finding(ranker, rival=THE_POLICY if rival == POLICY else rival, note=note)
        write = partial(percent if gain.is_share.item() else fixed, signed=True)
        found = compared(self.run, gain, shared, write, place=lambda _: "")
        return [replace(each, in_answer=ranker == self.result.given[0]) for each in found]

    def _what_to_ship(self) -> str:
        """The best, or any that the log cannot separate from it, as long as it clearly beats the policy."""
        if not (given := self.result.given):
            return ""

        def verdict(ranker: str, rival: str) -> str:
            return next(iter(self.result.gain(ranker, rival).get("verdict", [])), "")

        level = [ranker for ranker in given if verdict(given[0], ranker) != Verdict.BETTER]
        against_policy = [verdict(ranker, POLICY) for ranker in level]
        if self.result.arms and set(self.result.arms) <= set(given) and len(level) == 1:
            against_policy = [Verdict.BETTER]
        if not all(against_policy):
            either = f"Of {listing(level)}, either" if given[2:] else "Either"
            return f"{either} may ship, if one is to." if len(level) == 2 else ""
        fit = [ranker for ranker, each in zip(level, against_policy, strict=True) if each == Verdict.BETTER]
        if not fit:
            return "The log gives no reason to replace the logging policy."
        if fit[1:]:
            return f"Of {listing(fit)}, {'any' if fit[2:] else 'either'} may ship."
        return f"Ship {fit[0]}." if len(given) == len(self.result.values) else f"Of those judged, ship {fit[0]}."

    def _values(self) -> Iterator[Finding]:
        for ranker, row in self.result.values.set_index("ranker").loc[self.result.given].iterrows():
            note = (
                f"It fills {percent(row.slots_unlogged)} of the slots with items that the log never shows. They are "
                "taken to earn what its other items do."
            )
            note = note * bool(row.slots_unlogged > 0.005)
            if ranker in self.result.arms:
                note = "An arm's figure is measured on the requests that it served."
            yield Finding(str(ranker), "", *self._figures(row), note=note, value=dict(row))
        policy = self.result.policy
        if not self.result.given or self._has_measured_arms():
            return
        if pd.isna(policy[self.result.columns[0]]):
            note = "The requests that it served are unlike the others, or earned too little to tell."
            yield Finding(THE_POLICY, "withheld", note=note, in_answer=False)
        elif policy.includes_exploration:
            note = "Its figure includes any clicks that its own exploration cost, which a ranker is not charged."
            yield Finding(THE_POLICY, "", *self._figures(policy), note=note, value=dict(policy))
        else:
            note = "Its figure leaves out the requests with random rows, so it differs from the whole log's."
            yield Finding(THE_POLICY, "", *self._figures(policy), note=note, value=dict(policy))

    def _figures(self, row: pd.Series) -> tuple[str, str]:
        value, low, high = row[list(self.result.columns)]
        return fixed(value), span(low, high, fixed)

    def _has_measured_arms(self) -> bool:
        return bool(set(self.result.arms) & set(self.result.given))

    def section(self) -> Iterator[Element]:
        yield from audit.section(self.run)
        if self.result.values.empty or not self.result.given:
            return
        yield Heading("The rankers")
        yield self._chart()
        yield from breakdowns.section(self.result, self._outcome)
        if (estimates := self.run.at_focus("ranker_estimates")).empty:
            return
        estimates = estimates.dropna(subset=self.result.columns[0]).set_index(["ranker", "estimator"])
        support = self.result.values.set_index("ranker").support
        body = [
            [
                name,
                *("{} ({})".format(*self._figures(estimates.loc[name, each])) for each in ESTIMATORS),
                fixed(support[name]),
            ]
            for name in self.result.given
            if name in estimates.index
        ]
        caption = (
            f"{self._unit} by three estimators, which should agree within their intervals. The first is quoted. "
            "Support estimates the share of a ranker's slates that the log could have shown; it should be near 1."
        )
        header = ["Ranker", *ESTIMATORS.values(), "Support"]
        if body:
            yield Table("ranker_estimates", caption, header, body, source="ranker_estimates")

    def methods(self) -> Iterator[Element]:
        if len(self.result.values) and self.result.arms:
            yield Text("An arm's figure is the mean of its own requests, without those that have random rows.")
            if self.run.at_focus("ranker_estimates").empty:
                return
        if len(self.result.values) and self.result.reward_name:
            yield Text(
                "A reward takes the place of the click. Position is taken to change only the chance of a click, and "
                "not what the click earns. Intervals allow for one more large reward than was drawn."
            )
        weights = self.result.policy.weights if len(self.result.values) else "logged propensities"
        yield Text(
            "A ranker fills each logged request's slots with its best items, or by its probabilities. A row that shows "
            "one of them counts its "
            "click, times the chance of a look at the ranker's position over that at the row's, and over the chance "
            f"that the item was shown, which comes from the {weights}. That is IPS. The self-normalised form divides "
            "by the support, and DR imputes each item's click rate from other users. Intervals leave out a hundredth "
            "of the users at a time, and so include the error of the position curve. A difference is clear only after "
            "Holm's correction over all comparisons."
        )

    def _for_whom(self) -> str:
        policy = self.result.policy
        if policy.scope.startswith(Scope.ALL) and policy.requests_scored == 1:
            return "On this log"
        if policy.scope.startswith(Scope.EXPLORED_USERS):
            users = f"For the {percent(policy.share_of_users)} of users who get random rows" + self._and_scores()
            return users + (", each weighted by how many they get" if policy.weights == "random rows" else "")
        if policy.scope.startswith(Scope.EXPLORED_REQUESTS):
            return "For requests like those with random rows" + self._and_scores()
        if "requests with scores" in policy.scope:
            return f"For the {percent(policy.requests_scored)} of requests that the rankers score"
        return f"For the {percent(policy.share_of_users)} of users whom the rankers score"

    def _when(self) -> str:
        if since := self.result.policy.get("since"):
            return f" from the time {since} on, as the gaps between the rankers change"
        if until := self.result.policy.get("until"):
            return f" before the time {until}, as later outcomes seem to be missing"
        return ""

    def _and_scores(self) -> str:
        return " and have scores" if self.result.policy.requests_scored < 1 else ""

    def _withheld(self) -> Iterator[Finding]:
        for row in self.result.values.itertuples():
            if row.withheld:
                text = sentence(cause(row.withheld))
                if pd.notna(row.clicks):
                    text += f" It would earn {fixed(row.clicks)} clicks a request."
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
                yield Finding(row.ranker, "withheld", note=text, value=row._asdict())

    def _chart(self) -> Chart:
        columns = list(self.result.columns)
        rows = self.result.values.set_index("ranker").loc[self.result.given, columns]
        marks = [Mark(str(name), *figures) for name, *figures in rows.itertuples()]
        value, low, high = self.result.policy[columns]
        has_policy = pd.notna(value) and not self._has_measured_arms()
        if has_policy:
            marks.append(Mark(THE_POLICY, value, low, high, {"color": canvas.FAINT, "marker": "s"}))

        def finish(axes: Axes) -> None:
            if has_policy:
                axes.axvline(value, color=canvas.FAINT, ls="--", lw=0.8)

        whom = f"{self._for_whom()}{self._when()}{self.run.where('ranker_value')}"
        caption = f"{whom}: what each ranker would earn, with 95% intervals."
        return interval_chart("ranker_value", caption, self._unit, marks, "ranker_value", finish)


def _needed(gain: pd.Series) -> str:
    sought = f"difference of {percent(gain.gap_sought)}"
    if not gain.growth_needed > 1:
        return f"A {sought} should have shown."
    times = f"{number(gain.growth_needed, 2)} times"
    if pd.isna(gain.random_requests_needed):
        return f"About {times} these requests would show a {sought}."
    requests = roughly(gain.random_requests_needed)
    return f"About {requests} random requests, {times} this log's, would show a {sought}."
