"""The advice, with its evidence."""

from collections.abc import Iterator
from typing import Any

from testbed.display.blocks import Chart, Element, Heading, Table, Text
from testbed.display.comparisons import compared, pair_of
from testbed.display.findings import Finding, Question
from testbed.display.intervals import Mark, interval_chart
from testbed.display.numbers import number, percent, percent_span, roughly, sentence, with_margin
from testbed.display.parts import parts_table
from testbed.display.presenter import Presenter
from testbed.display.words import given_text, rival_was_given, with_given
from testbed.models import Model
from testbed.protocols.assumptions import Assumption, Obstacle
from testbed.protocols.causes import cause
from testbed.studies.advice.cross_validation import FOLDS
from testbed.studies.advice.result import MARGIN_NEEDED, AdviceResult, Answer, Decision
from testbed.studies.advice.tables import NEGLIGIBLE, WORTH_SEEING

RULE = (
    f"To show a difference of {WORTH_SEEING:.0%} between two models four times in five, a log of this size needs a "
    f"margin of ±{percent(MARGIN_NEEDED)}."
)


class AdvicePresenter(Presenter[AdviceResult]):
    leaves_scenario = True
    asks_at_points_of = "advice"

    def main_figures(self) -> list[str]:
        return ["advice"]

    def questions(self) -> Iterator[Question]:
        found = self.result.answer()
        if self._is_judged:
            rows = list(self._against_rivals(found))
        else:
            note = sentence(cause(self.result.withheld or Obstacle.FEW_MATCHES))
            rows = [Finding("how to train", "withheld", note=note, value=found)]
        yield Question(
            "advice_verdicts",
            "How should a model be trained on this log?",
            rows,
            "Difference in DCG@10",
            caption=f"It is estimated from {self._rows}, {self._among}." if self._is_judged else "",
            source="advice_differences",
            is_main=True,
            opening=f"{self._for_whom},",
            conclusion=self._what_to_do(found),
        )
        text = "How much of the traffic should be random?"
        yield Question(
            "exploration_verdict",
            text,
            list(self._exploration()),
            "Clicks that it costs",
            source="exploration",
            is_main=True,
        )

    def _against_rivals(self, found: Answer) -> Iterator[Finding]:
        title = self.run.title
        given = {row.model: [row.given] for row in self.result.scores.itertuples()}
        first = found.leader if found.outcome == Decision.BEATEN else found.baseline
        for rival in (label for label in given if label != first):
            note = rival_was_given(title(rival), given[rival])
            shared = Finding(title(first), given=given_text(given[first]), rival=title(rival), note=note)
            yield from compared(self.run, pair_of(self.result.gaps, first, rival), shared, place=lambda _: "")

    def _what_to_do(self, found: Answer) -> str:
        title = self.run.title
        if found.outcome == Decision.NO_JUDGE:
            return ""
        if found.outcome == Decision.TOO_FEW_ROWS:
            rows = (
                f"{number(found.rows)} {'random rows' if self.result.by_random_rows else 'rows'} are too few to tell."
            )
            needed = f" About {roughly(found.rows_needed)} would show a difference of {WORTH_SEEING:.0%}."
            return rows + needed * bool(found.rows_needed > found.rows)
        if found.outcome == Decision.LEVEL:
            return f"Keep {title(found.baseline)}: a gain of {WORTH_SEEING:.0%} over it should have shown."
        return f"{'Use' if found.outcome == Decision.BEATEN else 'Keep'} {title(found.leader)}."

    def _exploration(self) -> Iterator[Finding]:
        if (row := self.result.exploration) is None:
            return
        if self.result.withheld:
            verdict, note = "", "That is the price of randomising as this log does."
        elif row.is_enough:
            verdict, note = (
                "enough",
                f"{RULE} This share gives ±{percent(row.margin)}, and no smaller one that was tried would do.",
            )
        else:
            longer = number((row.margin / MARGIN_NEEDED) ** 2, 2)
            verdict, note = (
                "too little",
                f"{RULE} No share tried gives that: this one would need a log {longer} times as long.",
            )
        if self.result.by_random_rows:
            log = self.run.at_focus("impressions").iloc[0]
            note += f" Now {percent(log.random_rows / log.impressions)} of the log's rows are random."
        figures = percent(row.clicks_lost), percent_span(row.ci_low, row.ci_high, signed=False)
        yield Finding(f"Randomising {percent(row.share)} of requests", verdict, *figures, note=note, value=dict(row))

    def section(self) -> Iterator[Element]:
        if not self._is_judged:
            return
        yield Heading("The ways to train")
        yield self._chart()
        body = [
            [self._name(row), with_margin(row.dcg, row.ci_high - row.dcg)] for row in self.result.scores.itertuples()
        ]
        caption = f"DCG@10 {self._among}, ± a 95% interval. It is estimated from {self._rows}."
        yield Table("advice", caption, ["Training", "DCG@10"], body, source="advice")
        if len(rows := self.run.at_focus("exploration")):
            yield Heading("Random traffic")
            body = [
                [
                    percent(row.share),
                    f"{percent(row.clicks_lost)} ({percent_span(row.ci_low, row.ci_high, signed=False)})",
                    number(row.random_rows),
                    f"±{percent(row.margin)}",
                ]
                for row in rows.itertuples()
            ]
            caption = (
                "Each share of random traffic, in a log of this size: the share of the policy's clicks that it costs, "
                "and the 95% margin that it gives a comparison of two of these models, as a share of their DCG. "
            )
            header = ["Random traffic", "Clicks lost", "Random rows", "Margin"]
            yield Table("exploration", caption + RULE, header, body, source="exploration")

    def methods(self) -> Iterator[Element]:
        if not self._is_judged:
            return
        yield Text(
            f"{self._rows.capitalize()} are split by request into {FOLDS} folds. Each model is fitted "
            "without one, and that fold's clicks estimate its DCG@10, by self-normalised IPS. Intervals are over "
            "users. A difference "
            "is clear only after Holm's correction over all pairs, and if it is over "
            f"{NEGLIGIBLE:.0%}. Fits without two folds show what the missing rows cost, and that is added back. "
            "Each model is judged at the settings that tuning on the whole log chose, which advice.csv lists. Every "
            "request is taken to draw relevance anew."
        )
        yield parts_table(self.run, "advice", "models", Model, "advice_model_definitions")

    @property
    def _among(self) -> str:
        if self.result.ranks_unshown:
            return "among the items that each user was not shown"
        has_pools = self.result.fails(Assumption.WHOLE_CATALOGUE)
        return "among the items that each user was shown" if has_pools else "over the whole catalogue"

    @property
    def _rows(self) -> str:
        return "the random rows" if self.result.by_random_rows else "the propensity-weighted rows"

    @property
    def _is_judged(self) -> bool:
        return self.result.answer().outcome != Decision.NO_JUDGE

    @property
    def _for_whom(self) -> str:
        if self._is_judged and self.result.fails(Assumption.EVERY_USER):
            return "For the users who get random rows, and no others"
        if self._is_judged and self.result.fails(Assumption.LIKE_REQUESTS):
            return "For requests like those with random rows"
        return "On this log"

    def _name(self, row: Any) -> str:
        return with_given(self.run.title(row.model), [row.given])

    def _chart(self) -> Chart:
        marks = [Mark(self._name(row), row.dcg, row.ci_low, row.ci_high) for row in self.result.scores.itertuples()]
        caption = f"How well each way to train ranks{self.run.where('advice')}, with 95% intervals."
        return interval_chart("advice", caption, "DCG@10 (higher is better)", marks, "advice")
