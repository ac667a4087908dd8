"""The report of the audit of metrics."""

from collections.abc import Iterator

from testbed.display.blocks import Element, Heading, Text
from testbed.display.findings import Finding, Question
from testbed.display.numbers import metric_title, percent
from testbed.metrics.names import parse_metric
from testbed.studies.audit.metrics.study import MetricAuditResult
from testbed.studies.audit.verdicts.report.presenter import BiasPresenter


class MetricAuditPresenter(BiasPresenter[MetricAuditResult]):
    question = "Are the offline metrics unbiased?"
    truth = "true value"
    in_plain_words = "a model's ranking quality"

    def main_figures(self) -> list[str]:
        return ["metric_audit_sweep_1"] * self._bias_comes_and_goes + ["metric_audit_bias"]

    def case_title(self, first: str, second: str) -> str:
        return f"{first}, {metric_title(parse_metric(second))}"

    def questions(self) -> Iterator[Question]:
        yield from super().questions()
        rows = [
            Finding(
                f"Choosing by {self.run.title(row['estimator'])} {metric_title(parse_metric(row['metric']))}",
                figure=f"{_how_often(row['picks_best'])} ± {percent(row['picks_best_se'])}",
                note=f"The truly best ranker is {row['best_ranker']}.",
                value=row,
            )
            for row in self.run.at_focus("ranker_choice").to_dict("records")
        ]
        if rows:
            caption = f"The share of draws{self.run.where('ranker_choice')}, ± one standard error."
            text = "How often does each pick the truly best ranker?"
            yield Question("ranker_choice", text, rows, "Picks it", caption=caption, source="ranker_choice")

    def section(self) -> Iterator[Element]:
        yield Heading("The offline metrics")
        yield from self.bias_intervals()
        first = self.rows.iloc[0]
        yield from self.curves(self.rows.head(1), f"ranker {self.case_title(first.ranker, first.metric)}")
        yield from self.details()

    def methods(self) -> Iterator[Element]:
        yield self.verdict_rule()
        if share := self.run.scenario("metric_audit")["metric_audit"].get("test_share"):
            yield Text(
                f"Offline metrics are computed as on a log without a test file: {percent(share)} of each draw's clicks "
                "are held out, and the items without a training click are ranked. Each is compared with the same "
                "formula on the realised gain, the chance that such an item is relevant, over the users with a "
                "training click."
            )
        else:
            yield Text(
                "Offline metrics rank all items. Naive takes the gain Y and IPS takes Y/θ. IPS recall divides by the "
                "average total gain over users; self-normalised IPS divides by each user's own, for DCG too. Each is "
                "compared with the same formula on γ, and the truly best ranker is the best by the plain metric on γ."
            )


def _how_often(share: float) -> str:
    """Only never and always round to 0% and 100%."""
    if 0 < share < 0.01:
        return "under 1%"
    if 0.99 < share < 1:
        return "over 99%"
    return f"{share:.0%}"
