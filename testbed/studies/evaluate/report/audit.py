"""In a world: how right the estimators of a ranker's value are. A run on real data has none of this."""

import math
from collections.abc import Iterator

from matplotlib.axes import Axes

from testbed.core.finished import Run
from testbed.display import canvas
from testbed.display.blocks import Element, Heading, Table
from testbed.display.conditions import where
from testbed.display.findings import VERDICTS, Finding, Question
from testbed.display.intervals import Mark, interval_chart
from testbed.display.numbers import percent, percent_span
from testbed.protocols.causes import cause
from testbed.studies.evaluate.audit import ALPHA, MARGIN
from testbed.studies.evaluate.valuation import Scope

ESTIMATORS = {"snips": "Self-normalised IPS", "ips": "IPS", "dr": "DR"}


def questions(run: Run) -> Iterator[Question]:
    if not run.has("ranker_audit"):
        return
    quoted = run.tables["ranker_audit"].query("estimator == 'snips'")
    rows = []
    for row in quoted.itertuples():
        notes = [f"It speaks only for {row.scope}." if row.scope != Scope.ALL else ""]
        if row.answered <= 0.9:
            notes.append(f"The figure is withheld in {percent(1 - row.answered)} of logs, as {cause(row.withheld)}")
        rows.append(
            Finding(
                f"the value of {row.ranker}",
                row.verdict,
                percent(row.relative_bias, True) if math.isfinite(row.relative_bias) else "",
                percent_span(row.ci_low, row.ci_high),
                where=where(run, [row.point]),
                note=" ".join(filter(None, notes)),
                value=row._asdict(),
            )
        )
    conclusion = "The checks of the log withhold every figure."
    if quoted.answered.any():
        held = (quoted.coverage * quoted.answered).sum() / quoted.answered.sum()
        given = percent(quoted.answered.mean())
        conclusion = (
            f"The checks let {given} of the figures pass, and {percent(held)} of their intervals hold the truth."
        )
    yield Question(
        "ranker_audit_verdicts",
        "Can a log tell what a ranker would earn?",
        rows,
        "Bias",
        caption=f"Withheld figures count too. Biased takes a test at {ALPHA:g}, and "
        f"unbiased an interval within ±{MARGIN:.0%}.",
        source="ranker_audit",
        is_main=True,
        opening="As self-normalised IPS estimates it from a log,",
        conclusion=conclusion,
    )


def section(run: Run) -> Iterator[Element]:
    if (rows := run.at_focus("ranker_audit")).empty:
        return
    rows = rows.assign(title=[f"{row.ranker}, by {ESTIMATORS[row.estimator]}" for row in rows.itertuples()])

    def finish(axes: Axes) -> None:
        axes.axvline(0, color=canvas.FAINT, lw=1)
        canvas.as_percent(axes.xaxis, 3)

    yield Heading("The estimators of a ranker's value")
    marks = [Mark(row.title, row.relative_bias, row.ci_low, row.ci_high) for row in rows.itertuples()]
    caption = f"Each estimator's bias{run.where('ranker_audit')}, with 95% intervals."
    yield interval_chart("ranker_audit", caption, "Bias, as a share of the true clicks", marks, "ranker_audit", finish)
    body = [
        [
            row.title,
            row.verdict,
            percent(row.relative_bias, True),
            *map(percent, (row.relative_rmse, row.answered, row.coverage)),
        ]
        for row in rows.itertuples()
    ]
    caption = f"Each estimate against the ranker's true clicks{run.where('ranker_audit')}."
    header = ["Estimate", "Verdict", "Bias", "RMS error", "Logs with a figure", "Intervals that hold"]
    yield Table(
        "ranker_audit", caption, header, body, 2, "ranker_audit", tones=[VERDICTS[each].tone for each in rows.verdict]
    )
