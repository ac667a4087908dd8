"""The three answers, with their evidence."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from testbed.core.privileges import IMPRESSIONS, Privileges
from testbed.display import canvas
from testbed.display.blocks import Chart, Element, Finding, Heading, Panels, Table, Text
from testbed.display.marks import marked, marks_key
from testbed.display.numbers import fixed, listing, number, percent, with_margin
from testbed.display.parts import parts_table, scenario_yaml
from testbed.display.presenter import Presenter
from testbed.models import Model
from testbed.studies.advice.judging import FOLDS
from testbed.studies.advice.result import FLOOR, NEGLIGIBLE, OVERALL, TRAINING, AdviceResult, Answer, Decision
from testbed.studies.advice.tables import WORTH_SEEING

SUBJECTS = {TRAINING: "How to train", FLOOR: "How much to clip IPS"}
TONES = {Decision.BEATEN: "unbiased", Decision.BEST: "unbiased", Decision.LEVEL: ""}


class AdvicePresenter(Presenter[AdviceResult]):
    main_figures = ("advice",)

    def answer(self) -> Iterator[str]:
        if found := self._best_of_all or self.result.answer(TRAINING):
            yield f"As for how to train on this log{self.run.where('advice')}, {self._text(found)}"
        if self._is_judged and not self._best_of_all and (floor := self.result.answer(FLOOR)):
            yield f"As for clipping the weights of IPS, {self._text(floor)}"

    @property
    def _best_of_all(self) -> Answer | None:
        """Return the overall answer if a clipped model leads them all and beats the baseline."""
        overall, training = self.result.answer(OVERALL), self.result.answer(TRAINING)
        if not (overall and training and overall.outcome == Decision.BEATEN):
            return None
        return None if overall.leader in (training.leader, *training.leads) else overall

    def findings(self) -> Iterator[Finding]:
        if overall := self._best_of_all:
            yield Finding("Best of all" + self.run.where("advice"), self._text(overall), "unbiased", overall)
        for question, subject in SUBJECTS.items():
            if found := self.result.answer(question):
                yield Finding(
                    subject + self.run.where("advice"),
                    self._text(found),
                    TONES.get(found.outcome, "inconclusive"),
                    found,
                )
            else:
                yield Finding(subject, "no floor that was tried would clip any click.")
        if len(rows := self.run.at_focus("exploration")) and self._is_judged:
            row = rows.iloc[len(rows) // 2]
            text = (
                f"random slates in {percent(row.share)} of requests cost {percent(row.clicks_lost)} of the clicks "
                f"({_span(row.ci_low, row.ci_high)}), and compare two models to within ±{percent(row.margin)}."
            )
            yield Finding("What exploration costs", text, value=dict(row))

    def headline(self) -> Iterator[Table]:
        if not self._is_judged:
            return
        gaps = self.run.at_focus("advice_differences")
        body = []
        for question, rows in self._groups():
            against = gaps[(gaps.question == question) & (gaps.baseline == rows.model.iloc[0])].set_index("model")
            for row in rows.itertuples():
                name = self.run.title(row.model) if question == TRAINING else f"IPS, {row.model}"
                cell = "–"
                if row.model in against.index:
                    gap = against.loc[row.model]
                    cell = "{} ({} to {})".format(
                        *(fixed(gap[column], True, 1) for column in ("difference", "ci_low", "ci_high"))
                    )
                body.append([marked(name, [self._given(row)]), with_margin(row.dcg, row.ci_high - row.dcg), cell])
        caption = f"DCG@10 over the whole catalogue, with 95% intervals. It is estimated from {self._rows}."
        caption += marks_key([self._given(row) for row in self.run.at_focus("advice").itertuples()])
        yield Table("advice", caption, ["Training", "DCG@10", "Against the first of its group"], body)

    def section(self) -> Iterator[Element]:
        if not self._is_judged:
            return
        yield Heading("What should be trained on this log?")
        yield self._chart()
        yield from self.headline()
        if len(rows := self.run.at_focus("exploration")):
            body = [
                [
                    percent(row.share),
                    f"{percent(row.clicks_lost)} ({_span(row.ci_low, row.ci_high)})",
                    number(row.random_rows),
                    f"±{percent(row.margin)}",
                ]
                for row in rows.itertuples()
            ]
            caption = (
                "Each share of random traffic, in a log of this size: the share of the policy's clicks that it costs, "
                "and the 95% margin that it gives a comparison of two of these models, as a share of their DCG."
            )
            yield Table("exploration", caption, ["Random traffic", "Clicks lost", "Random rows", "Margin"], body)

    def methods(self) -> Iterator[Element]:
        yield Text(
            f"{self._rows.capitalize()} are dealt by request into {FOLDS} folds. Each model is fitted "
            "without one and ranks "
            "the whole catalogue, and that fold's clicks estimate its DCG@10. Intervals are over users. A difference "
            "is clear only after Holm's correction over all pairs, and if it is over "
            f"{NEGLIGIBLE:.0%}. Fits without two folds show what the missing rows cost, and that is added back. "
            "Each model is judged at the settings that tuning on the whole log chose, which advice.csv lists. Every "
            "request is taken to draw relevance anew."
        )
        yield parts_table(self.run, "advice", "models", Model, "advice_models")

    def files(self) -> dict[str, bytes]:
        return {"diagnosis.yaml": scenario_yaml(self.run).encode()}

    def _given(self, row: Any) -> Privileges:
        return Privileges.of(IMPRESSIONS if getattr(row, "impressions", False) else "")

    def _groups(self) -> list[tuple[str, pd.DataFrame]]:
        rows = self.run.at_focus("advice")
        return [(question, rows[rows.question == question]) for question in SUBJECTS]

    @property
    def _rows(self) -> str:
        return "the random rows" if self.result.by_random_rows else "the propensity-weighted rows"

    @property
    def _is_judged(self) -> bool:
        found = self.result.answer(TRAINING)
        return bool(found and found.outcome != Decision.NO_JUDGE)

    def _text(self, found: Answer) -> str:
        title = self.run.title
        rows = "random rows" if self.result.by_random_rows else "rows"
        if found.outcome == Decision.NO_JUDGE:
            return "the log cannot tell, since its propensities do not cover the catalogue. Show some random slates."
        if found.outcome == Decision.LEVEL:
            return f"nothing clearly beats {title(found.baseline)}, though a gain of {WORTH_SEEING:.0%} should show."
        if found.outcome == Decision.TOO_FEW_ROWS:
            needed = (
                f" About {number(float(f'{found.rows_needed:.2g}'))} would show a difference of {WORTH_SEEING:.0%}."
            )
            return f"{number(found.rows)} {rows} are too few to tell.{needed if found.rows_needed > found.rows else ''}"
        rival = (
            found.baseline
            if found.outcome == Decision.BEATEN
            else min(found.leads, key=lambda label: found.leads[label].share)
        )
        lead = found.leads[rival]
        less = f"{percent(lead.share)} less DCG@10 ({_span(lead.low, lead.high)})"
        text = f"{title(found.leader)} ranks best; {title(rival)} has {less}."
        return (
            f"{text} It is not clearly ahead of {listing(map(title, found.level_with))}." if found.level_with else text
        )

    def _chart(self) -> Chart:
        groups = self._groups()

        def plot(grid: list[Axes]) -> None:
            for axes, (question, rows) in zip(grid, groups, strict=True):
                for place, row in enumerate(rows.itertuples()):
                    style = (
                        canvas.look(self.run, row.model)
                        if question == TRAINING
                        else {"color": canvas.INK, "marker": "o"}
                    )
                    axes.plot([row.ci_low, row.ci_high], [place] * 2, color=style["color"], lw=2)
                    axes.plot(row.dcg, place, **style)
                canvas.name_rows(axes, [self.run.title(label) for label in rows.model])
                axes.set(title=SUBJECTS[question], xlabel="DCG@10")

        caption = (
            f"How well each way to train ranks{self.run.where('advice')}, with 95% intervals. "
            f"It is estimated from {self._rows}."
        )
        height = canvas.rows_height(max(([*rows.model] for _, rows in groups), key=len), 0.25)
        return Chart(
            "advice",
            caption,
            "Each model's estimated DCG.",
            Panels(len(groups), 2, height, options={"sharex": True}),
            plot,
        )


def _span(low: float, high: float) -> str:
    return f"{percent(low)} to {percent(high)}"
