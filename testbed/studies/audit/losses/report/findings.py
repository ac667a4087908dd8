"""Which estimator has the least error, and whether naive-Bayes propensities suit the world."""

from collections.abc import Iterator
from itertools import product

import pandas as pd

from testbed.core.finished import Run
from testbed.display.conditions import conditions, where
from testbed.display.findings import Finding, Question
from testbed.display.numbers import number
from testbed.display.words import given_text, quoted, some_of
from testbed.studies.audit.losses.result import AuditResult
from testbed.studies.audit.verdicts.report.findings import share_of

OPENING = "Counting noise as well as bias,"
UNKNOWN = "An RMSE is unknown, since the draws miss the heaviest weights. Raise `replications`."
BREACHES = {
    "": "Exposure depends on relevance alone, as they assume.",
    "uneven exposure": "Exposure also differs between equally relevant cells, which they cannot correct.",
    "accidental clicks": "Irrelevant items are clicked too, which they cannot correct.",
    "missed clicks": "Relevant items are sometimes seen and not clicked, which suits only estimators on clicks alone.",
}


def accuracy(result: AuditResult) -> Question:
    """With a focus, set it against the baseline. Otherwise name the winner."""
    text = "Which has the least error?"
    if result.in_focus and result.baselines:
        rows = [each for pair in product(result.in_focus, result.baselines) for each in _against(result, *pair)]
        figure = "Largest ratio of RMSEs"
    else:
        rows = list(_winners(result))
        figure = "Largest RMSE"
    return Question("audit_accuracy", text, rows, figure, source="lowest_rmse", is_main=True, opening=OPENING)


def _winners(result: AuditResult) -> Iterator[Finding]:
    title = result.run.title
    for label, cases, condition in _grouped(result.run, result.winners.fillna({"estimator": ""}), "estimator"):
        if not label:
            yield Finding("accuracy", "withheld", where=condition, note=UNKNOWN)
            continue
        worst = cases.sort_values("error", na_position="first").iloc[-1]
        tied = list(dict.fromkeys(other for others in cases.tied for other in others))
        ties = sum(map(bool, cases.tied))
        note = f"It is level with {some_of([quoted(title(each)) for each in tied])}" if tied else ""
        note += f" in {ties} of these {len(cases)} cases" if 0 < ties < len(cases) else ""
        yield Finding(
            title(label),
            "most accurate" if ties < len(cases) else "joint most accurate",
            share_of(worst.error, pd.notna(worst.exact_rmse)),
            given=given_text(cases.given.unique()),
            where=condition,
            note=f"{note}." if note else "",
            value={"estimator": label, "cases": len(cases), "tied": tied},
        )


def _against(result: AuditResult, label: str, baseline: str) -> Iterator[Finding]:
    run = result.run
    for verdict, cases, condition in _grouped(run, result.error_ratios(label, baseline), "verdict"):
        yield Finding(
            run.title(label),
            verdict or "withheld",
            number(cases.ratio.max(), 2) + ("" if cases.exact.all() else " (simulated)") if verdict else "",
            given=given_text(cases.given_x.unique()),
            rival=run.title(baseline),
            where=condition,
            note="" if verdict else UNKNOWN,
            value={"estimator": label, "baseline": baseline, "ratios": list(cases.ratio)},
        )


def _grouped(run: Run, cases: pd.DataFrame, column: str) -> Iterator[tuple[str, pd.DataFrame, str]]:
    """Yield each outcome with its cases and its condition. That is a count, if some setting has several outcomes."""
    groups = {str(outcome): rows for outcome, rows in cases.groupby(column, sort=False)}
    if (cases.groupby("point")[column].nunique() > 1).any():
        most_first = sorted(groups, key=lambda outcome: -len(groups[outcome]))
        places = {outcome: f"in {len(groups[outcome])} of {len(cases)} cases" for outcome in most_first}
    else:
        places = conditions(run, {outcome: set(rows.point) for outcome, rows in groups.items()})
    return ((outcome, groups[outcome], place) for outcome, place in places.items())


def naive_bayes(run: Run) -> Question:
    worlds = run.tables.get("outcome_propensities", pd.DataFrame(columns=["point", "breach"])).drop_duplicates("point")
    rows = [
        Finding("Naive-Bayes propensities", "fails" if breach else "holds", where=where(run, some.point), note=note)
        for breach, note in BREACHES.items()
        if len(some := worlds[worlds.breach == breach])
    ]
    return Question("naive_bayes", "Does exposure depend on relevance alone?", rows, is_main=True)
