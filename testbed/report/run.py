"""A finished run, as the report sees it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from testbed.report.numbers import count, shown

TITLES = {
    "naive": "Naive",
    "wmf": "WMF",
    "expomf": "ExpoMF",
    "ips": "IPS",
    "snips": "Self-normalised IPS",
    "clipped_ips": "Clipped IPS",
    "affine_ips": "Affine IPS",
    "nonnegative_ips": "Non-negative IPS",
    "bpr": "BPR",
    "ubpr": "UBPR",
    "upl": "UPL",
    "random": "Random",
    "popularity": "Popularity",
    "ips_popularity": "IPS popularity",
    "oracle": "Oracle",
    "naive_mf": "Naive MF",
    "relmf": "Rel-MF",
    "clipped_relmf": "Clipped Rel-MF",
    "likelihood_mf": "Likelihood MF",
    "mfdu": "MF-DU",
}


@dataclass(frozen=True)
class Run:
    tables: dict[str, pd.DataFrame]
    manifest: dict[str, Any]

    @property
    def points(self) -> list[dict[str, Any]]:
        return self.manifest["points"]

    @property
    def swept(self) -> list[str]:
        """The keys that take more than one value."""
        return [key for key in self.points[0]["values"] if len(self.values_of(key)) > 1]

    def values_of(self, key: str) -> list[Any]:
        return list(dict.fromkeys(point["values"][key] for point in self.points))

    def focus(self, table: str) -> int:
        """The point that detailed figures show: the last, by a rule that cannot flatter any method."""
        return int(self.tables[table].point.max())

    def at_focus(self, table: str) -> pd.DataFrame:
        return self.tables[table][self.tables[table].point == self.focus(table)]

    def scenario(self, table: str) -> dict[str, Any]:
        return self.points[self.focus(table)]["scenario"]

    def setting(self, point: int, keys: list[str] | None = None) -> str:
        """As in `exposure.power = 1`; empty without a sweep."""
        values = self.points[point]["values"]
        return ", ".join(f"{short_key(key)} = {shown(values[key])}" for key in (self.swept if keys is None else keys))

    def where(self, table: str) -> str:
        return f" at {self.setting(self.focus(table))}" if self.swept else ""

    def parts(self, section: str, key: str) -> dict[str, dict[str, Any]]:
        """The resolved estimators or models of all points, by label."""
        listed = [part for point in self.points for part in point["scenario"].get(section, {}).get(key, [])]
        return {part.get("label", part["kind"]): part for part in listed}

    @cached_property
    def methods(self) -> list[str]:
        columns = ("audit", "estimator"), ("metric_audit", "estimator"), ("fits", "model")
        return list(
            dict.fromkeys(n for table, column in columns if table in self.tables for n in self.tables[table][column])
        )

    def unjudged(self, audit: str) -> list[tuple[int, str]]:
        """The points and estimators that the scenario asked of this audit, but that failed."""
        table = self.tables.get(audit, pd.DataFrame(columns=["point", "estimator"]))
        judged = set(zip(table.point, table.estimator, strict=True))
        asked = [
            (index, part if isinstance(part, str) else part.get("label", part["kind"]))
            for index, point in enumerate(self.points)
            for part in point["scenario"].get(audit, {}).get("estimators", [])
        ]
        return [entry for entry in asked if entry not in judged]

    def title(self, label: str) -> str:
        """A method's usual name, unless some label of the user's has taken it."""
        return label if TITLES.get(label) in self.methods else TITLES.get(label, label)


def short_key(key: str) -> str:
    return ".".join(key.split(".")[-2:]).removeprefix("world.")


def problems(run: Run) -> list[str]:
    found = []
    if "failures" in run.tables:
        for message, group in run.tables["failures"].groupby("message", sort=False):
            others = f" and {count(len(group) - 1, 'other')}" if len(group) > 1 else ""
            found.append(f"The task '{group.task.iloc[0]}'{others} failed. {str(message).rstrip('.')}.")
    for name in ("audit", "metric_audit"):
        table = run.tables.get(name, pd.DataFrame(columns=["estimator", "expected", "verdict"]))
        for (label, expected), rows in table[table.expected != ""].groupby(["estimator", "expected"], sort=False):
            if len(other := rows.verdict[rows.verdict != expected]):
                verdicts = " or ".join(other.unique())
                share = f"{len(other)} of {count(len(rows), 'row')}"
                found.append(f"Expected {label} to be {expected}, but it is {verdicts} in {share}.")
        for point, label in run.unjudged(name):
            if expected := run.points[point]["scenario"][name]["expect"].get(label):
                found.append(f"Expected {label} to be {expected}, but it failed and has no verdict.")
    return list(dict.fromkeys(found))
