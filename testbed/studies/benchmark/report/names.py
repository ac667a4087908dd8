"""How the report names slices, gains and models."""

from testbed.display.words import with_given
from testbed.studies.benchmark.result import BenchmarkResult

SLICE_TITLES = {"all": "all items", "rare": "rare items"}
GAINS = {
    "fresh": "Items are scored by their true relevance.",
    "realised": "Items are scored by their chance of relevance, given no click.",
}


def slice_titles(result: BenchmarkResult) -> dict[str, str]:
    """Under some protocols not all items are ranked."""
    ranks_all = result.protocol.get("caption", "all items").startswith("all items")
    return SLICE_TITLES if ranks_all else {"all": "test items", "rare": "rare test items"}


def judged_on(result: BenchmarkResult, part: str) -> str:
    """Name the protocol at the point in focus, for a caption."""
    if not result.protocol:
        return SLICE_TITLES[part]
    caption = result.protocol["caption"]
    return caption if part == "all" else f"the rare ones among {caption}"


def judged_throughout(result: BenchmarkResult) -> str:
    """Name what the protocols of all points have in common."""
    captions = set(result.run.tables.get("protocol", {}).get("caption", [SLICE_TITLES["all"]]))
    shortest = min(captions, key=len)
    return shortest if all(each.startswith(shortest) for each in captions) else "each setting's own test"


def model_name(result: BenchmarkResult, label: str) -> str:
    return with_given(result.run.title(label), result.given[label])


def interval_is_over(result: BenchmarkResult) -> str:
    if result.protocol:
        return "users and replications"
    return f"{result.run.worlds} worlds" if result.run.worlds > 1 else "draws of clicks in one world"
