"""Names, and what a method was given, in words."""

from collections.abc import Iterable

from testbed.core.given import Given, alternatives
from testbed.display.numbers import listing

NAMED = 6


def some_of(names: list[str]) -> str:
    return listing(names if len(names) <= NAMED else [*names[: NAMED - 1], f"{len(names) - NAMED + 1} others"])


def quoted(name: str) -> str:
    """A name with a comma would read as two."""
    return f"“{name}”" if ", " in name else name


def given_text(given: Iterable[int]) -> str:
    """As in `true θ`. It is empty for a method that had only the training data."""
    return " or ".join(alternatives(Given(int(each)) for each in given))


def rival_was_given(title: str, given: Iterable[int]) -> str:
    """A finding's column has only what its subject was given, so a note has the rival's."""
    told = given_text(given)
    return f"{title} was given the {told}." if told else ""


def with_given(title: str, given: Iterable[int]) -> str:
    """Name a model in a chart or a table of scores, so that a reader sees who knew more."""
    told = given_text(given).replace("outcomes of a ", "")
    return f"{title} ({told})" if told else title
