"""From a sweep to its tasks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from testbed.errors import InputError
from testbed.evaluation.scoring import Scoring
from testbed.kinds import as_written
from testbed.runs import costs, work
from testbed.runs.identity import task_key
from testbed.scenario.sweep import Point, Sweep
from testbed.studies.audit.options import Judged

MAX_TASKS = 200_000


@dataclass(frozen=True)
class Task:
    """`tags` become columns of its tables. Tasks with the same key are computed once."""

    function: Callable[..., work.Tables]
    arguments: tuple[Any, ...]
    cost: costs.Cost
    title: str
    tags: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def key(self) -> str:
        return task_key(self.function.__name__, self.arguments)


@dataclass(frozen=True)
class Allocation:
    """How a machine's cores are shared out: few large tasks get threads, and many small ones get processes."""

    workers: int
    threads: int
    memory: float


def plan(sweep: Sweep) -> list[Task]:
    scenarios = [point.scenario for point in sweep.points]
    count = sum(len(each.models) * each.benchmark.replications for each in scenarios if each.benchmark)
    if count > MAX_TASKS:
        raise InputError(f"'{sweep.name}' needs {count:,} fits; the limit is {MAX_TASKS:,}. Split the sweep.")
    sizes: dict[str, costs.Size] = {}
    tasks: list[Task] = []
    for index, point in enumerate(sweep.points):
        source = str(as_written(point.scenario.data or point.scenario.recipe))
        if source not in sizes:
            sizes[source] = costs.size_of(point.scenario)
        tasks += _point_tasks(index, point, sizes[source])
    return tasks


def allocate(tasks: list[Task], jobs: int) -> Allocation:
    """Raises InputError if even one task at a time cannot fit in memory."""
    available, parent = costs.available_memory(), costs.PROCESS_BYTES * (jobs > 1)
    largest = max(tasks, key=lambda task: task.cost.memory)
    each = costs.PROCESS_BYTES + largest.cost.memory
    if parent + each > available:
        raise InputError(
            f"The task '{largest.title}' needs about {(parent + each) / 1e9:,.1f} GB, but {available / 1e9:,.1f} GB "
            "are available. Use fewer users, items or replications, or leave out the parts that need whole matrices."
        )
    workers = max(1, min(jobs, useful_workers(tasks), int((available - parent) // each)))
    peaks = sorted((task.cost.memory for task in tasks), reverse=True)[:workers]
    return Allocation(workers, jobs // workers, parent + sum(peaks) + workers * costs.PROCESS_BYTES)


def useful_workers(tasks: list[Task]) -> int:
    """More than this would sit idle while the largest task finishes."""
    return round(sum(task.cost.work for task in tasks) / max(task.cost.work for task in tasks))


def _point_tasks(index: int, point: Point, size: costs.Size) -> Iterator[Task]:
    scenario = point.scenario
    where = "".join(f", {key}={value}" for key, value in point.values.items()) + f", seed {scenario.seed}"
    tags, world = {"point": index}, (scenario.recipe, scenario.seed)
    if scenario.data:
        yield Task(work.describe_data, (scenario.data,), costs.describing(size), f"data{where}", tags)
    else:
        yield Task(work.describe_world, world, costs.describing(size), f"world{where}", tags)
    if scenario.audit:
        arguments = (*world, _without_verdict_rules(scenario.audit))
        cost = costs.auditing(size, scenario.audit)
        yield Task(work.audit, arguments, cost, f"audit{where}", tags)
        yield Task(work.explain_audit, arguments, costs.describing(size), f"limits and clipping{where}", tags)
    if scenario.metric_audit:
        arguments = (*world, _without_verdict_rules(scenario.metric_audit))
        cost = costs.auditing_metrics(size, scenario.metric_audit)
        yield Task(work.metric_audit, arguments, cost, f"metric audit{where}", tags)
    if scenario.benchmark:
        scoring = Scoring(**{name: getattr(scenario.benchmark, name) for name in Scoring.model_fields})
        for model in scenario.models:
            for replication in range(scenario.benchmark.replications):
                yield Task(
                    work.fit,
                    (scenario.data or scenario.recipe, scenario.seed, model, scoring, replication),
                    model.fitting_cost(size),
                    f"model {model.name}, replication {replication}{where}",
                    tags | {"model": model.name, "replication": replication},
                )


def _without_verdict_rules(options: Judged) -> Judged:
    """Verdicts are drawn from stored results, so changing their rules repeats no work."""
    return options.model_copy(update={"expect": {}, "alpha": None, "margin": None})
