"""What changed between two runs: their settings, their findings and their numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from testbed.core.finished import WORLD, Run, label_of, value_text
from testbed.display.numbers import count
from testbed.report import overview
from testbed.studies.base import Estimate
from testbed.studies.registry import STUDIES

ABSENT = "–"
NUMBERS_SHOWN = 20
# Different processors differ by less.
ROUNDING = 1e-9
NAMES = ["table", "setting", "row", "column"]
COLUMNS = [*NAMES, "before", "after", "change", "beyond_noise", "verdict_before", "verdict_after"]


@dataclass(frozen=True, repr=False)
class Changes:
    """Three DataFrames, each with `before` and `after` and only the rows that differ.

    `settings` has the scenario's keys, input files and package versions, and `findings` their texts. `numbers` has
    each study's main estimates, NaN in a run that lacks the row. `beyond_noise` marks intervals that do not overlap.

    >>> scenario = {"world": {"users": 30, "items": 10}, "audit": {"estimators": "naive"}}
    >>> print(compare(run(scenario, jobs=1), run(scenario, jobs=1)))
    Nothing changed.
    """

    settings: pd.DataFrame
    findings: pd.DataFrame
    numbers: pd.DataFrame

    def __repr__(self) -> str:
        parts = [self._summary()]
        for title, rows in self._shown():
            if rows is self.findings:
                body = "\n".join("{}\n  before: {}\n  after:  {}".format(*row) for row in rows.to_numpy())
            else:
                body = rows.to_string(index=False, na_rep=ABSENT, float_format="{:.4g}".format)
            parts.append(f"{title}\n{body}")
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            tables = [
                f"<h4>{title}</h4>{rows.to_html(index=False, na_rep=ABSENT, float_format='{:.4g}'.format)}"
                for title, rows in self._shown()
            ]
        return f"<p>{escape(self._summary())}</p>{''.join(tables)}"

    def _summary(self) -> str:
        if not any(map(len, (self.settings, self.findings, self.numbers))):
            return "Nothing changed."
        moved = self.numbers.dropna(subset="change")
        return (
            f"{count(len(self.settings), 'setting')} and {count(len(self.findings), 'finding')} differ. "
            f"{count(len(moved), 'number')} changed, {moved.beyond_noise.sum():,} of them beyond their intervals, and "
            f"{len(self.numbers) - len(moved):,} are in only one run."
        )

    def _shown(self) -> list[tuple[str, pd.DataFrame]]:
        numbers = self.numbers.head(NUMBERS_SHOWN).dropna(axis=1, how="all")
        numbers = numbers.drop(columns=[name for name in numbers if (numbers[name] == "").all()])
        more = f", the first {NUMBERS_SHOWN}" if len(self.numbers) > NUMBERS_SHOWN else ""
        tables = {"Settings": self.settings, "Findings": self.findings, f"Numbers{more}": numbers}
        return [(title, rows) for title, rows in tables.items() if len(rows)]


def changes_between(before: Run, after: Run) -> Changes:
    runs = before, after
    swept = list(dict.fromkeys(before.swept + after.swept))
    estimates = {name: each for study in STUDIES.values() for name, each in study.estimates.items()}
    old, new = (
        pd.concat([_estimates(run, name, each, swept) for name, each in estimates.items()], ignore_index=True)
        for run in runs
    )
    rows = old.merge(new, "outer", on=NAMES, suffixes=("_before", "_after"))
    rows = rows.rename(columns={"value_before": "before", "value_after": "after"}).astype(
        dict.fromkeys(("before", "after"), float)
    )
    rows["change"] = rows.after - rows.before
    rows["beyond_noise"] = (rows.low_after > rows.high_before) | (rows.high_after < rows.low_before)
    same = np.isclose(rows.before, rows.after, rtol=ROUNDING, atol=1e-14, equal_nan=True)
    rows = rows[~same | (rows.verdict_before.fillna("") != rows.verdict_after.fillna(""))]
    order = np.lexsort((rows.change.isna(), ~rows.beyond_noise))
    numbers = rows.iloc[order][COLUMNS].reset_index(drop=True)
    return Changes(_differing("key", *map(_settings, runs)), _differing("subject", *map(_sentences, runs)), numbers)


def _differing(name: str, before: dict[str, str], after: dict[str, str]) -> pd.DataFrame:
    rows = [(key, before.get(key, ABSENT), after.get(key, ABSENT)) for key in before | after]
    return pd.DataFrame([row for row in rows if row[1] != row[2]], columns=[name, "before", "after"])


def _sentences(run: Run) -> dict[str, str]:
    said = {"Answer": overview.answer(run)}
    for each in overview.findings(run):
        said[each.subject] = f"{said.get(each.subject, '')} {each.text}".strip()
    return said


def _settings(run: Run) -> dict[str, str]:
    """List the settings with defaults filled in, so that a changed default shows too."""
    settings = dict(_flattened(run.points[-1]["scenario"] | {"report": run.manifest["report"]}))
    settings |= {key: ", ".join(map(value_text, run.values_of(key))) for key in run.swept}
    settings |= {f"version of {name}": version for name, version in run.manifest["versions"].items()}
    digests = run.manifest["inputs"] | run.manifest["plugins"]
    return settings | {f"content of {name}": (digest or "unknown")[:12] for name, digest in digests.items()}


def _flattened(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, list) and value and all(isinstance(each, dict) and "kind" in each for each in value):
        value = {label_of(each): {name: option for name, option in each.items() if name != "label"} for each in value}
    if isinstance(value, dict):
        for name, entry in value.items():
            yield from _flattened(entry, f"{key}.{name}" if key else name)
    elif value != []:
        yield key, ", ".join(map(value_text, value)) if isinstance(value, list) else value_text(value)


def _estimates(run: Run, name: str, estimate: Estimate, swept: list[str]) -> pd.DataFrame:
    """A key that only the other run sweeps takes this run's fixed value, so that equal settings meet."""
    table = run.tables.get(name, pd.DataFrame(columns=["point", *estimate.rows, estimate.value, *estimate.interval]))
    fixed = dict(_flattened(run.points[-1]["scenario"]))
    settings = {
        point: ", ".join(
            f"{key} = {value_text(run.points[point]['values'].get(key, fixed.get(key, ABSENT)))}" for key in swept
        )
        for point in table.point.unique()
    }
    names = [", ".join(map(str, row)) for row in table[list(estimate.rows)].to_numpy()]
    if WORLD in table:
        names = [f"{row}, world {index}" if index else row for row, index in zip(names, table[WORLD], strict=True)]
    low, high = (table[end].astype(float) for end in estimate.interval)
    columns = {"setting": table.point.map(settings), "row": names, "value": table[estimate.value], "low": low}
    rows = pd.DataFrame(columns | {"high": high, "verdict": table.get(estimate.verdict)})
    return rows.assign(table=name, column=estimate.value).astype(dict.fromkeys([*NAMES, "verdict"], object))
