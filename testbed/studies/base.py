"""The one shape of every study: options that check themselves, plan tasks and summarise them, and a typed result."""

import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import pandas as pd

from testbed.core.arrays import Array
from testbed.core.costs import Cost, Size
from testbed.core.errors import FitError, InputError
from testbed.core.finished import Run, Tables
from testbed.core.kinds import Options
from testbed.protocols.source import Source

Output = dict[str, pd.DataFrame | Array]


@dataclass(frozen=True)
class Failure:
    """`part` names what failed, if it is less than the whole task."""

    message: str
    trace: str = ""
    part: str = ""


@dataclass(frozen=True)
class Incomplete:
    """What a task could still give. It is never stored."""

    output: Output
    failures: list[Failure]


@dataclass(frozen=True)
class Task:
    """`tags` become columns of its tables, and `if_failed` stands in for its output after a failure."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    cost: Cost
    title: str
    tags: dict[str, Any] = field(default_factory=dict)
    if_failed: Output = field(default_factory=dict)


def attempt(function: Callable[..., Any], *arguments: object) -> Output | Incomplete:
    try:
        return function(*arguments)
    except (FitError, InputError) as error:
        return Incomplete({}, [Failure(str(error))])
    except (Exception, SystemExit) as error:
        return Incomplete({}, [Failure(f"{type(error).__name__}: {error}", traceback.format_exc())])


# A place below the study's section, and what is wrong there.
Mistake = tuple[tuple[str | int, ...], str]


@dataclass(frozen=True)
class Outputs:
    """What one study's tasks gave, each with its tags, in the plan's order. An output may be read from disk.

    `options` is the study by sweep point, `swept` each point's swept values, and `earlier` other studies' tables.
    """

    by_task: Sequence[tuple[dict[str, Any], Mapping[str, Any]]]
    options: dict[int, Any]
    swept: list[dict[str, Any]]
    earlier: Tables

    def tagged(self, name: str) -> Iterator[pd.DataFrame]:
        """One table of each task that has it, with the task's tags as its first columns."""
        for tags, output in self.by_task:
            if name in output:
                yield (table := output[name]).assign(**tags)[[*tags, *table.columns]]

    def joined(self, *names: str) -> Tables:
        """Join each named table over the tasks, leaving out a name that no task has."""
        return {name: pd.concat(parts, ignore_index=True) for name in names if (parts := list(self.tagged(name)))}

    def each(self, name: str, point: int, **wanted: object) -> Iterator[Any]:
        """One output of each task at this point that has it and whose tags include those wanted."""
        return (
            output[name] for tags, output in self._by_point[point] if wanted.items() <= tags.items() and name in output
        )

    @cached_property
    def _by_point(self) -> dict[int, list[Any]]:
        grouped = defaultdict(list)
        for tags, output in self.by_task:
            grouped[tags["point"]].append((tags, output))
        return grouped


@dataclass(frozen=True)
class Result:
    """A study's tables by name, and its conclusions as values. It is made from the stored run alone."""

    run: Run

    @property
    def has_rows(self) -> bool:
        return True

    @property
    def unmet(self) -> list[str]:
        """Expectations that do not hold, and so set the exit status."""
        return []


@dataclass(frozen=True)
class Estimate:
    """The columns that name a table's rows, the one that holds its main number, and the ends of its interval."""

    rows: tuple[str, ...]
    value: str
    interval: tuple[str, str] = ("ci_low", "ci_high")
    verdict: str | None = None


class Study(Options):
    """The options of one section of a scenario."""

    # Named as `module:Class`, so that a worker never imports the drawing code.
    presenter: ClassVar[str]
    has_section: ClassVar[bool] = True
    # Whether it draws whole logs of a world, and so meets the quirks that θ leaves out.
    plays_traffic: ClassVar[bool] = False
    # Whether it reads a log request by request, and so can use its weights, and do without users.
    reads_requests: ClassVar[bool] = False
    # All that it may write as CSV, so that a file in the way is refused before any work.
    csv_tables: ClassVar[tuple[str, ...]] = ()
    # Stored for the report to draw from, but not public.
    private_tables: ClassVar[tuple[str, ...]] = ()
    # Joined from the tasks as they are, and never held in memory for all points at once.
    large_tables: ClassVar[tuple[str, ...]] = ()
    # Stored as Parquet only.
    without_csv: ClassVar[tuple[str, ...]] = ()
    # Options within its own that the scenario reference describes, by heading.
    inner_options: ClassVar[dict[str, type[Options]]] = {}
    # By table, what `testbed.compare` sets side by side.
    estimates: ClassVar[dict[str, Estimate]] = {}

    @classmethod
    def applies_to(cls, source: Source) -> bool:
        """Tell whether a study without a section runs on this source."""
        return True

    def mistakes(self, source: Source) -> Iterator[Mistake]:
        """The checks that need the world or the data."""
        return iter(())

    def compared(self) -> list[str]:
        """The labels that `report.focus` and `report.baseline` may name."""
        return []

    @property
    def draws_to_export(self) -> int:
        """How many draws of clicks `testbed export` must write, so that another library's models can take part."""
        return 1

    def completed(self, source: Source) -> Self:
        """Return the study with the options that follow from the source filled in."""
        return self

    def tasks(self, source: Source, size: Size) -> Iterator[Task]:
        raise NotImplementedError

    @classmethod
    def summarise(cls, outputs: Outputs) -> Tables:
        """Make the study's tables, apart from the large ones."""
        raise NotImplementedError

    @classmethod
    def result(cls, run: Run) -> Result | None:
        """Return the study's result, or None if the run holds nothing of it."""
        raise NotImplementedError
