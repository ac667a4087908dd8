"""The study behind `audit.steps`. The audit's section lists the steps and plans their tasks."""

from collections.abc import Iterator

from testbed.core.costs import Cost
from testbed.core.finished import Run, Tables
from testbed.core.pytorch import TORCH_BYTES
from testbed.core.seeds import Seed
from testbed.protocols.source import Source
from testbed.studies.audit.steps.options import Step
from testbed.studies.audit.steps.result import StepResult
from testbed.studies.base import Outputs, Study
from testbed.studies.tasks import Task

# About that of an audit of losses which takes as long.
WORK = 10**8


class StepAudit(Study):
    presenter = "testbed.studies.audit.steps.report:StepPresenter"
    has_section = False

    @classmethod
    def applies_to(cls, source: Source) -> bool:
        return False

    @classmethod
    def result(cls, run: Run) -> StepResult | None:
        return StepResult(run) if "step_audit" in run.tables else None


def step_tasks(steps: list[Step], source: Source) -> Iterator[Task]:
    """A step has its own catalogue, so the points of a sweep over worlds share one task."""
    for step in steps:
        arguments = step, source.click_seed
        yield Task(audit_one, arguments, Cost(TORCH_BYTES, WORK), f"step {step.name}", {"step": step.name})


def audit_one(step: Step, seed: int) -> Tables:
    from testbed.studies.audit.steps.training import audit

    return audit(step, Seed(seed))


def step_tables(outputs: Outputs) -> Tables:
    tables = outputs.joined("step_audit", "step_scores")
    if (rows := tables.get("step_audit")) is not None:
        rows["expected"] = [outputs.options[row.point].expect.get(row.step, "") for row in rows.itertuples()]
    return tables
