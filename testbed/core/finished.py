"""A finished run, as it is stored: its tables, and a manifest with the scenario at each sweep point."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, TypeVar

import pandas as pd

from testbed.core.spooled import SpooledTable
from testbed.core.titles import TITLES, find_label, key_title

Tables = dict[str, pd.DataFrame]
Value = TypeVar("Value")
WORLD = "world_index"
MANIFEST = "manifest.json"
# Stored, but not shown to users: other columns have the same in words.
INTERNAL_COLUMNS = ["point", "given"]


@dataclass(frozen=True)
class Run:
    """`local_scenario` has the paths that work on this machine, and is never stored with the results."""

    tables: Tables
    manifest: dict[str, Any]
    large: dict[str, SpooledTable] = field(default_factory=dict)
    chosen: int | None = None
    local_scenario: dict[str, Any] | None = None
    _memo: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_memo": {}}

    def has(self, table: str) -> bool:
        return table in self.tables or table in self.large

    @property
    def points(self) -> list[dict[str, Any]]:
        return self.manifest["points"]

    @cached_property
    def swept(self) -> list[str]:
        """The keys that take more than one value."""
        return [key for key in self.points[0]["values"] if len(self.values_of(key)) > 1]

    def values_of(self, key: str) -> list[Any]:
        return list(dict.fromkeys(point["values"][key] for point in self.points))

    def focus(self, table: str) -> int:
        """The point that detailed figures show. Unless one is `chosen` it is the last, which flatters no method."""
        return self._among(self.large[table].points() if table in self.large else self.tables[table].point.unique())

    def _among(self, points: Collection[int]) -> int:
        return self.chosen if self.chosen is not None and self.chosen in points else int(max(points, default=0))

    def at_focus(self, table: str) -> pd.DataFrame:
        """Give the table's rows at the focus, in the first world. There are none if the run has no such table."""
        if table in self.large:
            return first_world(self.large[table].at(self.focus(table)))
        if table not in self.tables:
            return pd.DataFrame()
        return self.focused(self.tables[table])

    def focused(self, rows: pd.DataFrame) -> pd.DataFrame:
        return first_world(rows[rows.point == self._among(rows.point.unique())])

    @property
    def worlds(self) -> int:
        return self.points[-1]["scenario"]["worlds"]

    def scenario(self, table: str) -> dict[str, Any]:
        return self.points[self.focus(table)]["scenario"]

    def setting(self, point: int, keys: list[str] | None = None) -> str:
        """Describe a point, as in `exposure skew = 1`. The text is empty without a sweep."""
        values = self.points[point]["values"]
        keys = self.swept if keys is None else keys
        return ", ".join(f"{self.key_title(key)} = {value_text(values[key])}" for key in keys)

    def key_title(self, key: str) -> str:
        """Put a key in words, unless another swept key would get the same ones."""
        return key if [*map(key_title, self.swept)].count(key_title(key)) > 1 else key_title(key)

    def where(self, table: str) -> str:
        setting = f" at {self.setting(self.focus(table))}" if self.swept else ""
        if self.worlds > 1 and WORLD in self.at_focus(table):
            return f"{setting} in the first of {self.worlds} worlds"
        return setting

    def sections(self, name: str) -> dict[int, dict[str, Any]]:
        """A section with its defaults filled in, for each point that has it."""
        return {index: point["scenario"][name] for index, point in enumerate(self.points) if name in point["scenario"]}

    def parts(self, section: str, key: str) -> dict[str, dict[str, Any]]:
        """The entries of one list of a section, over all points, by label."""
        return {label_of(part): part for options in self.sections(section).values() for part in options.get(key, [])}

    @cached_property
    def methods(self) -> list[str]:
        """What any section lists as `estimators` or `models`."""
        sections = dict.fromkeys(
            name for point in self.points for name, value in point["scenario"].items() if isinstance(value, dict)
        )
        return list(
            dict.fromkeys(
                label for name in sections for key in ("estimators", "models") for label in self.parts(name, key)
            )
        )

    def report_option(self, name: str, default: Any = None) -> Any:
        return self.manifest["report"].get(name, default)

    def named(self, role: str, labels: Collection[str]) -> list[str]:
        """Those of these labels that `report.focus` or `report.baseline` names."""
        return [label for name in self.report_option(role, []) if (label := find_label(name, labels))]

    @property
    def failures(self) -> pd.DataFrame:
        return self.tables.get("failures", pd.DataFrame(columns=["task", "message", "traceback"]))

    def title(self, label: str) -> str:
        """A method's usual name, unless some label of the user's has taken it."""
        return label if TITLES.get(label) in self.methods else TITLES.get(label, label)


def once_a_run(function: Callable[[Run], Value]) -> Callable[[Run], Value]:
    """Cache a function of a run. The result lives as long as the run does."""

    @wraps(function)
    def remembered(run: Run) -> Value:
        if function not in run._memo:
            run._memo[function] = function(run)
        return run._memo[function]

    return remembered


def first_world(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows[WORLD] == rows[WORLD].min()] if WORLD in rows else rows


def with_world(rows: pd.DataFrame, *keys: str) -> list[str]:
    """These columns, and the world's index if there are several worlds."""
    return [*keys, WORLD] if WORLD in rows else list(keys)


def value_text(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def label_of(part: str | dict[str, Any]) -> str:
    return part if isinstance(part, str) else part.get("label", part["kind"])
