"""The report of the feedback loops."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from testbed.core.differences import Verdict
from testbed.display import canvas
from testbed.display.blocks import Chart, Element, Heading, Panels, Table, Text
from testbed.display.findings import Question
from testbed.display.layout import paged
from testbed.display.numbers import count, percent, with_margin
from testbed.display.parts import parts_table
from testbed.display.presenter import Presenter
from testbed.display.sweeps import Quantity, sweep_charts
from testbed.display.words import with_given
from testbed.models import Model
from testbed.studies.feedback.report import findings
from testbed.studies.feedback.result import FeedbackResult

METRICS = {
    "clicks": "Clicks a user",
    "own_coverage": "Share of items it recommends",
    "first_clicks": "First-time clicks",
    "regret": "Regret",
    "ndcg": "nDCG",
    "coverage": "Share shown, with random slates",
    "gini": "Gini of exposure",
    "similarity": "Similarity of slates",
}
AUDIT_PANELS = 6
DEFINITIONS = (
    "Clicks are those that a round's policy expects, and first-time clicks those on an item that the user had not "
    "clicked before. Regret is how many more a ranking by γ without random slates would get. nDCG is of the model's "
    "own order of the items that it may show, down to the slate's length. The shares of items are of those in some "
    "slate of that round, the Gini is of the items' total θ, and similarity is the share of a slate that two users "
    "have in common."
)


class FeedbackPresenter(Presenter[FeedbackResult]):
    @property
    def has_focus(self) -> bool:
        return bool(self.result.in_focus)

    def subtitle(self) -> Iterator[str]:
        if "feedback.rounds" not in self.run.swept:
            yield f"{count(self.result.options['rounds'], 'round')} of feedback"

    def main_figures(self) -> list[str]:
        return ["feedback_sweep_1", "feedback"]

    def questions(self) -> Iterator[Question]:
        return findings.questions(self.result)

    def _table(self) -> Table:
        rows = self.result.here("feedback")
        totals = self.result.totals
        metrics = ["regret", "ndcg", "own_coverage", "gini"]
        has_repeats = self.result.repeats and totals.first_clicks.notna().any()
        last = rows[rows["round"] == rows["round"].max()].set_index(["model", "metric"])
        body = [
            [self._name(row.model), _all_clicks(row.clicks, row.ci_high - row.clicks)]
            + ([_all_clicks(row.first_clicks, row.first_clicks_high - row.first_clicks)] if has_repeats else [])
            + [_last_round(metric, score) for metric, score in last.loc[row.model].loc[metrics].iterrows()]
            for row in totals.itertuples()
        ]
        caption = (
            f"Each loop{self.run.where('feedback')}: a user's clicks over all rounds, then figures of the last round, "
            f"± a 95% interval over {'worlds' if self.run.worlds > 1 else 'replications'}."
        )
        header = ["Model", "All clicks", *(["First-time"] if has_repeats else []), *map(METRICS.__getitem__, metrics)]
        best, *others = self.result.contestants or [""]
        gaps = self.result.here("feedback_total_differences").query("model == @best")
        table = Table("feedback", caption, header, body, source="feedback")
        if others and set(others) <= set(gaps.baseline[gaps.verdict == Verdict.BETTER]):
            return replace(table, bold={(list(totals.model).index(best), 1)}, key="Bold: clearly the most clicks.")
        return table

    def section(self) -> Iterator[Element]:
        run = self.run
        rows = self.result.here("feedback")
        yield from (Heading("The loops"), self._table(), Text(DEFINITIONS))
        details = [each for each in METRICS if each != "clicks" and each in set(rows.metric)]
        for name, metrics in ("feedback", ["clicks"]), ("feedback_details", details):
            yield from paged(rows[rows.metric.isin(metrics)], "model", partial(self._metrics_chart, name, metrics))
        clicks = Quantity("All clicks a user", "clicks", "model", self._name, "feedback_totals", ("ci_low", "ci_high"))
        yield from sweep_charts(run, "feedback_sweep", run.tables["feedback_totals"], clicks, ", with 95% intervals")
        if len(biases := self.result.here("feedback_audit").dropna(subset="relative_bias")):
            yield from paged(biases, "model", self._audit_chart)

    def methods(self) -> Iterator[Element]:
        options = self.result.options
        seen = f"chance j^−{options['examination']:g}" if options["examination"] else "certainty"
        start = ", starting from its last fit if it can" if options["warm_start"] else ""
        yield Text(
            "A loop's first log is one draw under the world's exposure. In each round the model is fitted to its log "
            f"so far and shows each user its top {options['slate']}, with ties broken at random, or with chance "
            f"{percent(options['exploration'])} a random slate. Position j is looked at with {seen}, and relevance is "
            f"drawn anew. A clicked item is {'' if self.result.repeats else 'not '}shown again if it ranks high. "
            "Models that use propensities weight each round by its own, those that use impressions get every row, "
            "and the others see whether a cell was "
            f"ever clicked. A model is tuned every {count(options['retune_every'], 'round')} and keeps those settings "
            f"in between{start}. All loops share their random numbers. An oracle here ranks by γ itself."
        )
        yield parts_table(self.run, "feedback", "models", Model, "feedback_model_definitions")

    def _name(self, label: str) -> str:
        return with_given(self.run.title(label), [self.result.given[label]])

    def _legend(self, rows: pd.DataFrame) -> dict[str, dict[str, object]]:
        return {self._name(label): canvas.look(self.run, label) | {"ls": ""} for label in rows.model.unique()}

    def _plot_rounds(self, axes: Axes, rows: pd.DataFrame, column: str, title: str) -> None:
        for place, (label, curve) in enumerate(rows.groupby("model", sort=False)):
            style = canvas.look(self.run, str(label)) | canvas.layered(place)
            axes.plot(curve["round"], curve[column], markevery=max(1, len(curve) // 5), **style)
            axes.fill_between(curve["round"], curve.ci_low, curve.ci_high, color=style["color"], alpha=0.15, lw=0)
        axes.set(title=canvas.clip(title, 34), xlabel="Round")
        axes.locator_params("x", integer=True, nbins=5)

    def _metrics_chart(self, name: str, metrics: list[str], rows: pd.DataFrame) -> Chart:
        def plot(grid: list[Axes]) -> None:
            for axes, metric in zip(grid, metrics, strict=True):
                self._plot_rounds(axes, rows[rows.metric == metric], "mean", METRICS[metric])

        caption = f"Each loop, round by round{self.run.where('feedback')}, with 95% intervals."
        alt = "Curves of each model over the rounds."
        panels = Panels(len(metrics), 3, 1.9 if metrics[1:] else 2.3, 0.2)
        return Chart(name, caption, alt, panels, plot, "feedback", self._legend(rows))

    def _audit_chart(self, rows: pd.DataFrame) -> Chart:
        cases = list(rows.groupby(["estimator", "form"], sort=False))
        shown = cases[:AUDIT_PANELS]

        def plot(grid: list[Axes]) -> None:
            for axes, ((estimator, form), panel_rows) in zip(grid, shown, strict=True):
                axes.axhline(0, color=canvas.INK, lw=1, ls="--")
                self._plot_rounds(axes, panel_rows, "relative_bias", f"{self.run.title(estimator)}, {form}")
                canvas.as_percent(axes.yaxis)
            canvas.name_left_edge(grid, "Estimate − ideal loss")

        caption = (
            f"Each estimator's error on a loop's log so far{self.run.where('feedback')}, as a share of the ideal loss, "
            "with 95% intervals. Averaged weights each round by its own θ; pooled divides all clicks by the summed θ."
        )
        if len(shown) < len(cases):
            caption += f" The first {len(shown)} of {len(cases)} panels are shown."
        alt = "Curves of each estimator's bias over the rounds."
        panels = Panels(len(shown), 3, 2)
        return Chart("feedback_audit", caption, alt, panels, plot, "feedback_audit", self._legend(rows))


def _last_round(metric: str, score: pd.Series) -> str:
    margin = max(score.ci_high - score["mean"], score["mean"] - score.ci_low)
    if metric != "own_coverage":
        return with_margin(score["mean"], margin)
    return percent(score["mean"]) + (f" ± {percent(margin)}" if margin >= 0 else "")


def _all_clicks(mean: float, margin: float) -> str:
    return f"{mean:,.1f} ± {margin:,.1f}" if margin >= 0.1 else with_margin(mean, margin)
