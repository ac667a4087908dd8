"""Hand each study its tasks' outputs, in the plan's order, and gather the tables."""

from typing import Any

import pandas as pd

from testbed.core.finished import Run, Tables
from testbed.core.spooled import SpooledTable
from testbed.runs.plan import Planned
from testbed.runs.store import TaskStore
from testbed.scenario.sweep import Sweep
from testbed.studies.base import Outputs
from testbed.studies.registry import STUDIES
from testbed.studies.tasks import Incomplete


def assemble(sweep: Sweep, tasks: list[Planned], store: TaskStore, manifest: dict[str, Any]) -> Run:
    """Every table has a `point` column, the index into the sweep, and a column for each swept key."""
    values = [point["values"] for point in manifest["points"]]
    tables = Tables()
    failures = []
    swept = pd.DataFrame(values, index=range(len(values)))
    large = {}

    def with_swept(table: pd.DataFrame, pooled: str | None = None) -> pd.DataFrame:
        keys = [key for key in swept if key != pooled]
        return table.reset_index(drop=True).join(swept[keys], on="point")[[*keys, *table.columns]]

    for name, study in STUDIES.items():
        by_task = []
        for task in (task for task in tasks if task.study == name):
            if isinstance(output := store.outcome(task.key), Incomplete):
                for failure in output.failures:
                    title = f"{failure.part} in {task.title}" if failure.part else task.title
                    failures.append((task.tags["point"], title, failure.message, failure.trace))
                output = output.output or task.if_failed
            by_task.append((task.tags, output))
        if by_task:
            options = {index: point.scenario.studies.get(name) for index, point in enumerate(sweep.points)}
            outputs = Outputs(by_task, options, values, tables)
            tables |= study.summarise(outputs)
            for table in study.large_tables:
                if spooled := SpooledTable.joined(map(with_swept, outputs.tagged(table))):
                    large[table] = spooled
    if failures:
        tables["failures"] = pd.DataFrame(failures, columns=["point", "task", "message", "traceback"])
    pooled = {table: key for study in STUDIES.values() for table, key in study.pooled_keys.items()}
    return Run({name: with_swept(table, pooled.get(name)) for name, table in tables.items()}, manifest, large)
