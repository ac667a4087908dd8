"""The study that a `from_log` world implies. It rests on the tables of the scenario's benchmark."""

from collections.abc import Iterator

from testbed.core.costs import Size
from testbed.core.finished import Run, Tables
from testbed.protocols.source import Source
from testbed.studies.base import Estimate, Outputs, Study
from testbed.studies.diagnosis.log_profile import profile_log
from testbed.studies.diagnosis.result import DiagnosisResult, diagnose
from testbed.studies.diagnosis.scenario import DRAW
from testbed.studies.tasks import Task
from testbed.worlds.from_log import FromLog


class Diagnosis(Study):
    presenter = "testbed.studies.diagnosis.report.presenter:DiagnosisPresenter"
    csv_tables = ("diagnosis", "log", "log_weights", "log_fit")
    estimates = {"diagnosis": Estimate(("model",), "difference", verdict="effect")}
    has_section = False
    private_tables = ("log_notes",)
    pooled_keys = {"diagnosis": DRAW}

    @classmethod
    def applies_to(cls, source: Source) -> bool:
        return isinstance(source.origin, FromLog)

    def tasks(self, source: Source, size: Size) -> Iterator[Task]:
        yield Task(profile_log, (source,), size.one_pass, "log")

    @classmethod
    def summarise(cls, outputs: Outputs) -> Tables:
        tables = outputs.joined("log", "log_weights", "log_fit", "log_notes")
        diagnosis = diagnose(outputs.earlier | tables, outputs.swept)
        return tables | ({"diagnosis": diagnosis} if len(diagnosis) else {})

    @classmethod
    def result(cls, run: Run) -> DiagnosisResult | None:
        fitted = any(world["kind"] == FromLog.kind for world in run.sections("world").values())
        return DiagnosisResult(run) if fitted else None
