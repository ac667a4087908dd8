"""A row for each estimator and verdict."""

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from testbed.display.conditions import conditions, where
from testbed.display.findings import VERDICTS, Finding
from testbed.display.numbers import (
    digits_between,
    metric_title,
    number,
    number_range,
    percent,
    percent_span,
    roughly,
    sentences_if,
)
from testbed.display.words import given_text
from testbed.metrics.names import parse_metric
from testbed.studies.audit.verdicts.options import MAX_REPLICATIONS
from testbed.studies.audit.verdicts.result import TOLERANCE, BiasConclusion, BiasResult, verdict_on

# These estimators are judged against another quantity than the metric that they are named after.
TARGETS = {
    ("ips", "recall"): ("pooled over users", "recall pooled over users"),
    ("snips", "dcg"): ("as a share", "DCG as a share of each user's total relevance"),
}


def bias_findings(result: BiasResult) -> Iterator[Finding]:
    run = result.run
    groups = result.rows.groupby(["estimator", *(key for key in result.case if key == "metric")], sort=False)
    for (label, *_), rows in sorted(groups, key=lambda group: group[0][0] not in result.in_focus):
        points = defaultdict(list)
        for point, here in rows.groupby("point"):
            points[verdict_on(here)].append(point)
        for verdict, condition in conditions(run, {each: points[each] for each in VERDICTS if each in points}).items():
            cases = rows[rows.point.isin(points[verdict])]
            yield Finding(
                subject_of(result, cases.iloc[0]),
                verdict,
                *_worst_bias(cases),
                given_text(cases.given.unique()),
                where=condition,
                note=_caveats(cases, verdict),
                in_answer=label in (result.in_focus or [label]),
                value=BiasConclusion.of(cases),
            )
    for label in dict.fromkeys(label for _, label in result.unjudged):
        failed = [point for point, own in result.unjudged if own == label]
        yield Finding(run.title(label), "failed", where=where(run, failed), note="Its task failed.")


def _worst_bias(cases: pd.DataFrame) -> tuple[str, str]:
    """Give the figure and its interval. There are none if the draws withhold one case's, since it may be the worst."""
    cases = cases[cases.scale.notna()]
    if cases.empty or cases.bias.isna().any():
        return "", ""
    # An exact bias of 0 is the same everywhere, and then the widest interval matters.
    worst = cases.assign(size=cases.bias.abs().round(9)).sort_values(["size", "bound"], na_position="first").iloc[-1]
    ends = worst.bias_low / worst.scale, worst.bias_high / worst.scale
    return share_of(worst.bias, pd.notna(worst.exact_bias), True, digits_between(*ends)), percent_span(*ends)


def subject_of(result: BiasResult, row: pd.Series) -> str:
    title = result.run.title(row.estimator)
    if "metric" not in row:
        return title
    metric = parse_metric(row.metric)
    target = TARGETS.get((row.estimator, metric.measure))
    return f"{title} {metric_title(metric)}" + (f" ({target[0]})" if target else "")


def share_of(share: float, is_exact: bool, signed: bool = False, digits: int = 2) -> str:
    return percent(share, signed, digits) + ("" if is_exact or pd.isna(share) else " (simulated)")


def _caveats(cases: pd.DataFrame, verdict: str) -> str:
    times = cases.verdict.value_counts()
    needed = cases.replications_needed[cases.verdict == "inconclusive"].max()
    notes = {
        f"It is biased in {times.get('biased')} of these {len(cases)} cases.": 0 < times.get("biased", 0) < len(cases),
        f"About {roughly(needed)} replications would decide.": needed <= MAX_REPLICATIONS,
        f"Even the limit of {MAX_REPLICATIONS:,} replications may not decide.": needed > MAX_REPLICATIONS,
        "A prediction of 0.5 everywhere hides wrong weights. Audit another prediction.": verdict == "untested",
        "No closed form covers other predictions or rankers, which may differ.": verdict == "unbiased here",
        f"Its expected weights are off by up to {number(cases.max_weight_error.max(), 2)}.": verdict != "biased"
        and cases.max_weight_error.max() > TOLERANCE,
        "Cases whose true value is 0 have no figure.": cases.scale.isna().any(),
        "Cases whose draws miss the heaviest weights have no simulated figure.": (cases.test == "none").any(),
        "Its imputation was fitted on the same draw, which voids any guarantee. Use `imputed_from: cross_fit`.": (
            "same_draw" in list(cases.get("imputed_from", []))
        ),
    }
    first = cases.iloc[0]
    if "metric" in cases and (target := TARGETS.get((first.estimator, parse_metric(first.metric).measure))):
        plain = f" ({number_range(values)})" if len(values := cases.true_metric.dropna()) else ""
        notes[f"Its target is {target[1]} ({number_range(cases.ideal)}), not the plain metric{plain}."] = True
    return sentences_if(notes)
