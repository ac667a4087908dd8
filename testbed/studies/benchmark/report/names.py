"""How the report names slices, gains and models."""

from testbed.display.marks import marked, marks_key
from testbed.display.numbers import fixed
from testbed.studies.benchmark.conclusions import Gap
from testbed.studies.benchmark.result import BenchmarkResult

SLICE_TITLES = {"all": "all items", "rare": "rare items"}
GAINS = {
    "fresh": "the fresh gain: its relevance γ, as if relevance were drawn anew when the item is recommended",
    "realised": "the realised gain: the chance that it is relevant, given that the user did not click it",
}


def model_name(result: BenchmarkResult, label: str) -> str:
    return marked(result.run.title(label), result.given[label])


def privileges_note(result: BenchmarkResult) -> str:
    return marks_key(set().union(*result.given.values()))


def span(gap: Gap) -> str:
    return f"{fixed(gap.low, True)} to {fixed(gap.high, True)}"
