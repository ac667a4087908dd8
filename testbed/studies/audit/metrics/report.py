"""The report of the audit of metrics."""

from collections.abc import Iterator

from testbed.core.finished import Run
from testbed.display.blocks import Element, Finding, Heading, Table, Text
from testbed.display.numbers import listing, metric_title, percent
from testbed.metrics.names import parse_metric
from testbed.studies.audit.metrics.study import MetricAuditResult
from testbed.studies.audit.verdicts.report.presenter import BiasPresenter


class MetricAuditPresenter(BiasPresenter[MetricAuditResult]):
    truth = "true value"
    in_plain_words = "a model's ranking quality"
    audited = "rankers"

    @property
    def main_figures(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("metric_audit_sweep_1",) if self._bias_comes_and_goes else ("metric_audit_bias",)

    def case_title(self, first: str, second: str) -> str:
        return f"{first}, {metric_title(parse_metric(second))}"

    def findings(self) -> Iterator[Finding]:
        yield from super().findings()
        for found in self.result.choices:
            shares = listing(
                f"{self.run.title(label)} in {_how_often(share)}" for label, share in found.picked_by.items()
            )
            where = self.run.where("ranker_choice")
            text = f"the truly best ranker{where}, {found.best_ranker}, is picked by {shares} of draws."
            yield Finding(f"Choosing by {metric_title(found.metric)}", text, value=found)

    def section(self) -> Iterator[Element]:
        yield Heading("Can offline metrics be trusted?")
        yield from self.bias_intervals()
        if self.result.choices:
            yield _choice_table(self.run)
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


def _choice_table(run: Run) -> Table:
    body = [
        [
            run.title(row.estimator),
            metric_title(parse_metric(row.metric)),
            row.best_ranker,
            f"{row.picks_best:.1%} ± {row.picks_best_se:.1%}",
        ]
        for row in run.at_focus("ranker_choice").itertuples()
    ]
    caption = (
        f"How often each estimate puts the truly best ranker first{run.where('ranker_choice')}, ± one standard error."
    )
    return Table("ranker_choice", caption, ["Estimator", "Metric", "Truly best", "Picks it"], body, 3)
