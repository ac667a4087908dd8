"""Sentences about a diagnosed log."""

from collections.abc import Collection, Iterator

from testbed.display.blocks import Element, Heading
from testbed.display.comparisons import compared
from testbed.display.findings import Finding, Question
from testbed.display.numbers import listing, percent, sentence
from testbed.display.presenter import Presenter
from testbed.studies.diagnosis.report.evidence import diagnosis_table, gains_chart, log_section, other_keys
from testbed.studies.diagnosis.result import WORTHWHILE, Conclusion, DiagnosisResult, Obstacle, Recommendation
from testbed.studies.diagnosis.scenario import BASELINE, DRAW, METRIC, PRACTICAL, SHARE

OBSTACLES = {
    Obstacle.WITHHELD: "no comparison has a verdict, for the cause that the warning gives.",
    Obstacle.SHARE_NOT_SWEPT: f"it compares several values of `{SHARE}`. Sweep that key, as `testbed diagnose` does.",
    Obstacle.TASK_FAILED: "a task that it needs failed, or a fit diverged. Mend that problem and run again.",
    Obstacle.MODEL_MISSING: (
        f"it needs {METRIC} for the models labelled {listing([BASELINE, *PRACTICAL])} under every hypothesis. "
        "Put them in the `benchmark` section."
    ),
    Obstacle.SINGLE_FIT: f"one fit for each hypothesis gives no interval. Sweep `{DRAW}` over [0, 1, 2].",
    Obstacle.NO_SKEW: "the items' clicks differ no more than chance would have it, so clicks alone show nothing for "
    "IPS to correct. Collect more clicks, or log what was shown.",
}
ADVICE = {
    Recommendation.USE: "Use IPS: it ranked better in some simulated worlds that fit this log, and worse in none.",
    Recommendation.AVOID: f"Do not use IPS: no floor gained {WORTHWHILE} in any simulated world that fits this log.",
    Recommendation.DEPENDS: "This log cannot tell whether to use IPS. To find out, log what was shown, clicked or not, "
    "with a few percent of random slates marked in a `random` column.",
}
SINGLE_DRAW = f"One world for each hypothesis leaves out the uncertainty of its fit. Sweep `{DRAW}` over [0, 1, 2]."


class DiagnosisPresenter(Presenter[DiagnosisResult]):
    leaves_scenario = True

    @property
    def leads(self) -> bool:
        return "diagnosis" in self.run.tables or self._has_no_skew

    @property
    def _has_no_skew(self) -> bool:
        return all(getattr(found, "obstacle", None) is Obstacle.NO_SKEW for found in self.result.conclusions)

    def main_figures(self) -> list[str]:
        return ["diagnosis"]

    def notes(self) -> list[str]:
        return list(self.run.at_focus("log_notes").get("note", []))

    def questions(self) -> Iterator[Question]:
        """There is one for each setting of the keys that are swept beside the hypothesis."""
        for index, found in enumerate(self.result.conclusions):
            setting = self.run.setting(found.point, other_keys(self.run))
            if isinstance(found, Conclusion):
                rows = self._gains(found)
            else:
                rows = [Finding("IPS", "withheld", note=sentence(OBSTACLES[found.obstacle]))]
            yield Question(
                "diagnosis_verdicts" + (f"_{index + 1}" if index else ""),
                f"Does IPS help{f' at {setting}' if setting else ''}?",
                rows,
                "Difference in nDCG@10",
                caption="Clicks cannot show how much of the skew in popularity is exposure, so each share is tried.",
                source="diagnosis",
                is_main=True,
                opening=f"On this log{f' at {setting}' if setting else ''},",
                conclusion=ADVICE[found.advice] if isinstance(found, Conclusion) else "",
            )

    def _gains(self, found: Conclusion) -> list[Finding]:
        """The floor that does best, against naive MF under each hypothesis."""
        run = self.run
        rows = self.result.gains[self.result.gains.model == found.model].assign(baseline=BASELINE)
        setting = run.setting(found.point, other_keys(run))
        rows = rows.loc[[run.setting(point, other_keys(run)) == setting for point in rows.point]]

        def place(points: Collection[int]) -> str:
            shares = listing(map(percent, rows[SHARE][rows.point.isin(points)])).replace(" and ", " or ")
            return f"if {shares} of the skew is exposure"

        note = SINGLE_DRAW * found.single_draw
        shared = Finding(found.model, given="estimated θ", rival=run.title(BASELINE), note=note, value=vars(found))
        return compared(run, rows, shared, place=place)

    def section(self) -> Iterator[Element]:
        if "diagnosis" in self.run.tables:
            yield Heading("The hypotheses")
            yield from [] if self.result.is_withheld or other_keys(self.run) else [gains_chart(self.run)]
            yield diagnosis_table(self.result)
        if self.notes():
            yield from log_section(self.result)
