"""From a sweep to its tasks, and to the workers that they need."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from testbed.core.costs import Size
from testbed.core.errors import InputError
from testbed.core.finished import WORLD
from testbed.core.kinds import as_written
from testbed.runs import memory
from testbed.runs.identity import task_key
from testbed.scenario.sweep import Sweep
from testbed.studies.base import Task

MAX_TASKS = 250_000


@dataclass(frozen=True)
class Planned(Task):
    """A study's task at one point. Tasks with the same key are computed once.

    `reading` is the work of loading its source, which planning has done and each worker must repeat.
    """

    study: str = ""
    reading: float = 0.0

    @cached_property
    def key(self) -> str:
        return task_key(f"{self.function.__module__}.{self.function.__name__}", self.arguments)


@dataclass(frozen=True)
class Allocation:
    """How a machine's cores are shared out: few large tasks get threads, and many small ones get processes."""

    workers: int
    threads: int
    memory: float


def plan(sweep: Sweep) -> list[Planned]:
    sizes: dict[str, Size] = {}
    tasks = []
    several = any(point.scenario.worlds > 1 for point in sweep.points)
    for index, point in enumerate(sweep.points):
        scenario = point.scenario
        origin = str(as_written(point.scenario.source.origin))
        if origin not in sizes:
            sizes[origin] = scenario.source.size()
        for world, source in enumerate(scenario.sources):
            where = "".join(f", {key}={value}" for key, value in point.values.items()) + f", seed {scenario.seed}"
            if several:
                where += f", world {world}"
            tags = {WORLD: world} if several else {}
            for name, study in scenario.studies.items():
                for task in study.tasks(source, sizes[origin]):
                    placed: dict[str, Any] = {"title": task.title + where, "tags": {"point": index} | tags | task.tags}
                    tasks.append(Planned(**vars(task) | placed, study=name, reading=sizes[origin].reading))
            if len(tasks) > MAX_TASKS:
                raise InputError(f"'{sweep.name}' needs over {MAX_TASKS:,} tasks, which is the limit. Split the sweep.")
    return tasks


def allocate(tasks: list[Planned], jobs: int) -> Allocation:
    """Raises InputError if even one task at a time cannot fit in memory."""
    available = memory.available_memory()
    parent = memory.PROCESS_BYTES if jobs > 1 else 0
    # The parent also keeps each task's summary, and draws the reports.
    parent += memory.REPORT_BYTES + memory.BYTES_PER_TASK * len(tasks)
    largest = max(tasks, key=lambda task: task.cost.memory)
    each = memory.PROCESS_BYTES + largest.cost.memory
    if parent + each > available:
        raise InputError(
            f"The task '{largest.title}' needs about {(parent + each) / 1e9:,.1f} GB, but {available / 1e9:,.1f} GB "
            "are available. Use fewer users, items or replications, or leave out the parts that need whole matrices."
        )
    workers = max(1, min(jobs, useful_workers(tasks), int((available - parent) // each)))
    peaks = sorted((task.cost.memory for task in tasks), reverse=True)[:workers]
    return Allocation(workers, jobs // workers, parent + sum(peaks) + workers * memory.PROCESS_BYTES)


def useful_workers(tasks: list[Planned]) -> int:
    """More workers than this would spend their time on reading, or sit idle while the largest task finishes."""
    longest = max(task.reading + task.cost.work for task in tasks)
    return max(1, round(sum(task.cost.work for task in tasks) / longest))
