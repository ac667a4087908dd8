"""The one shape of every study: options that check themselves, plan tasks and summarise them, and a typed result."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import pandas as pd

from testbed.costs import Size
from testbed.finished import Run, Tables
from testbed.kinds import Options
from testbed.sources.source import Source
from testbed.studies.tasks import Output, Task

# A place below the study's section, and what is wrong there.
Mistake = tuple[tuple[str | int, ...], str]


@dataclass(frozen=True)
class Outputs:
    """What one study's tasks gave, each with its tags, in the plan's order.

    `options` is the study by sweep point, `swept` each point's swept values, and `earlier` other studies' tables.
    """

    by_task: list[tuple[dict[str, Any], Output]]
    options: dict[int, Any]
    swept: list[dict[str, Any]]
    earlier: Tables

    def tables(self) -> Tables:
        """The tasks' tables, joined by name. Arrays are left to `each`."""
        parts = defaultdict(list)
        for tags, output in self.by_task:
            for name, table in output.items():
                if isinstance(table, pd.DataFrame):
                    parts[name].append(table.assign(**tags)[[*tags, *table.columns]])
        return {name: pd.concat(own, ignore_index=True) for name, own in parts.items()}

    def each(self, name: str, **wanted: object) -> Iterator[Any]:
        """One output of each task that has it and whose tags include those wanted."""
        return (output[name] for tags, output in self.by_task if wanted.items() <= tags.items() and name in output)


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


class Study(Options):
    """The options of one section of a scenario."""

    # Named as `module:Class`, so that a worker never imports the drawing code.
    presenter: ClassVar[str]
    has_section: ClassVar[bool] = True
    # Stored for the report to draw from, but not public.
    private_tables: ClassVar[tuple[str, ...]] = ()
    # By table, a swept key whose values its rows pool.
    pooled_keys: ClassVar[dict[str, str]] = {}

    @classmethod
    def applies_to(cls, source: Source) -> bool:
        """For a study without a section."""
        return True

    def mistakes(self, source: Source) -> Iterator[Mistake]:
        """The checks that need the world or the data."""
        return iter(())

    def completed(self, source: Source) -> Self:
        """With the options that follow from the source."""
        return self

    def tasks(self, source: Source, size: Size) -> Iterator[Task]:
        raise NotImplementedError

    @classmethod
    def summarise(cls, outputs: Outputs) -> Tables:
        return outputs.tables()

    @classmethod
    def result(cls, run: Run) -> Result | None:
        """None if the run holds nothing of this study."""
        raise NotImplementedError
