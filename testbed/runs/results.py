"""The tables of a run, as Python sees them."""

from collections.abc import Iterator, Mapping

import pandas as pd

from testbed.finished import Run
from testbed.studies.registry import private_tables, problems


class Results(Mapping[str, pd.DataFrame]):
    """Tables by name: `results["audit"]`, or `results.audit`."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._tables = {
            name: table.drop(columns="point") for name, table in run.tables.items() if name not in private_tables()
        }

    @property
    def problems(self) -> list[str]:
        """Failed tasks and unmet expectations: what makes the command exit with status 1."""
        return problems(self._run)

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self._tables[name]

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name.startswith("_") or name not in self._tables:
            raise AttributeError(f"This run has no table '{name}'.")
        return self._tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def __repr__(self) -> str:
        return f"Results({', '.join(self)})"
