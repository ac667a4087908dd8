"""The diagnosis, with its evidence."""

from collections.abc import Iterator
from typing import Any

from matplotlib.axes import Axes

from testbed.display import canvas
from testbed.display.blocks import Chart, Element, Heading, Panels, Table, Text
from testbed.display.comparisons import compared
from testbed.display.findings import Finding, Question
from testbed.display.intervals import Mark, interval_chart
from testbed.display.numbers import count, number, percent, roughly, span, with_margin
from testbed.display.presenter import Presenter
from testbed.display.words import given_text, with_given
from testbed.studies.advice.tables import NEGLIGIBLE, WORTH_SEEING
from testbed.studies.diagnosis import hypotheses
from testbed.studies.diagnosis.comparison import FOLDS, IPS, NAIVE
from testbed.studies.diagnosis.result import ASSUMED_LIKED_SHARE, DiagnosisResult, Outcome, Recommendation

SHARE = "Exposure's share of the skew"
USES = {
    IPS: "Use IPS, with each item's propensity from item_propensities.csv.",
    "rescaled_mf": "Train naively, and divide each predicted chance of a click, not its logit, by the item's "
    "propensity in item_propensities.csv.",
    "sample_means": "Rank the items by their relevance in item_propensities.csv.",
}
NO_SHARE = "Too few random rows are clicked, or the items' clicks in the log differ too little. Collect more of both."
LINES: dict[str, tuple[str, dict[str, Any]]] = {
    "fitted": ("Fitted", {"color": canvas.COLOURS[0], "ls": "-"}),
    "if_all_exposure": ("If all were exposure", {"color": canvas.COLOURS[1], "ls": "--"}),
    "if_no_exposure": ("If none were", {"color": canvas.COLOURS[4], "ls": ":"}),
}


