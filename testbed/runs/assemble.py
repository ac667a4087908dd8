"""Hand each study its tasks' outputs, in the plan's order, and gather the tables."""

import pandas as pd

from testbed.finished import Tables
from testbed.runs.execute import Outcome
from testbed.runs.plan import Planned
from testbed.scenario.sweep import Sweep
from testbed.studies.base import Outputs
from testbed.studies.registry import STUDIES
from testbed.studies.tasks import Incomplete


def assemble(sweep: Sweep, tasks: list[Planned], outcomes: dict[str, Outcome]) -> Tables:
    """Every table has a `point` column, the index into the sweep, and a column for each swept key."""
    values, tables, failures = [point.values for point in sweep.points], Tables(), []
    for name, study in STUDIES.items():
        by_task = []
        for task in (task for task in tasks if task.study == name):
            if isinstance(output := outcomes[task.key], Incomplete):
                for failure in output.failures:
                    title = f"{failure.part} in {task.title}" if failure.part else task.title
                    failures.append((task.tags["point"], title, failure.message, failure.trace))
                output = output.output or task.if_failed
            by_task.append((task.tags, output))
        if by_task:
            options = {index: point.scenario.studies.get(name) for index, point in enumerate(sweep.points)}
            tables |= study.summarise(Outputs(by_task, options, values, tables))
    if failures:
        tables["failures"] = pd.DataFrame(failures, columns=["point", "task", "message", "traceback"])
    swept = pd.DataFrame(values, index=range(len(values)))
    pooled = {table: key for study in STUDIES.values() for table, key in study.pooled_keys.items()}
    for name, table in tables.items():
        keys = [key for key in swept if key != pooled.get(name)]
        tables[name] = table.reset_index(drop=True).join(swept[keys], on="point")[[*keys, *table.columns]]
    return tables
