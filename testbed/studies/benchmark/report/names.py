"""How the report names slices, gains and models."""

from testbed.display.numbers import fixed
from testbed.estimators.privileges import Privileges
from testbed.studies.benchmark.conclusions import Gap
from testbed.studies.benchmark.result import BenchmarkResult

SLICE_TITLES = {"all": "all items", "rare": "rare items"}
GAINS = {
    "fresh": "the fresh gain: its relevance γ, as if relevance were drawn anew when the item is recommended",
    "realised": "the realised gain: the chance that it is relevant, given that the user did not click it",
}


def model_name(result: BenchmarkResult, label: str) -> str:
    """Marked with * if it was given θ, and ** if it is only a yardstick."""
    given, title = result.given[label], result.run.title(label)
    return f"{title} **" if any(each.is_reference for each in given) else f"{title} *" if any(given) else title


def privileges_note(result: BenchmarkResult) -> str:
    given, note = set().union(*result.given.values()), ""
    if any(each.theta for each in given):
        note = (
            " * Given the true θ, or a distortion of it."
            if any(each.distorted for each in given)
            else " * Given the true θ."
        )
    secrets = {"the true γ": any(each.gamma for each in given), "the world's own prior": Privileges.PRIOR in given}
    told = " or ".join(secret for secret, is_told in secrets.items() if is_told)
    return f"{note} ** Given {told}." if told else note


def span(gap: Gap) -> str:
    return f"{fixed(gap.low, True)} to {fixed(gap.high, True)}"
