"""A whole run: plan, compute what is not stored yet, assemble, publish."""

import math
import re
import sys
import threading
from contextlib import closing, nullcontext
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
from tqdm import tqdm

from testbed.core.errors import InputError, say
from testbed.core.finished import Run, Tables
from testbed.core.kinds import as_written
from testbed.core.spooled import SpooledTable
from testbed.protocols import dataset
from testbed.runs import execute, identity
from testbed.runs.folder import inputs_of, open_folder, require_run
from testbed.runs.plan import Planned, allocate, plan
from testbed.runs.publishing import SCENARIO, publish
from testbed.runs.redaction import by_name, renamed, with_inputs_by_name
from testbed.runs.store import TaskStore
from testbed.scenario.sweep import Sweep
from testbed.studies.base import Incomplete, Outputs
from testbed.studies.registry import STUDIES

LONG_WORK = 5e8
LONG_SECONDS = 3


class _Bar(tqdm):
    """tqdm's own lock is one for processes, and making it fixes the caller's start method."""


_Bar.set_lock(threading.RLock())


def default_folder(name: str) -> Path:
    """A name is text, not a path: `../x` becomes `x`."""
    return Path("reports") / (re.sub(r"[^\w.-]+", "-", name)[:60].strip(".-") or "scenario")


def count_jobs(jobs: int | None) -> int:
    if jobs is not None and jobs < 1 and jobs != -1:
        raise InputError(f"--jobs {jobs}: give a number from 1, or leave it out to use every core.")
    return joblib.cpu_count() if jobs in (None, -1) else jobs or 1


def run_sweep(
    sweep: Sweep,
    out: Path | None,
    jobs: int | None,
    scheduler: str | None = None,
    *,
    as_command: bool = False,
    progress: bool = True,
) -> Run:
    """A command speaks on stderr, shields itself from plug-ins, and may fork. A call from Python does none of it."""
    tasks = plan(sweep)
    cores = count_jobs(jobs)
    if scheduler is None:
        allocate(tasks, cores)
    elif not find_spec("distributed"):
        raise InputError("--scheduler needs Dask. Install this package with its `cluster` extra.")
    manifest = manifest_of(sweep)
    with open_folder(out, _tables_of(sweep), inputs_of(manifest)) if out else nullcontext() as folder:
        store = TaskStore(folder.tasks if folder else None)
        distinct = {task.key: task for task in tasks}
        pending = [task for key, task in distinct.items() if not store.recover(key)]
        if as_command:
            say(f"{len(distinct)} tasks: {len(distinct) - len(pending)} stored, {len(pending)} to compute.")
        if pending:
            pending.sort(key=lambda task: -task.cost.work)
            bar = _progress_bar(pending, as_command, progress)
            with bar, closing(_start(pending, cores, scheduler, as_command)) as finished:
                for task, outcome in finished:
                    store.add(task.key, outcome)
                    bar.update()
        rename = by_name(manifest["inputs"], sweep.written)
        run = with_inputs_by_name(assemble(sweep, tasks, store, renamed(manifest, rename)), rename)
        run = replace(run, local_scenario=_local_scenario(sweep))
        if folder:
            if as_command:
                say("Writing the reports.")
                # The figures are drawn in forks, which should not inherit a large log.
                dataset.load.cache_clear()
            has_other_scenario = publish(run, folder, cores if as_command else 1)
            if as_command and has_other_scenario:
                say(f"{folder.path / SCENARIO} holds your changes, so it was left as it is. This run did not use it.")
    return run


def _tables_of(sweep: Sweep) -> list[str]:
    studies = dict.fromkeys(type(study) for point in sweep.points for study in point.scenario.studies.values())
    return ["failures", *(table for study in studies for table in study.csv_tables)]


def _local_scenario(sweep: Sweep) -> dict[str, Any]:
    files = identity.input_files([point.scenario for point in sweep.points])
    if any(file.path and not Path(file.name).expanduser().is_absolute() for file in files):
        return sweep.written | {"started_in": sweep.data_folder.resolve()}
    return sweep.written


