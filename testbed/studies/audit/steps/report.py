"""Words and the picture for the audit of training steps, in a report and in Python alike."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from testbed.display.blocks import Chart, Element, Heading, Panels, Text
from testbed.display.canvas import COLOURS, FAINT, MARKERS, wrap
from testbed.display.findings import Finding, Question
from testbed.display.layout import paged
from testbed.display.numbers import count, listing, number, percent, percent_at_most
from testbed.display.presenter import Presenter
from testbed.studies.audit.steps.study import Learnt, StepConclusion, StepResult, by_user_kind
from testbed.studies.audit.steps.verdict import LINKS

# By the column `estimates`.
MEANINGS = {
    "sigmoid": "The sigmoid of a score estimates γ.",
    "identity": "A score estimates γ.",
    "exp": "The exponential of a score estimates γ.",
    "order": "The scores only keep the order of γ, and are no estimate of it.",
    "": "The scores keep the order of γ; the noise hides whether they also estimate it.",
}
SECOND_KIND = {"linestyle": "--", "markerfacecolor": "white"}


class StepPresenter(Presenter[StepResult]):
    asks_at_points_of = "step_audit"

    @property
    def has_focus(self) -> bool:
        """Whoever lists their own code came for its verdict."""
        return True

    def main_figures(self) -> list[str]:
        return ["steps"]

    def questions(self) -> Iterator[Question]:
        rows = [
            Finding(
                found.step,
                found.verdict,
                percent(found.largest_gap) if math.isfinite(found.largest_gap) else "",
                f"at most {percent_at_most(found.gap_at_most)}" if math.isfinite(found.gap_at_most) else "",
                note=explanation(found),
                value=found,
            )
            for found in self.result.conclusions
        ]
        caption = (
            "A gap is the difference in score between equally relevant items that differ in exposure or in their "
            "user, as a share of the range of all scores."
        )
        text = "Do the training steps remove exposure bias?"
        opening = "Trained on unlimited data,"
        yield Question("step_audit", text, rows, "Largest gap", "Bound", caption, "step_audit", True, opening)

    def section(self) -> Iterator[Element]:
        yield Heading("The training steps")
        conclusions = {found.step: found for found in self.result.conclusions}
        yield from paged(self.run.at_focus("step_scores"), "step", lambda rows: learnt_scores(rows, conclusions))

    def methods(self) -> Iterator[Element]:
        yield Text(
            "A training step is not run in the scenario's world. It trains a table of free scores with known γ and θ, "
            "on new clicks at every call, until the scores settle. It is debiased if every gap is surely within the "
            "margin and scores surely rise with γ. It is biased if a gap is surely over a quarter of the margin, if "
            "scores surely fail to rise, or if one has no limit. Each test is at level 0.001."
        )


def explanation(found: StepConclusion) -> str:
    margin = f"the margin is {percent(found.margin)}"
    if found.verdict == "debiased":
        return (
            f"For θ from {found.exposures[0]:g} to {found.exposures[-1]:g}, equally relevant items get the "
            f"same score to within {percent_at_most(found.gap_at_most)} of the range of the scores ({margin}), and "
            f"more relevant ones a higher score. {MEANINGS[found.estimates]}"
        )
    if found.verdict == "biased":
        return _fault(found)
    if found.gap_at_most <= found.margin:
        doubt = "it is unclear whether scores settle and rise with γ"
    elif found.gap_at_most < 1:
        doubt = f"equally relevant items may differ by {percent_at_most(found.gap_at_most)} of the range of the scores"
    else:
        doubt = "the scores have not settled"
    return f"After {found.steps:,} steps {doubt} ({margin}). Draw larger batches, or raise `steps`."


def _fault(found: StepConclusion) -> str:
    if found.cause == "diverges":
        first = found.evidence[0]
        others = f", and {count(len(found.evidence) - 1, 'other')} too" if found.evidence[1:] else ""
        way = "rises" if first.score > 0 else "falls"
        return f"It diverges: the score at {_place(first)} {way} without limit{others}."
    if found.cause == "untrained":
        exposures = listing(f"{theta:g}" for theta in sorted({each.theta for each in found.evidence}))
        return f"Items with θ = {exposures} never get a gradient, for some users or for all, so they learn nothing."
    lower, higher = found.evidence
    if found.cause == "mixing":
        return (
            f"A score depends on other users or items: at {_place(lower)}, one kind of user scores "
            f"{number(lower.score)} and the other {number(higher.score)}. Look for rows or columns that are out of "
            "step, a θ or a score that users share, or in-batch negatives without their correction."
        )
    if found.cause == "order" and math.isnan(found.largest_gap):
        return (
            "Its scores all tie, whatever their relevance. Look for scores that meet the targets of other cells, as "
            "when a column of shape N × 1 is broadcast against a row of N."
        )
    if found.cause == "order":
        return (
            f"More relevant items do not get clearly higher scores: at θ = {lower.theta:g}, γ = {lower.gamma:g} scores "
            f"{number(lower.score)} and γ = {higher.gamma:g} scores {number(higher.score)}."
        )
    favoured = "often" if higher.score > lower.score else "rarely"
    size = f" Gaps reach {percent(found.largest_gap)} of the range of the scores." * math.isfinite(found.largest_gap)
    return (
        f"It favours items that are {favoured} shown: with γ = {lower.gamma:g}, an item scores {number(lower.score)} "
        f"at θ = {lower.theta:g} and {number(higher.score)} at θ = {higher.theta:g}.{size}"
    )


def _place(learnt: Learnt) -> str:
    return f"γ = {learnt.gamma:g} and θ = {learnt.theta:g}"


def learnt_scores(scores: pd.DataFrame, conclusions: dict[str, StepConclusion]) -> Chart:
    """Draw a panel for each step in the `step` column."""
    exposures = sorted(set(scores.theta), reverse=True)
    styles = {
        theta: {"color": COLOURS[place % len(COLOURS)], "marker": MARKERS[place % len(MARKERS)]}
        for place, theta in enumerate(exposures)
    }
    by_step = dict(list(scores.groupby("step", sort=False)))

    def plot(panels: list[Any]) -> None:
        for axes, (step, rows) in zip(panels, by_step.items(), strict=True):
            found = conclusions[step]
            if found.estimates in LINKS:
                gamma = np.linspace(rows.gamma.min(), rows.gamma.max())
                axes.plot(gamma, LINKS[found.estimates](gamma), color=FAINT, linestyle=":")
            for place, theta in enumerate(found.exposures):
                # Side by side, so that equal scores do not hide each other.
                nudge = 0.012 * (place - (len(found.exposures) - 1) / 2)
                line = rows[rows.theta == theta]
                lines = by_user_kind(line) if found.cause == "mixing" else [line]
                for each, style in zip(lines, ({}, SECOND_KIND), strict=False):
                    _draw_line(axes, each, nudge, styles[theta] | style)
            axes.set_title(wrap(f"{step}: {found.verdict}", 34))
            axes.set(xlabel="Relevance γ", ylabel="Learnt score", xticks=sorted(set(rows.gamma)), xlim=(0.05, 0.8))

    caption = (
        "The score that each step learns from unlimited data. A debiased step's lines coincide and rise. An arrow "
        "marks a score without a limit, and a dotted line the scores that estimate γ."
    )
    legend = {f"exposure θ = {theta:g}": look for theta, look in styles.items()}
    if any(conclusions[step].cause == "mixing" for step in by_step):
        legend["second kind of user"] = {"color": FAINT, "marker": "o"} | SECOND_KIND
    alt = "Learnt score against relevance, with a line for each exposure."
    return Chart("steps", caption, alt, Panels(len(by_step), 3, 2.2), plot, "step_scores", legend)


def _draw_line(axes: Any, rows: pd.DataFrame, nudge: float, look: dict[str, Any]) -> None:
    settled = rows[np.isfinite(rows.score)]
    margins = (settled.ci_high - settled.score).replace(np.inf, np.nan)
    axes.errorbar(settled.gamma + nudge, settled.score, margins, **look)
    for row in rows[np.isinf(rows.score)].itertuples():
        tail, head = ((row.gamma + nudge, height) for height in ((0.82, 1) if row.score > 0 else (0.18, 0)))
        arrow = {"arrowstyle": "-|>", "color": look["color"]}
        axes.annotate("", head, tail, xycoords=("data", "axes fraction"), arrowprops=arrow, annotation_clip=False)
