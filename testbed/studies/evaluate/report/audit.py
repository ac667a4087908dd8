"""In a world: how right the estimators of a ranker's value are. A run on real data has none of this."""

from collections.abc import Iterator

from matplotlib.axes import Axes

from testbed.core.finished import Run
from testbed.display import canvas
from testbed.display.blocks import Chart, Element, Finding, Heading, Panels, Table
from testbed.display.numbers import percent, percent_range
from testbed.protocols.causes import cause
from testbed.studies.evaluate.audit import ALPHA, MARGIN
from testbed.studies.evaluate.valuation import Scope

ESTIMATORS = {"snips": "Self-normalised IPS", "ips": "IPS", "dr": "DR"}


def answer(run: Run) -> Iterator[str]:
    if (rows := run.at_focus("ranker_audit")).empty:
        return
    quoted = rows[rows.estimator == "snips"]
    if len(biased := quoted[quoted.verdict == "biased"]):
        bias = f"is biased for {len(biased)} of {len(quoted)}, by {percent_range(biased.relative_bias, True)}"
    elif (quoted.verdict == "unbiased").all():
        bias = f"is right on average, to within {MARGIN:.0%}"
    else:
        bias = "shows no clear bias, though the logs are too few or too small to rule one out"
    yield f"As an estimate of rankers' clicks from a log{run.where('ranker_audit')}, self-normalised IPS {bias}."
    if not quoted.answered.any():
        yield "The checks of the log withhold every figure."
    else:
        held = (quoted.coverage * quoted.answered).sum() / quoted.answered.sum()
        given = percent(quoted.answered.mean())
        yield f"The checks let {given} of its figures pass, and {percent(held)} of their intervals hold the truth."


def findings(run: Run) -> Iterator[Finding]:
    if not run.has("ranker_audit"):
        return
    rows = run.tables["ranker_audit"]
    for row in rows[rows.estimator == "snips"].itertuples():
        text = f"{row.verdict}, with an error of {percent(row.relative_bias, True)} on average."
        if row.scope != Scope.ALL:
            text += f" It speaks only for {row.scope}."
        if row.answered <= 0.9:
            text += f" The figure is withheld in {percent(1 - row.answered)} of logs, as {cause(row.withheld)}"
        setting = f" at {run.setting(row.point)}" if run.swept else ""
        yield Finding(f"The value of {row.ranker}{setting}", text, row.verdict, row._asdict())


def table(run: Run) -> Iterator[Table]:
    if (rows := run.at_focus("ranker_audit")).empty:
        return
    body = [
        [
            f"{row.ranker}, by {ESTIMATORS[row.estimator]}",
            row.verdict,
            f"{percent(row.relative_bias, True)} ({percent(row.ci_low, True)} to {percent(row.ci_high, True)})",
            *map(percent, (row.relative_rmse, row.answered, row.coverage)),
        ]
        for row in rows.itertuples()
    ]
    caption = (
        f"Each estimate against the ranker's true clicks{run.where('ranker_audit')}. Bias and error count withheld "
        f"figures too. It is biased if a test at {ALPHA:g} says so, and unbiased if its 95% interval is within "
        f"±{MARGIN:.0%}."
    )
    header = ["Estimate", "Verdict", "Bias", "RMS error", "Given", "Intervals that hold"]
    yield Table("ranker_audit", caption, header, body, 2, list(rows.verdict))


def section(run: Run) -> Iterator[Element]:
    if (rows := run.at_focus("ranker_audit")).empty:
        return
    names = [f"{row.ranker}, by {ESTIMATORS[row.estimator]}" for row in rows.itertuples()]

    def plot(grid: list[Axes]) -> None:
        (axes,) = grid
        axes.axvline(0, color=canvas.FAINT, lw=1)
        axes.hlines(range(len(rows)), rows.ci_low, rows.ci_high, color=canvas.COLOURS[0], lw=2)
        axes.plot(rows.relative_bias, range(len(rows)), "o", color=canvas.COLOURS[0])
        canvas.name_rows(axes, names)
        canvas.as_percent(axes.xaxis)
        axes.set(xlabel="Bias, as a share of the true clicks")

    yield Heading("Can a log tell what a ranker would earn?")
    caption = f"Each estimator's bias{run.where('ranker_audit')}, with 95% intervals."
    yield Chart("ranker_audit", caption, "The bias of each estimate.", Panels(1, 1, canvas.rows_height(names)), plot)
