"""The errors that users see as a message, without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the file, the place and the cure."""


class FitError(RuntimeError):
    """A model could not be fitted."""


def suggest(name: object, known: Iterable[str]) -> str:
    """The cure for an unknown name: the nearest right one, or else all of them."""
    choices = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."
