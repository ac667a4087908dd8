"""What a method was given beyond the clicks. Tables store it as flags, in the column `given`."""

from collections.abc import Iterable
from enum import IntFlag
from typing import Any


class Given(IntFlag):
    """Stored runs hold these numbers, so they must not change."""

    NOTHING = 0
    TRUE_THETA = 1
    DISTORTED_THETA = 2
    TRUE_GAMMA = 4
    DISTORTED_GAMMA = 8
    PRIOR = 16
    RANDOM_SAMPLE = 32
    IMPRESSIONS = 64

    THETA = TRUE_THETA | DISTORTED_THETA
    GAMMA = TRUE_GAMMA | DISTORTED_GAMMA

    def __str__(self) -> str:
        """As in `true θ and impressions`."""
        words = [text for flag, text in WORDS.items() if flag in self]
        for symbol in "θγ":
            if {f"true {symbol}", f"distorted {symbol}"} <= set(words):
                words.remove(f"distorted {symbol}")
                words[words.index(f"true {symbol}")] = f"true or distorted {symbol}"
        return " and ".join(words)

    def __format__(self, specification: str) -> str:
        return format(str(self), specification)

    @property
    def impressions(self) -> bool:
        return Given.IMPRESSIONS in self

    @property
    def privileges(self) -> "Given":
        """All but the impressions, which any production system can log."""
        return self & ~Given.IMPRESSIONS

    @property
    def is_reference(self) -> bool:
        """Whether the method knows so much that it is a yardstick for the others, and no contestant."""
        return bool(self & (Given.GAMMA | Given.PRIOR))

    def columns(self) -> dict[str, Any]:
        """The flags for our own use, and the same in the columns that users read."""
        return {"given": int(self), "privileges": str(self.privileges), "impressions": self.impressions}


WORDS = {
    Given.TRUE_THETA: "true θ",
    Given.DISTORTED_THETA: "distorted θ",
    Given.TRUE_GAMMA: "true γ",
    Given.DISTORTED_GAMMA: "distorted γ",
    Given.PRIOR: "true prior",
    Given.RANDOM_SAMPLE: "outcomes of a random sample",
    Given.IMPRESSIONS: "impressions",
}


def alternatives(several: Iterable[Given]) -> list[str]:
    """Word each, but join those that differ only in being true or distorted, as over a sweep."""
    alike: dict[Given, Given] = {}
    for each in filter(None, several):
        kind = each | (Given.THETA if each & Given.THETA else 0) | (Given.GAMMA if each & Given.GAMMA else 0)
        alike[kind] = alike.get(kind, Given.NOTHING) | each
    return list(map(str, alike.values()))
