"""The report of the benchmark."""

from collections.abc import Iterator

from testbed.display.blocks import Element, Heading, Text, folded
from testbed.display.findings import Question
from testbed.display.presenter import Presenter
from testbed.display.words import some_of
from testbed.studies.benchmark.report import errors, figures, findings, methods, tables
from testbed.studies.benchmark.result import BenchmarkResult


class BenchmarkPresenter(Presenter[BenchmarkResult]):
    @property
    def has_focus(self) -> bool:
        return bool(self.result.in_focus)

    def main_figures(self) -> list[str]:
        return ["models_sweep_1", "models"]

    def warnings(self) -> Iterator[str]:
        if self.result.scores.empty:
            return
        rows = self.run.tables["benchmark"].query("failed == 0 and diverged == 0")
        for name, metric in self.result.named_metrics.items():
            lacking = rows[(rows.metric == name) & (rows["slice"] == "all") & rows["mean"].isna()]
            if metric.metric.measure == "own" and len(lacking):
                models = some_of([self.run.title(label) for label in lacking.model.unique()])
                yield f"The metric '{name}' has no value for {models}: {lacking.note.iloc[0]}. Make it return a number."

    def questions(self) -> Iterator[Question]:
        return findings.questions(self.result)

    def section(self) -> Iterator[Element | None]:
        result = self.result
        yield Heading("The models")
        if result.metrics:
            yield Text(methods.protocol_text(result), "protocol")
            yield from (*figures.model_scores(result), *figures.model_curves(result))
            yield from (*tables.score_tables(result, "all"), *tables.setting_tables(result))
            yield from folded(*tables.score_tables(result, "rare"))
        elif len(result.scores):
            yield Text(f"No metric has a value: {'; '.join(result.scores.note.unique())}.")
        yield from folded(tables.tuning_table(self.run), tables.at_best_table(result))
        yield from errors.error_section(result)

    def methods(self) -> Iterator[Element]:
        return methods.methods(self.result)