class DiagnosisPresenter(Presenter[DiagnosisResult]):
    leaves_scenario = True
    asks_at_points_of = "exposure_share"

    def main_figures(self) -> list[str]:
        return ["exposure_share"]

    def warnings(self) -> list[str]:
        return [hypotheses.WARNING] if self.run.has(hypotheses.TABLE) else []

    def questions(self) -> Iterator[Question]:
        found = self.result.recommendation
        if found and found.outcome == Outcome.NO_SAMPLE:
            row = Finding("IPS", "withheld", note=self._ask_for_sample(found), value=found)
            cause = "Clicks alone cannot decide whether to use IPS: an item with many may be shown more, or liked more."
            yield Question("diagnosis_verdicts", "Should I use IPS?", [row], is_main=True, conclusion=cause)
            return
        yield self._share()
        if found:
            opening = self._scope if self.result.is_partial else "By DCG@10,"
            yield Question(
                "diagnosis_verdicts",
                "Should I use IPS?",
                list(self._against_naive()),
                "Difference in DCG@10",
                caption="It is estimated from the random rows, among the items that each user has not clicked.",
                source="diagnosis_differences",
                is_main=True,
                opening=opening if any(self.result.gaps.verdict) else "",
                conclusion=self._what_to_do(found),
            )

    @property
    def _scope(self) -> str:
        if self.result.share is None or not self.result.is_partial:
            return "On this log,"
        return f"Among the {count(int(self.result.share.catalogue), 'item')} that the sample covers, and no others,"

    def _ask_for_sample(self, found: Recommendation) -> str:
        return (
            f"About {roughly(found.more_rows)} random rows would decide most large differences, if "
            f"{ASSUMED_LIKED_SHARE:.0%} of them are clicked; rarer clicks need as many times more. Show users items "
            "that are drawn uniformly at random, and give those user,item,click rows as --random."
        )

    def _share(self) -> Question:
        row = self.result.share
        assert row is not None
        interval = span(row.ci_low, row.ci_high, _whole_percent)
        if not interval:
            finding, conclusion = Finding(SHARE, "withheld", note=NO_SHARE), "The sample cannot bound exposure's share."
        else:
            notes = {
                "Below 0%, exposure favours the items that are liked less.": row.share < 0,
                "Above 100%, the items with more clicks are liked less.": row.share > 1,
            }
            note = "".join(text for text, holds in notes.items() if holds)
            finding = Finding(SHARE, "", _whole_percent(row.share), interval, note=note, value=dict(row))
            conclusion = f"{self._scope} exposure explains {finding.figure} of the skew in popularity ({interval})."
        sample = f"{count(int(row.rows), 'random row')} of {count(int(row['items']), 'item')}"
        return Question(
            "exposure_share",
            "Are popular items shown more, or liked more?",
            [finding],
            caption=f"The sample has {sample}, and {int(row.liked):,} clicks. "
            "Items never clicked in the log are left out.",
            source="exposure_share",
            is_main=True,
            conclusion=conclusion,
        )

    def _against_naive(self) -> Iterator[Finding]:
        title, given = self.run.title, self.result.scores.set_index("model").given
        for model, gap in self.result.gaps.groupby("model", sort=False):
            shared = Finding(title(str(model)), given=given_text([given[model]]), rival=title(NAIVE))
            yield from compared(self.run, gap, shared, place=lambda _: "")

    def _what_to_do(self, found: Recommendation) -> str:
        if found.outcome == Outcome.GAIN:
            return USES[found.model]
        if found.outcome == Outcome.IPS_LOSES:
            return "Do not use IPS."
        if found.outcome == Outcome.LEVEL:
            return f"Keep naive training: a gain of {WORTH_SEEING:.0%} from IPS would have shown."
        rows, log = self.result.gaps.rows.iloc[0], self.result.log
        too_few = f"{number(rows)} random rows are too few to tell whether to use IPS."
        more = roughly(found.more_rows)
        if rows + found.more_rows > log.users * log["items"]:
            return f"{too_few} That would take about {more} more, and more users too. Until then, change nothing."
        return f"{too_few} About {more} more should decide, if the difference is as large as it looks."

    def section(self) -> Iterator[Element]:
        if self.result.share is not None:
            yield Heading("Exposure and quality")
            yield self._share_chart()
        scores = self.result.scores
        if len(scores) and len(scores := scores.dropna(subset="dcg")):
            yield Heading("The ways to train")
            names = [with_given(self.run.title(row.model), [row.given]) for row in scores.itertuples()]
            rows = list(zip(names, scores.itertuples(), strict=True))
            marks = [Mark(name, row.dcg, row.ci_low, row.ci_high) for name, row in rows]
            caption = f"How well each way to train ranks{self.run.where('log')}, with 95% intervals."
            yield interval_chart("diagnosis_scores", caption, "DCG@10 (higher is better)", marks, "diagnosis_scores")
            body = [[name, with_margin(row.dcg, row.ci_high - row.dcg), number(row.matches)] for name, row in rows]
            caption = "DCG@10, ± a 95% interval, and the random rows that fell in each model's lists."
            yield Table("diagnosis_scores", caption, ["Training", "DCG@10", "Rows"], body, source="diagnosis_scores")
        log = self.result.log
        yield Heading("The log")
        yield Text(
            f"The log has {number(log.clicks)} clicks by {number(log.users)} users on {number(log['items'])} items, "
            f"{percent(log.top_tenth_share)} of them on the top tenth of items (Gini {log.gini:.2f}).",
            "log",
        )
        yield self._weights()
        if self.run.has(hypotheses.TABLE):
            yield hypotheses.hypotheses_table(self.run.tables[hypotheses.TABLE])

    def _share_chart(self) -> Chart:
        groups = self.run.at_focus("popularity_groups")
        lines = dict(LINES)
        if not self._share().findings[0].figure:
            del lines["fitted"]

        def plot(grid: list[Axes]) -> None:
            (axes,) = grid
            clicks = groups.mean_clicks
            for column, (_, style) in lines.items():
                axes.plot(clicks, groups[column], **style)
            axes.vlines(clicks, groups.ci_low, groups.ci_high, color=canvas.INK, lw=1)
            axes.plot(clicks, groups.liked_share, ls="", color=canvas.INK, marker="o")
            highest = groups[["liked_share", "ci_high"]].max(axis=None)
            axes.set(xlabel="An item's clicks in the log (logarithmic)", ylabel="Random rows clicked")
            axes.set_ylim(0, min(1.3 * highest, 1.02))
            canvas.plain_log(axes, "x")
            canvas.as_percent(axes.yaxis)

        legend = {"Random rows": {"color": canvas.INK, "marker": "o", "ls": ""}} | dict(lines.values())
        caption = (
            f"How often items are clicked when shown at random, by their popularity{self.run.where('log')}, with 95% "
            "intervals. The flatter the line, the more of popularity is exposure."
        )
        alt = "The click rate of random rows along items' popularity."
        return Chart("exposure_share", caption, alt, Panels(1, 1, 2.2), plot, "popularity_groups", legend)

    def _weights(self) -> Table:
        body = [
            [
                f"{row.eta:g}",
                f"{row.floor:g}" if row.floor else "none",
                number(row.median_weight),
                number(row.largest_weight),
                f"{number(row.effective_clicks)} ({percent(row.effective_share)})",
            ]
            for row in self.run.at_focus("log_weights").itertuples()
        ]
        caption = (
            "Weights of the log's clicks under the guess θ̂ = (clicks / most clicks)^η, where η is exposure's share. "
            "The effective sample is (Σw)²/Σw²."
        )
        header = ["η", "Floor", "Median weight", "Largest weight", "Effective sample"]
        return Table("log_weights", caption, header, body, 2, "log_weights", folded=self.result.share is not None)

    def methods(self) -> Iterator[Element]:
        if self.result.share is None:
            return
        yield Text(
            "The share is one less the slope of a Poisson regression of the random rows' outcomes on the logarithm of "
            "their items' click rates, allowing for the noise in small counts. Items without a click are left out, "
            "and its interval is over items. An item's "
            "propensity is its click rate over its mean in the sample, which is shrunk towards that fit."
        )
        yield Text(
            f"The random rows are split into {FOLDS} folds. Propensities are measured without one, and its rows then "
            "estimate the DCG@10 of each model's lists. The models are MF by least squares, tuned on held-out cells of "
            "the log. Intervals are over users. A difference from naive MF is clear only after Holm's correction over "
            f"the three, and if it is over {NEGLIGIBLE:.0%}. Of the clearly better models the highest is advised, "
            "though it need not be clearly above the others."
        )


def _whole_percent(share: float) -> str:
    return f"{share:z.0%}".replace("-", "−")
