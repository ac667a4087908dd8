"""The tables of a run, as Python sees them."""

from collections.abc import Iterator, Mapping

import pandas as pd

from testbed.finished import Run
from testbed.studies.registry import private_tables, problems


class Results(Mapping[str, pd.DataFrame]):
    """Tables by name: `results["audit"]`, or `results.audit`."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._names = [name for name in (*run.tables, *run.large) if name not in private_tables()]
        self._read: dict[str, pd.DataFrame] = {}

    @property
    def problems(self) -> list[str]:
        """Failed tasks and unmet expectations: what makes the command exit with status 1."""
        return problems(self._run)

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self._names:
            raise KeyError(name)
        if name not in self._read:
            table = self._run.large[name].read() if name in self._run.large else self._run.tables[name]
            self._read[name] = table.drop(columns="point")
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
