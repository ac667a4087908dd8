"""The marks that tables and figures put on a model that knew more than the clicks."""

from collections.abc import Collection
from functools import reduce

from testbed.core.given import Given

OF_YARDSTICKS = {
    Given.TRUE_GAMMA: "the true γ",
    Given.DISTORTED_GAMMA: "a distorted γ",
    Given.PRIOR: "the world's own prior",
}


def marked(title: str, given: Collection[Given]) -> str:
    """Add * for θ, ¶ for impressions, § for a random sample, and ** for a model that is only a yardstick."""
    everything = _together(given)
    stars = "**" if everything.is_reference else "*" if everything & Given.THETA else ""
    pilcrow = "¶" if everything.impressions else ""
    section = "§" if Given.RANDOM_SAMPLE in everything else ""
    return f"{title} {stars}{pilcrow}{section}".rstrip()


def marks_key(given: Collection[Given]) -> str:
    """Explain those marks, in sentences that follow a caption."""
    everything = _together(given)
    key = ""
    if Given.DISTORTED_THETA in everything:
        key += " * Given the true θ, or a distortion of it."
    elif Given.TRUE_THETA in everything:
        key += " * Given the true θ."
    if everything.impressions:
        key += " ¶ Given the impressions: what was shown and not clicked."
    if Given.RANDOM_SAMPLE in everything:
        key += " § Given the outcomes of a random sample."
    told = " or ".join(words for flag, words in OF_YARDSTICKS.items() if flag in everything)
    return f"{key} ** Given {told}." if told else key


def _together(given: Collection[Given]) -> Given:
    return reduce(Given.__or__, given, Given.NOTHING)
