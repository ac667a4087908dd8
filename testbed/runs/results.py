"""A run, as Python sees it."""

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass, replace
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from testbed.core.errors import InputError, suggest
from testbed.core.finished import INTERNAL_COLUMNS, Run
from testbed.core.given import Given
from testbed.display.findings import Finding
from testbed.metrics.names import Metric
from testbed.metrics.weighted import Reported
from testbed.report import overview
from testbed.runs.folder import inputs_of, open_folder
from testbed.runs.publishing import publish
from testbed.scenario.report_options import inches
from testbed.studies.registry import private_tables, problems

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Results(Mapping[str, pd.DataFrame]):
    """Tables by name: `results["audit"]`, or `results.audit`. A notebook shows the first screen of the report.

    >>> results = run({"world": {"users": 30, "items": 10}, "audit": {"estimators": "naive"}}, jobs=1)
    >>> "audit" in results, len(results.audit)
    (True, 4)
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._names = [name for name in (*run.tables, *run.large) if name not in private_tables()]
        self._read: dict[str, pd.DataFrame] = {}

    @property
    def problems(self) -> list[str]:
        """Failed tasks and unmet expectations: what makes the command exit with status 1.

        >>> run({"world": {"users": 30, "items": 10}}, jobs=1).problems
        []
        """
        return problems(self._run)

    @property
    def answer(self) -> str:
        """The sentences that open the report.

        >>> run({"world": {"users": 30, "items": 10}, "audit": {"estimators": "naive"}}, jobs=1).answer[:62]
        "As an estimate of a model's true error from clicks, Naive is b"
        """
        return overview.answer(self._run)

    @property
    def findings(self) -> list[Finding]:
        """The rows of the report's tables of findings.

        Each has a `subject`, a `verdict`, a `figure`, an `interval`, what it was `given`, `where` in a sweep it holds,
        and a `note`. `text` has those on one line, and `value` the numbers behind them, in plain lists and dicts.

        >>> found = run({"world": {"users": 30, "items": 10}, "audit": {"estimators": "naive"}}, jobs=1).findings[0]
        >>> found.subject, found.verdict, found.value["claim"], len(found.value["biased"]["exact"])
        ('Naive', 'biased', 'misses', 4)
        """
        return [replace(each, value=_plain(each.value)) for each in overview.findings(self._run)]

    @property
    def figure_names(self) -> list[str]:
        """Those that `figure` can draw, the main one first.

        >>> run({"world": {"users": 30, "items": 10}, "audit": {"estimators": "naive"}}, jobs=1).figure_names[:2]
        ['distributions', 'world']
        """
        from testbed.report.outline import charts_of

        return list(charts_of(self._run))

    def figure(self, name: str | None = None, *, width: float | str | None = None, setting: int = -1) -> "Figure":
        """A Matplotlib figure from the report: by default the main one, or the first that shows the given setting.

        `width` is in inches, or as in "8.5cm". `setting` counts the points of the sweep from 0.

        >>> figure = run({"world": {"users": 30, "items": 10}}, jobs=1).figure("world", width=3.3)
        >>> figure.savefig("world.pdf")
        >>> float(figure.get_figwidth())
        3.3
        """
        from testbed.display.layout import WIDTH
        from testbed.report.drawing import draw
        from testbed.report.outline import charts_of

        if setting not in range(-(points := len(self._run.points)), points):
            raise InputError(f"`setting` is {setting!r}. Give a point of the sweep, from 0 to {points - 1}.")
        charts = charts_of(self._run if setting == -1 else replace(self._run, chosen=setting % points))
        if name is None and setting != -1:
            # A sweep's main figure shows all settings at once.
            shown = self._run.setting(setting % points)
            name = next((name for name, chart in charts.items() if shown in chart.caption), None)
        if (name := name or next(iter(charts), "")) not in charts:
            raise InputError(f"This run has no figure '{name}'. {suggest(name, charts)}")
        try:
            wide = inches(width or self._run.report_option("figure_width", WIDTH))
        except ValueError as error:
            raise InputError(f"`width` is {width!r}. {error}") from None
        return draw(charts[name], wide)

    def save(self, folder: str | Path) -> None:
        """Write the whole folder of a run: reports, tables and figures. `testbed.load` reads it again.

        >>> run({"world": {"users": 30, "items": 10}}, jobs=1).save("monday")
        >>> len(pd.read_csv("monday/world.csv"))
        1
        """
        with open_folder(Path(folder).expanduser(), self._names, inputs_of(self._run.manifest)) as opened:
            publish(self._run, opened)

    def _repr_html_(self) -> str:
        from testbed.report.build import notebook_html

        return notebook_html(self._run)

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self._names:
            raise KeyError(name)
        if name not in self._read:
            table = self._run.large[name].read() if name in self._run.large else self._run.tables[name]
            self._read[name] = table.drop(columns=INTERNAL_COLUMNS, errors="ignore")
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name.startswith("_") or name not in self._names:
            raise AttributeError(f"This run has no table '{name}'.")
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"Results({', '.join(self)})"


def _plain(value: Any) -> Any:
    """Convert to plain values, so that no class of ours becomes public by being part of a finding."""
    if isinstance(value, Metric | Reported):
        return getattr(value, "name", None) or str(value)
    if isinstance(value, Given):
        return str(value)
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str) else value.name.lower()
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        return {key if isinstance(key, tuple) else _plain(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value
