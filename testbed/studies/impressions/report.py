"""Sentences about a log's positions, propensities and coverage."""

from collections.abc import Iterator

from matplotlib.axes import Axes

from testbed.display import canvas
from testbed.display.blocks import Chart, Element, Finding, Heading, Panels, Table, Text
from testbed.display.numbers import number, percent
from testbed.display.presenter import Presenter
from testbed.protocols.assumptions import Assumption
from testbed.protocols.causes import ASSUMPTIONS
from testbed.protocols.propensity_checks import Fit
from testbed.studies.impressions.study import ImpressionsResult

FAULTS = {
    Fit.TOO_SMALL: "are too small: weighted by them, a request stands for {} of the catalogue. If each is the chance "
    "of an item in one slot, set `propensity_of: slot`. The chance of a whole slate cannot be used.",
    Fit.TOO_LARGE: "are too large: weighted by them, a request stands for only {} of the catalogue. They may leave out "
    "the chance that a request is random.",
    Fit.MISPLACED: "do not fit the random rows, although they add up to {} of the catalogue. They may belong to other "
    "rows, or to another policy.",
}

TONES = {"holds": "unbiased", "fails": "biased", "unchecked": "inconclusive"}


class ImpressionsPresenter(Presenter[ImpressionsResult]):
    def findings(self) -> Iterator[Finding]:
        log = self.result.log
        check = self.result.check
        if check and check.fit in FAULTS:
            fault = FAULTS[check.fit].format(percent(check.inverse))
            yield Finding("Propensities", f"the logged ones {fault}", "biased", check)
        if len(positions := self.run.at_focus("position_bias").dropna()) > 1:
            top, last = positions.iloc[0], positions.iloc[-1]
            share = percent(last.examination)
            span = f"{percent(last.ci_low)} to {percent(last.ci_high)}"
            text = (
                f"position {last.position:.0f} is looked at {share} as often as position {top.position:.0f} ({span})."
            )
            yield Finding("Position bias", text, value=dict(last))
        if not log.propensities and log.clicks < log.impressions:
            text = (
                "this log has what was shown, but only its own policy chose that, so it cannot tell whether debiasing "
                "helps. Give a few percent of requests a random slate, and mark those in a `random` column."
            )
            yield Finding("What to log", text, "inconclusive")
        if log.propensities == "estimated":
            yield Finding(
                "Propensities", "none are logged, so they are estimated from the policy's and the random rows."
            )
        elif log.propensities and check is None:
            yield Finding("Propensities", "they cannot be checked, since the log has only its clicks.", "inconclusive")
        elif check and check.fit == Fit.CONSISTENT:
            yield Finding("Propensities", "the rows do not contradict the logged ones.", value=check)
        yield from self._assumptions()
        if log.random_rows:
            text = f"random slates leave out {percent(log.share_never_random)} of the log's items."
            yield Finding("Coverage of the catalogue", f"{text} Items that the log never lists cannot be counted.")
        elif check and check.fit in (Fit.CONSISTENT, Fit.TOO_LARGE_OR_UNSUPPORTED):
            lacking, low, high = (
                percent(min(max(1 - covered, 0), 1)) for covered in (check.inverse, check.high, check.low)
            )
            text = (
                f"a user is never shown {lacking} of the log's items ({low} to {high}), if the propensities are right."
            )
            yield Finding("Coverage of the catalogue", text, "" if check.fit == Fit.CONSISTENT else "inconclusive")

    def _assumptions(self) -> Iterator[Finding]:
        for row in self.result.with_status("fails").itertuples():
            text = ASSUMPTIONS[row.assumption].failure
            if row.assumption == Assumption.WHOLE_CATALOGUE:
                text += f", of about {number(self.result.log.pool_size, 2)} items"
            yield Finding("In this log", f"{text}.", "inconclusive", row.assumption)
        for status, subject in ("holds", "The rows agree that"), ("unchecked", "The rows cannot show whether"):
            if len(rows := self.result.with_status(status)):
                claims = "; ".join(ASSUMPTIONS[name].claim for name in rows.assumption)
                yield Finding(
                    subject, f"{claims}.", value=list(rows.assumption), background=rows.status.iloc[0] == "holds"
                )

    def section(self) -> Iterator[Element]:
        yield from self._checks()
        yield from self._position_bias()

    def _checks(self) -> Iterator[Element]:
        if (rows := self.run.at_focus("assumptions")).empty:
            return
        body = []
        for row in rows.itertuples():
            wording = ASSUMPTIONS[row.assumption]
            figure = number(row.value)
            if row.ci_low < row.ci_high:
                figure += f" ({number(row.ci_low)} to {number(row.ci_high)})"
            body.append([wording.claim.capitalize(), row.status, wording.figure, figure])
        caption = (
            f"What estimates on this log rest on{self.run.where('assumptions')}. Each figure is 1 if the assumption "
            "holds, but users' tastes raise the two that count clicks after clicks. Intervals are 95%."
        )
        yield Heading("What the answers rest on")
        tones = [TONES[status] for status in rows.status]
        yield Table("assumptions", caption, ["Assumption", "Status", "What is measured", "Figure"], body, 3, tones)

    def _position_bias(self) -> Iterator[Element]:
        if (rows := self.run.at_focus("position_bias")).empty:
            return

        def plot(grid: list[Axes]) -> None:
            (axes,) = grid
            axes.vlines(rows.position, rows.ci_low, rows.ci_high, color=canvas.INK, lw=1)
            axes.plot(rows.position, rows.examination, "o-", color=canvas.INK)
            axes.set(xlabel="Position", ylabel="Examination, against the top", ylim=(0, None))
            axes.locator_params("x", integer=True)

        yield Heading("Position bias")
        yield Text("Random slates put equally good items at every position, so only the position changes their clicks.")
        caption = (
            f"The click rate of {number(rows.random_rows.sum())} random rows over the top one's"
            f"{self.run.where('position_bias')}, with 95% intervals."
        )
        yield Chart("position_bias", caption, "How often each position is looked at.", Panels(1, 1, 1.8), plot)
