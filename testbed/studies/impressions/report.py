"""Sentences about a log's positions, propensities and support."""

from collections.abc import Iterator

from matplotlib.axes import Axes

from testbed.display import canvas
from testbed.display.blocks import Chart, Element, Finding, Heading, Panels, Text
from testbed.display.numbers import number, percent
from testbed.display.presenter import Presenter
from testbed.studies.impressions.result import Fit, ImpressionsResult

FAULTS = {
    Fit.TOO_SMALL: "are too small: weighted by them, a request stands for {} of the catalogue. They may be the chance "
    "of one position, where that of any position is needed.",
    Fit.TOO_LARGE: "are too large: weighted by them, a request stands for only {} of the catalogue. They may leave out "
    "the chance that a request is random.",
    Fit.MISPLACED: "do not fit the random rows, although they add up to {} of the catalogue. They may belong to other "
    "rows, or to another policy.",
}


class ImpressionsPresenter(Presenter[ImpressionsResult]):
    def warnings(self) -> Iterator[str]:
        if (check := self.result.check) and check.fit in FAULTS:
            cure = " With `columns.propensity: none` they are estimated." if self.result.log.random_rows else ""
            yield f"The logged propensities {FAULTS[check.fit].format(percent(check.inverse))}{cure}"

    def findings(self) -> Iterator[Finding]:
        log = self.result.log
        check = self.result.check
        if len(positions := self.run.at_focus("position_bias").dropna()) > 1:
            top, last = positions.iloc[0], positions.iloc[-1]
            share = percent(last.examination)
            span = f"{percent(last.ci_low)} to {percent(last.ci_high)}"
            text = (
                f"position {last.position:.0f} is looked at {share} as often as position {top.position:.0f} ({span})."
            )
            yield Finding("Position bias", text, value=dict(last))
        if log.propensities == "estimated":
            yield Finding(
                "Propensities", "none are logged, so they are estimated from the policy's and the random rows."
            )
        elif log.propensities and check is None:
            yield Finding("Propensities", "they cannot be checked, since the log has only its clicks.", "inconclusive")
        elif check and check.fit == Fit.CONSISTENT:
            yield Finding("Propensities", "the rows do not contradict the logged ones.", value=check)
        if log.random_rows:
            text = f"random slates leave out {percent(log.share_never_random)} of the log's items."
            yield Finding("Support", f"{text} Items that the log never lists cannot be counted.")
        elif check and check.fit in (Fit.CONSISTENT, Fit.TOO_LARGE_OR_UNSUPPORTED):
            lacking, low, high = (
                percent(min(max(1 - covered, 0), 1)) for covered in (check.inverse, check.high, check.low)
            )
            text = (
                f"a user is never shown {lacking} of the log's items ({low} to {high}), if the propensities are right."
            )
            yield Finding("Support", text, "" if check.fit == Fit.CONSISTENT else "inconclusive")

    def section(self) -> Iterator[Element]:
        if (rows := self.run.at_focus("position_bias")).empty:
            return

        def plot(grid: list[Axes]) -> None:
            (axes,) = grid
            axes.vlines(rows.position, rows.ci_low, rows.ci_high, color=canvas.INK, lw=1)
            axes.plot(rows.position, rows.examination, "o-", color=canvas.INK)
            axes.set(xlabel="Position", ylabel="Looks, against the top", ylim=(0, None))
            axes.locator_params("x", integer=True)

        yield Heading("Position bias")
        yield Text("Random slates put equally good items at every position, so only the position changes their clicks.")
        caption = (
            f"The click rate of {number(rows.random_rows.sum())} random rows over the top one's"
            f"{self.run.where('position_bias')}, with 95% intervals."
        )
        yield Chart("position_bias", caption, "How often each position is looked at.", Panels(1, 1, 1.8), plot)
