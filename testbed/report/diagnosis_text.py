"""Sentences and tables about a diagnosed log."""

from collections.abc import Iterator

import pandas as pd

from testbed.diagnosis.conclusion import NEGLIGIBLE, SWEPT
from testbed.report.blocks import Block, Finding, Heading, Table, Text
from testbed.report.numbers import fixed, listing, number, percent
from testbed.report.run import Run


def diagnosis_findings(run: Run) -> Iterator[Finding]:
    rows = run.tables["diagnosis"]
    practical, conclusion = rows[rows.practical], rows.conclusion.iloc[0]
    if conclusion == "use IPS":
        safe = practical.groupby("model").filter(
            lambda own: own.ci_low.min() > -NEGLIGIBLE and (own.effect == "helps").any()
        )
        best = safe.groupby("model").difference.mean().idxmax()
        yield Finding("Use IPS", f"{best} helps under some readings of this log and hurts under none.", "unbiased")
    elif conclusion == "do not use IPS":
        yield Finding(
            "Do not use IPS", "with propensities estimated from this log, no reading shows a worthwhile gain.", "biased"
        )
    else:
        cure = "Logging exposure, or showing a few items at random, would settle it."
        yield Finding(
            "The log cannot tell", f"whether IPS helps depends on more than these clicks show. {cure}", "inconclusive"
        )
    best = practical.loc[practical.groupby("point").difference.idxmax()]
    if len(helps := best[best.effect == "helps"]):
        cases = listing(
            f"{percent(row[SWEPT])} ({row.model}, {fixed(row.difference, True)})" for _, row in helps.iterrows()
        )
        yield Finding("IPS helps", f"if exposure's share of the popularity skew is {cases}.")
    if len(hurts := best[~best.point.isin(practical.point[practical.effect != "hurts"])]):
        yield Finding("IPS hurts", f"at every floor tried, if that share is {listing(map(percent, hurts[SWEPT]))}.")
    for subject, own in (
        ("With estimated propensities", practical),
        ("With logged propensities", rows[~rows.practical]),
    ):
        if len(own):
            span = f"{fixed(own.range_low.min(), True)} and {fixed(own.range_high.max(), True)}"
            yield Finding(subject, f"Rel-MF changes naive MF's nDCG@10 by between {span}, over all readings.")
    log, weights = run.at_focus("log").iloc[0], run.at_focus("log_weights").iloc[0]
    yield Finding(
        "The log",
        f"the top tenth of items get {percent(log.top_tenth_share)} of {number(log.clicks)} clicks. IPS weights reach "
        f"{number(weights.largest_weight)}, leaving an effective sample of {number(weights.effective_clicks)} clicks.",
    )


def diagnosis_table(run: Run) -> Table:
    rows = run.tables["diagnosis"]

    def cell(row: pd.Series) -> str:
        return f"{fixed(row.difference, True, like=1)} {'' if row.effect == 'no clear effect' else row.effect}".strip()

    cells = rows.assign(cell=rows.apply(cell, axis=1)).pivot(index=SWEPT, columns="model", values="cell")
    cells = cells[rows.model.unique()].fillna("–")
    caption = (
        "Change in nDCG@10 from naive MF to Rel-MF under each reading. The floors clip the popularity estimate of θ; "
        "the true θ needs logged exposure. A cell without a word shows no clear effect."
    )
    body = [[percent(share), *own] for share, *own in cells.itertuples()]
    return Table("diagnosis", caption, ["Exposure's share of the skew", *cells.columns], body)


def log_section(run: Run) -> Iterator[Block]:
    if "log" not in run.tables:
        return
    log = run.at_focus("log").iloc[0]
    yield Heading("The log")
    yield from map(Text, run.at_focus("log_notes").note)
    yield Text(
        "Clicks reveal only the product of exposure and relevance. So one click model is fitted, and each reading "
        "divides its probabilities differently between the two. The log has "
        f"{number(log.clicks)} clicks, {percent(log.top_tenth_share)} on the top tenth of items (Gini {log.gini:.2f}); "
        f"every reading expects {number(log.fitted_clicks)}, with {percent(log.fitted_top_tenth_share)} there. "
        "No reading has confounding, click noise or cells that are never exposed, which a log cannot reveal either."
    )
    body = [
        [
            f"{row.eta:g}",
            f"{row.floor:g}" if row.floor else "none",
            number(row.median_weight),
            number(row.largest_weight),
            f"{number(row.effective_clicks)} ({percent(row.effective_share)})",
        ]
        for row in run.at_focus("log_weights").itertuples()
    ]
    caption = "Weights of the log's clicks under θ̂ = (clicks / most clicks)^η. The effective sample is (Σw)²/Σw²."
    yield Table("log_weights", caption, ["η", "Floor", "Median weight", "Largest weight", "Effective sample"], body, 2)
