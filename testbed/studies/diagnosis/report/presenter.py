"""Sentences about a diagnosed log."""

from collections.abc import Iterator
from dataclasses import replace

from testbed.display.blocks import Element, Finding, Table
from testbed.display.numbers import fixed, listing, number, percent
from testbed.display.presenter import Presenter
from testbed.studies.diagnosis.report.evidence import diagnosis_table, gains_chart, log_section, other_keys
from testbed.studies.diagnosis.result import WORTHWHILE, Conclusion, DiagnosisResult, Obstacle, Recommendation, Shares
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
WEIGHTING = "IPS, which gives more weight to clicks on rarely shown items"
ANSWERS = {
    Recommendation.USE: (
        f"Use {WEIGHTING}: it ranked better in some simulated worlds that fit this log, and worse in none."
    ),
    Recommendation.AVOID: f"Do not use {WEIGHTING}: it brought no real gain in any simulated world that fits this log.",
    Recommendation.DEPENDS: f"This log cannot tell whether to use {WEIGHTING}.",
}
WHAT_TO_LOG = (
    "impressions, clicked or not. The share is the slope of log impressions on log clicks, across items. "
    "With a few percent of random slates, marked in a `random` column, this command compares the models directly."
)


class DiagnosisPresenter(Presenter[DiagnosisResult]):
    main_figures = ("diagnosis",)
    leaves_scenario = True

    @property
    def leads(self) -> bool:
        return "diagnosis" in self.run.tables or self._has_no_skew

    @property
    def _has_no_skew(self) -> bool:
        return all(getattr(found, "obstacle", None) is Obstacle.NO_SKEW for found in self.result.conclusions)

    def answer(self) -> Iterator[str]:
        found = self.result.conclusions
        if self._has_no_skew:
            yield f"This log shows no skew in popularity, and so no use for {WEIGHTING}."
        if len(found) == 1 and isinstance(only := found[0], Conclusion):
            yield ANSWERS[only.advice]
            if only.helps.values:
                yield f"{only.model} helps if {_condition(only.helps)} of the skew in popularity is due to exposure."
            if only.advice is Recommendation.DEPENDS:
                yield "To find out, log what was shown as well as what was clicked."

    def notes(self) -> list[str]:
        return list(self.run.at_focus("log_notes").get("note", []))

    def headline(self) -> list[Table]:
        return [diagnosis_table(self.result)] if "diagnosis" in self.run.tables else []

    def findings(self) -> Iterator[Finding]:
        run = self.run
        for found in self.result.conclusions:
            if isinstance(found, Conclusion):
                findings = list(conclusion_findings(found))
            else:
                findings = [Finding("No diagnosis", OBSTACLES[found.obstacle], "inconclusive")]
            setting = run.setting(found.point, other_keys(run))
            for finding in findings:
                yield replace(finding, subject=f"{finding.subject} ({setting})") if setting else finding
        if "log" in run.tables:
            log = run.at_focus("log").iloc[0]
            weights = run.at_focus("log_weights").iloc[0]
            yield Finding(
                "The log",
                f"the top tenth of items get {percent(log.top_tenth_share)} of {number(log.clicks)} clicks. IPS "
                f"weights reach {number(weights.largest_weight)}, leaving an effective sample of "
                f"{number(weights.effective_clicks)} clicks.",
            )

    def section(self) -> Iterator[Element]:
        if "diagnosis" in self.run.tables and not (self.result.is_withheld or other_keys(self.run)):
            yield gains_chart(self.run)
        if self.notes():
            yield from log_section(self.result)


def conclusion_findings(found: Conclusion) -> Iterator[Finding]:
    yield replace(_advice(found), value=found)
    if found.advice is Recommendation.DEPENDS:
        yield Finding("What to log", WHAT_TO_LOG)
    change = "Rel-MF changes naive MF's nDCG@10 by"
    yield Finding("With estimated propensities", f"{change} {_between(found.estimated_range)}.")
    if found.true_theta_range:
        yield Finding("With the simulated true θ", f"{change} {_between(found.true_theta_range)}.")
    if found.single_draw:
        yield Finding(
            "One world for each hypothesis",
            f"the ranges leave out the uncertainty of its fit. Sweep `{DRAW}` over [0, 1, 2] to include it.",
        )


def _advice(found: Conclusion) -> Finding:
    scope = f"This covers the hypotheses in which {_either(found.standing)} of the skew in popularity is exposure."
    helps = f"{found.model} helps if {_condition(found.helps)} of the skew is exposure" if found.helps.values else ""
    if found.advice is Recommendation.USE:
        return Finding("Use IPS", f"{helps}, and hurts under no hypothesis. {scope}", "unbiased")
    if found.advice is Recommendation.AVOID:
        text = f"with propensities estimated from this log, no floor gains as much as {WORTHWHILE} nDCG@10. {scope}"
        return Finding("Do not use IPS", text, "biased")
    sentences = [f"{helps}." if helps else "no hypothesis shows a clear gain, but one cannot be ruled out."]
    if found.hurts.values:
        sentences.append(f"IPS hurts at every floor if {_condition(found.hurts)} of the skew is exposure.")
    return Finding("The log cannot tell", " ".join([*sentences, scope]), "inconclusive")


def _condition(shares: Shares) -> str:
    if shares.and_above and shares.values[0] < 1:
        return f"{percent(shares.values[0])} or more"
    if shares.and_below and shares.values[-1] > 0:
        return f"{percent(shares.values[-1])} or less"
    return _either(shares.values)


def _either(shares: tuple[float, ...]) -> str:
    return listing(map(percent, shares)).replace(" and ", " or ")


def _between(span: tuple[float, float]) -> str:
    return f"between {fixed(span[0], True)} and {fixed(span[1], True)}"
