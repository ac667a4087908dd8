"""The report of the benchmark."""

from collections.abc import Iterator

from testbed.display.blocks import Element, Finding, Formula, Heading, Table, Text, folded
from testbed.display.parts import parts_table
from testbed.display.presenter import Presenter
from testbed.metrics.names import ERRORS
from testbed.models import Model
from testbed.studies.benchmark.report import answer, errors, figures, findings, tables
from testbed.studies.benchmark.result import BenchmarkResult

METRICS = Formula(
    '"DCG@"k = sum_(j <= k) g_j / (log_2 (j + 1)), quad "Recall@"k = 1/G sum_(j <= k) g_j, quad '
    '"AP@"k = 1/G sum_(j <= k) g_j / j (1 + sum_(l < j) g_l)',
    "DCG is Σgⱼ/log₂(j+1), recall is Σgⱼ/G, and AP is Σgⱼ(1 + the gains above j)/j/G.",
)


class BenchmarkPresenter(Presenter[BenchmarkResult]):
    main_figures = ("models_sweep_1", "models")

    @property
    def has_focus(self) -> bool:
        return bool(self.result.in_focus)

    def answer(self) -> Iterator[str]:
        return answer.sentences(self.result)

    def warnings(self) -> Iterator[str]:
        yield from findings.own_metric_warnings(self.result)

    def findings(self) -> Iterator[Finding]:
        return findings.model_findings(self.result)

    def headline(self) -> Iterator[Table]:
        return tables.score_tables(self.result, "all")

    def section(self) -> Iterator[Element | None]:
        result = self.result
        is_error = result.lead is not None and result.lead.metric.measure in ERRORS
        yield Heading(f"Do the models {'predict' if is_error else 'rank'} better?")
        if result.metrics:
            yield Text(findings.protocol_text(result))
            yield from (*figures.model_scores(result), *figures.model_curves(result))
            yield from (*self.headline(), *tables.setting_tables(result))
            yield from folded(*tables.score_tables(result, "rare"), tables.difference_table(result))
        elif len(result.scores):
            yield Text(f"No metric has a value: {'; '.join(result.scores.note.unique())}.")
        yield from folded(tables.tuning_table(self.run), tables.at_best_table(result))
        yield from errors.error_section(result)

    def methods(self) -> Iterator[Element]:
        yield Text(
            "Unless its options say otherwise, each factor model searches for its L2 weight and stops early on "
            "held-out cells, then is fitted again on all cells. Only the oracle sees γ, and none sees test data. With "
            "gains g in ranked order and G their total, the standard metrics are below; nDCG divides by the best "
            "order's DCG, and tied scores get the average over all their orders."
        )
        yield METRICS
        if rule := self.result.scenario["benchmark"].get("select"):
            yield Text(
                f"Every tuned model chose its settings by held-out {rule['metric']}, weighted as {rule['kind']}."
            )
        yield parts_table(self.run, "benchmark", "models", Model)
