"""How the report names slices, gains and models."""

from testbed.core.differences import Verdict
from testbed.core.finished import Run
from testbed.display.marks import marked, marks_key
from testbed.display.numbers import fixed, metric_title
from testbed.studies.benchmark.conclusions import Gap, ShiftShare
from testbed.studies.benchmark.result import BenchmarkResult

SLICE_TITLES = {"all": "all items", "rare": "rare items"}
VERDICTS = {Verdict.BETTER: "better", Verdict.WORSE: "worse", Verdict.UNCLEAR: "no clear difference"}
GAIN_CAPTIONS = {
    "fresh": "Items are scored by their true relevance.",
    "realised": "Items are scored by their chance of relevance, given no click.",
}
GAINS = {
    "fresh": "the fresh gain: its relevance γ, as if relevance were drawn anew when the item is recommended",
    "realised": "the realised gain: the chance that it is relevant, given that the user did not click it",
}


def slice_titles(result: BenchmarkResult) -> dict[str, str]:
    """Under some protocols not all items are ranked."""
    ranks_all = result.protocol.get("caption", "all items").startswith("all items")
    return SLICE_TITLES if ranks_all else {"all": "test items", "rare": "rare test items"}


def judged_on(result: BenchmarkResult, part: str) -> str:
    """Name the protocol, for a caption."""
    if not result.protocol:
        return SLICE_TITLES[part]
    caption = result.protocol["caption"]
    return caption if part == "all" else f"the rare ones among {caption}"


def model_name(result: BenchmarkResult, label: str) -> str:
    return marked(result.run.title(label), result.given[label])


def privileges_note(result: BenchmarkResult) -> str:
    return marks_key(set().union(*result.given.values()))


def span(gap: Gap) -> str:
    return f"{fixed(gap.low, True)} to {fixed(gap.high, True)}"


def gap_in_words(gap: Gap) -> str:
    return f"{VERDICTS.get(gap.verdict, 'no verdict')} ({fixed(gap.difference, True)})"


def shift_share(run: Run, shift: ShiftShare) -> str:
    share = "all" if shift.share >= 1 else "none" if shift.share <= 0 else f"{shift.share:.0%}"
    gain = f"{run.title(shift.model)}'s gain in {metric_title(shift.metric)}"
    return f"shifting {run.title(shift.plain)} to the estimated mean gets {share} of {gain}"
