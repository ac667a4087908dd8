"""The advice, with its evidence."""

from collections.abc import Iterator

from matplotlib.axes import Axes

from testbed.core.given import Given
from testbed.display import canvas
from testbed.display.blocks import Chart, Element, Finding, Heading, Panels, Table, Text
from testbed.display.marks import marked, marks_key
from testbed.display.numbers import fixed, listing, number, percent, with_margin
from testbed.display.parts import parts_table
from testbed.display.presenter import Presenter
from testbed.models import Model
from testbed.protocols.assumptions import Assumption, Obstacle
from testbed.protocols.causes import cause
from testbed.studies.advice.cross_validation import FOLDS
from testbed.studies.advice.result import MARGIN_NEEDED, AdviceResult, Answer, Decision
from testbed.studies.advice.tables import NEGLIGIBLE, WORTH_SEEING

TONES = {Decision.BEATEN: "unbiased", Decision.BEST: "unbiased", Decision.LEVEL: ""}


class AdvicePresenter(Presenter[AdviceResult]):
    main_figures = ("advice",)
    leaves_scenario = True

    def answer(self) -> Iterator[str]:
        yield f"As for how to train on this log{self.run.where('advice')}, {self._text(self.result.answer())}"

    def findings(self) -> Iterator[Finding]:
        found = self.result.answer()
        tone = TONES.get(found.outcome, "inconclusive")
        yield Finding("How to train" + self.run.where("advice"), self._text(found), tone, found, background=True)
        if (row := self.result.exploration) is None:
            return
        price = f"costs {percent(row.clicks_lost)} of the clicks ({_span(row.ci_low, row.ci_high)})"
        if self.result.withheld:
            text = f"randomising {percent(row.share)} of requests as this log does {price}."
        elif row.is_enough:
            text = (
                f"randomise {percent(row.share)} of requests. That is the least share tried at which a log of this "
                f"size shows a difference of {WORTH_SEEING:.0%} between two models four times in five, which takes a "
                f"margin of ±{percent(MARGIN_NEEDED)}. It {price}."
            )
        else:
            text = (
                f"no share tried would let a log of this size show a difference of {WORTH_SEEING:.0%}. Randomising "
                f"{percent(row.share)} of requests {price}, and would need a log "
                f"{number((row.margin / MARGIN_NEEDED) ** 2, 2)} times as long."
            )
        if self.result.by_random_rows:
            log = self.run.at_focus("impressions").iloc[0]
            text += f" Now {percent(log.random_rows / log.impressions)} of the log's rows are random."
        yield Finding("How much to explore", text, value=dict(row))

    def headline(self) -> Iterator[Table]:
        if not self._is_judged:
            return
        rows = self.result.scores
        gaps = self.result.gaps
        baseline = rows.model.iloc[0]
        against = {
            gap.model: "{} ({} to {})".format(
                *(fixed(end, True, 1) for end in (gap.difference, gap.ci_low, gap.ci_high))
            )
            for gap in gaps[gaps.baseline == baseline].itertuples()
        }
        body = [
            [
                marked(self.run.title(row.model), [Given(row.given)]),
                with_margin(row.dcg, row.ci_high - row.dcg),
                against.get(row.model, "–"),
            ]
            for row in rows.itertuples()
        ]
        caption = f"DCG@10 {self._among}, with 95% intervals. It is estimated from {self._rows}."
        caption += marks_key([Given(row.given) for row in rows.itertuples()])
        yield Table("advice", caption, ["Training", "DCG@10", f"Against {self.run.title(baseline)}"], body)

    def section(self) -> Iterator[Element]:
        if not self._is_judged:
            return
        yield Heading("What should be trained on this log?")
        yield self._chart()
        yield from self.headline()
        if len(rows := self.run.at_focus("exploration")):
            yield Heading("How much random traffic?")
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
                "and the 95% margin that it gives a comparison of two of these models, as a share of their DCG. "
                f"To show a difference of {WORTH_SEEING:.0%} four times in five takes ±{percent(MARGIN_NEEDED)}."
            )
            yield Table("exploration", caption, ["Random traffic", "Clicks lost", "Random rows", "Margin"], body)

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
        yield parts_table(self.run, "advice", "models", Model, "advice_models")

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

    def _text(self, found: Answer) -> str:
        if found.outcome == Decision.NO_JUDGE:
            return f"the log cannot tell: {cause(self.result.withheld or Obstacle.FEW_MATCHES)}"
        if self.result.fails(Assumption.EVERY_USER):
            return (
                f"for the users who get random rows, {self._verdict(found)} The others' training data differ, so the "
                "log cannot tell for them."
            )
        if self.result.fails(Assumption.LIKE_REQUESTS):
            return f"for requests like those with random rows, {self._verdict(found)}"
        return self._verdict(found)

    def _verdict(self, found: Answer) -> str:
        title = self.run.title
        rows = "random rows" if self.result.by_random_rows else "rows"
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
        if found.level_with:
            level = listing(map(title, found.level_with))
            return f"{title(found.leader)} beats {title(rival)}, which has {less}. It is not clearly ahead of {level}."
        return f"{title(found.leader)} ranks best; {title(rival)} has {less}."

    def _chart(self) -> Chart:
        rows = self.result.scores
        names = [marked(self.run.title(row.model), [Given(row.given)]) for row in rows.itertuples()]

        def plot(grid: list[Axes]) -> None:
            (axes,) = grid
            for place, row in enumerate(rows.itertuples()):
                is_listed = row.model in self.run.methods
                style = canvas.look(self.run, row.model) if is_listed else {"color": canvas.INK, "marker": "o"}
                axes.plot([row.ci_low, row.ci_high], [place] * 2, color=style["color"], lw=2)
                axes.plot(row.dcg, place, **style)
            canvas.name_rows(axes, names)
            axes.set(xlabel="DCG@10")

        caption = (
            f"How well each way to train ranks{self.run.where('advice')}, with 95% intervals. "
            f"It is estimated from {self._rows}.{marks_key([Given(row.given) for row in rows.itertuples()])}"
        )
        panels = Panels(1, 1, canvas.rows_height(names, 0.25))
        return Chart("advice", caption, "Each model's estimated DCG.", panels, plot)


def _span(low: float, high: float) -> str:
    return f"{percent(low)} to {percent(high)}"
