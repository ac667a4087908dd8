"""The tables and the figure behind a diagnosis."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes

from testbed.core.differences import Verdict
from testbed.core.finished import Run
from testbed.display import canvas
from testbed.display.blocks import Chart, Element, Heading, Panels, Table, Text
from testbed.display.numbers import MISSING, fixed, number, percent
from testbed.studies.diagnosis.result import EFFECTS, DiagnosisResult
from testbed.studies.diagnosis.scenario import DRAW, SHARE


def other_keys(run: Run) -> list[str]:
    return [key for key in run.swept if key not in (SHARE, DRAW)]


def diagnosis_table(result: DiagnosisResult) -> Table:
    run = result.run
    rows = result.gains
    others = other_keys(run)
    models = list(rows.model.unique())

    def cell(row: pd.Series) -> str:
        gain = fixed(row.difference, True, like=1)
        return f"{gain} {EFFECTS[row.verdict]}" if Verdict(row.verdict).is_clear else gain

    body = []
    for point, point_rows in rows.groupby("point", sort=False):
        hypothesis = percent(point_rows[SHARE].iloc[0])
        if others:
            hypothesis += f", {run.setting(point, others)}"
        cells = {row.model: cell(row) for _, row in point_rows.iterrows()}
        body.append([hypothesis, *(cells.get(model, MISSING) for model in models)])
    caption = (
        "Change in nDCG@10 from naive MF to Rel-MF under each hypothesis. The floors clip the popularity estimate of "
        "θ; the true θ is the simulated one. A cell without a word shows no clear effect."
    )
    if result.is_withheld:
        caption = f"Not to be relied on: see the warning. {caption}"
    return Table("diagnosis", caption, ["Exposure's share of the skew", *models], body, source="diagnosis")


def gains_chart(run: Run) -> Chart:
    rows = run.tables["diagnosis"].sort_values(SHARE, kind="stable")
    legend = {label: canvas.look(run, label) for label in rows.model.unique()}

    def plot(grid: list[Axes]) -> None:
        (axes,) = grid
        axes.axhline(0, color=canvas.INK, lw=1, ls="--")
        for place, (label, style) in enumerate(legend.items()):
            curve = rows[rows.model == label]
            shares = curve[SHARE] + 0.008 * (place - (len(legend) - 1) / 2)
            axes.plot(shares, curve.difference, **style, **canvas.layered(place))
            axes.vlines(shares, curve.ci_low, curve.ci_high, color=style["color"], lw=1)
        axes.set(xlabel="Exposure's share of the skew in popularity", ylabel="Gain in nDCG@10 over naive MF")
        canvas.as_percent(axes.xaxis)

    caption = "What IPS gains under each hypothesis about the log, with 95% intervals."
    alt = "The gain from IPS along exposure's share."
    return Chart("diagnosis", caption, alt, Panels(1, 1, 2.2), plot, "diagnosis", legend)


def log_section(result: DiagnosisResult) -> Iterator[Element]:
    run = result.run
    log = result.run.at_focus("log").iloc[0]
    yield Heading("The log")
    yield from map(Text, run.at_focus("log_notes").note)
    if "log_fit" in run.tables:
        yield Text(
            "Clicks reveal only the product of exposure and relevance. Each hypothesis fixes how much of the items' "
            "skew is exposure, and worlds are drawn from its posterior given the log. The log has "
            f"{number(log.clicks)} clicks, {percent(log.top_tenth_share)} on the top tenth of items (Gini "
            f"{log.gini:.2f}), and users' clicks have a standard deviation of {number(log.user_clicks_sd)}. The last "
            f"world drawn has {number(log.fitted_clicks)}, {percent(log.fitted_top_tenth_share)} and "
            f"{number(log.fitted_user_clicks_sd)}. No hypothesis has confounding, click noise or cells that are never "
            "exposed, which a log cannot reveal either."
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
    header = ["η", "Floor", "Median weight", "Largest weight", "Effective sample"]
    yield Table("log_weights", caption, header, body, 2, "log_weights")
