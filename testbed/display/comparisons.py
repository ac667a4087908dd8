"""From a table of paired differences to findings. Each takes its verdict from the column `verdict`."""

from collections.abc import Callable, Collection
from dataclasses import replace

import pandas as pd

from testbed.core.differences import Verdict
from testbed.core.finished import Run
from testbed.display.conditions import conditions
from testbed.display.findings import Finding
from testbed.display.numbers import fixed, sentence, span

NOT_ENOUGH = "Its interval leaves out 0, but among this many comparisons that can be chance, or too small to matter."
NO_TEST = "There are too few observations to test the difference."
COLUMNS = ["point", "model", "baseline", "difference", "ci_low", "ci_high", "verdict"]


def pair_of(differences: pd.DataFrame, model: str, baseline: str) -> pd.DataFrame:
    """Return the rows of model minus baseline. Some tables have each pair only one way round."""
    rows = differences[(differences.model == model) & (differences.baseline == baseline)]
    if len(rows) or differences.empty:
        return rows
    rows = differences[(differences.model == baseline) & (differences.baseline == model)]
    verdicts = [Verdict(each).reversed.value for each in rows.verdict]
    turned = {"difference": -rows.difference, "ci_low": -rows.ci_high, "ci_high": -rows.ci_low}
    return rows.assign(model=model, baseline=baseline, verdict=verdicts, **turned)


def leads(differences: pd.DataFrame, ranked: pd.DataFrame) -> list[pd.DataFrame]:
    """For each pair, its rows at the points where the first has the best mean. `ranked` has the best rows first."""
    if differences.empty:
        return []
    entrants = ranked[["point", "model"]]
    rows = entrants.rename(columns={"model": "baseline"}).merge(differences.merge(entrants.drop_duplicates("point")))
    return [pair for _, pair in rows.groupby(["model", "baseline"], sort=False)]


def best_and_worst(ranked: pd.DataFrame) -> pd.DataFrame:
    """A lone model has no rival, so give its best and its worst setting. `ranked` has the best rows first."""
    return pd.concat([ranked.head(1), ranked.tail(1)]).drop_duplicates(["model", "point"])


def compared(
    run: Run,
    gaps: pd.DataFrame,
    shared: Finding,
    write: Callable[[float], str] = lambda value: fixed(value, signed=True),
    place: Callable[[Collection[int]], str] | None = None,
) -> list[Finding]:
    """Complete the `shared` cells to one row for each verdict that a pair has over the sweep.

    A row of several settings shows the one that supports its verdict least, since a range would pass for an interval.
    """
    groups = {verdict.value: rows for verdict in Verdict if len(rows := gaps[gaps.verdict == verdict])}
    found = []
    points = {verdict: list(rows.point) for verdict, rows in groups.items()}
    places = {verdict: place(some) for verdict, some in points.items()} if place else conditions(run, points)
    for verdict, where in places.items():
        rows = groups[verdict]
        is_clear = Verdict(verdict).is_clear
        row = rows.sort_values("difference", key=abs).iloc[0 if is_clear else -1]
        value = dict(row[COLUMNS]) | {"gaps": rows[COLUMNS].to_dict("records")} | (shared.value or {})
        finding = replace(shared, where=where, value=value)
        if verdict == Verdict.WITHHELD:
            causes = " ".join(map(sentence, dict.fromkeys(rows.get("withheld", [NO_TEST]))))
            found.append(replace(finding, verdict="withheld", note=causes))
            continue
        which = f" ({'smallest' if is_clear else 'largest'} of {len(rows)})" if len(rows) > 1 else ""
        is_off_zero = not is_clear and (row.ci_low > 0 or row.ci_high < 0)
        note = f"{NOT_ENOUGH if is_off_zero else ''} {shared.note}".strip()
        interval = span(row.ci_low, row.ci_high, write)
        found.append(
            replace(finding, verdict=verdict, figure=write(row.difference) + which, interval=interval, note=note)
        )
    return found
