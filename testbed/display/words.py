"""Phrases for the opening sentences, which use no symbols and no long lists."""

from collections.abc import Iterable

from testbed.core.given import Given, alternatives
from testbed.display.numbers import count, listing

NAMED = 4


def some_of(names: list[str]) -> str:
    """A name with a comma is quoted, or it would read as two."""
    names = [f"“{name}”" if ", " in name else name for name in names]
    return listing(names if len(names) <= NAMED else [*names[: NAMED - 1], f"{len(names) - NAMED + 1} others"])


def given_in_words(given: Iterable[Given]) -> str:
    """Turn `true θ` into `the true chance of exposure`."""
    text = " or the ".join(alternatives(given))
    return f"the {text}".replace("θ", "chance of exposure").replace("γ", "relevance")


def failed_in_words(name: str, failed: int, attempts: int, noun: str) -> str:
    if failed == attempts:
        return f"{name} failed in every {noun}, so it is not compared."
    return f"{name} failed in {failed} of {count(attempts, noun)}, and is not compared where it did."
