"""The errors that users see as a message, without a traceback."""

import difflib
import re
import sys
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the file, the place and the cure.

    >>> from testbed.data import read_log
    >>> try:
    ...     read_log("absent.csv")
    ... except InputError as error:
    ...     print("absent.csv" in str(error))
    True
    """

    def __str__(self) -> str:
        return printable(super().__str__())


class FitError(RuntimeError):
    """A model could not be fitted.

    >>> from testbed.data import Factored, read_log
    >>> from testbed.models import Model
    >>> class Diverging(Model):
    ...     def learn(self, observed, seed):
    ...         return Factored(np.full((2, 1), np.inf), np.ones((2, 1)))
    >>> Diverging().fit(read_log(np.eye(2)))
    Traceback (most recent call last):
    testbed.core.errors.FitError: The fit diverged: some scores are not finite.
    """


def printable(text: str) -> str:
    """Spell out control characters, since a terminal would obey those that come from a file."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda found: ascii(found[0])[1:-1], text)


def suggest(name: object, known: Iterable[str]) -> str:
    """The cure for an unknown name: the nearest right one, or else all of them."""
    choices = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."


def say(message: str) -> None:
    """Messages go to stderr, so that stdout holds the summary alone."""
    print(message, file=sys.stderr, flush=True)