def _progress_bar(tasks: list[Planned], as_command: bool, wanted: bool) -> Any:
    """A command shows it on a terminal. From Python, where notebooks have no terminal, it shows for a long run."""
    hidden = not sys.stderr.isatty() if as_command else not wanted
    at_once = as_command or sum(task.cost.work for task in tasks) > LONG_WORK
    form = "Computing {bar:30} {n}/{total} tasks, {elapsed}"
    return _Bar(total=len(tasks), bar_format=form, leave=False, disable=hidden, delay=0 if at_once else LONG_SECONDS)


def describe_plan(sweep: Sweep, jobs: int | None) -> str:
    tasks = list({task.key: task for task in plan(sweep)}.values())
    allocation = allocate(tasks, count_jobs(jobs))
    users, items = max((point.scenario.source.shape() for point in sweep.points), key=math.prod)
    logs = {point.scenario.data: point.scenario.source for point in sweep.points if point.scenario.data}
    lines = [
        f"{sweep.name} is valid.",
        *(note for source in logs.values() for note in source.dataset.notes),
        f"points: {len(sweep.points):,}",
        f"tasks:  {len(tasks):,}, of which {sum('model' in task.tags for task in tasks):,} fit a model",
        f"cells:  {users * items:,} ({users:,} users × {items:,} items)",
        f"memory: about {allocation.memory / 1e9:.2f} GB, "
        f"with {allocation.workers} worker(s) of {allocation.threads} thread(s)",
    ]
    return "\n".join(lines)


def rebuild(out: Path) -> Run:
    require_run(out)
    with open_folder(out) as folder:
        run = folder.read_run()
        say("Writing the reports.")
        publish(run, folder, count_jobs(None))
    return run


def manifest_of(sweep: Sweep) -> dict[str, Any]:
    scenarios = [point.scenario for point in sweep.points]
    points = []
    for point, scenario in zip(sweep.points, scenarios, strict=True):
        resolved: dict[str, object] = {
            "name": scenario.name,
            "seed": scenario.seed,
            "worlds": scenario.worlds,
            "data" if scenario.data else "world": scenario.source.origin,
        }
        resolved |= {} if scenario.world_seed is None else {"world_seed": scenario.world_seed}
        resolved |= {name: study for name, study in scenario.studies.items() if study.has_section}
        points.append({"values": point.values, "scenario": as_written(resolved, to_share=True)})
    return {
        "name": sweep.name,
        "scenario": sweep.written,
        "scenario_file": sweep.digest,
        "points": points,
        "report": as_written(scenarios[0].report or {}),
        "versions": identity.versions() | identity.optional_versions(scenarios),
        "inputs": identity.input_digests(scenarios),
        "plugins": identity.plugin_digests(scenarios),
    }


def _start(tasks: list[Planned], jobs: int, scheduler: str | None, as_command: bool) -> execute.Finished:
    if scheduler:
        from testbed.runs.cluster import on_cluster

        return on_cluster(tasks, scheduler)
    allocation = allocate(tasks, jobs)
    # A lone worker would only import everything again.
    if allocation.workers == 1 and not ((as_command or jobs > 1) and execute.worth_isolating(tasks)):
        return execute.in_this_process(tasks, allocation.threads)
    return execute.in_workers(tasks, allocation, may_fork=as_command)


def assemble(sweep: Sweep, tasks: list[Planned], store: TaskStore, manifest: dict[str, Any]) -> Run:
    """Every table has a `point` column, the index into the sweep, and a column for each swept key."""
    values = [point["values"] for point in manifest["points"]]
    tables = Tables()
    failures = []
    swept = pd.DataFrame(values, index=range(len(values)))
    large = {}

    def with_swept(table: pd.DataFrame) -> pd.DataFrame:
        return table.reset_index(drop=True).join(swept, on="point")[[*swept, *table.columns]]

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
    return Run({name: with_swept(table) for name, table in tables.items()}, manifest, large)
