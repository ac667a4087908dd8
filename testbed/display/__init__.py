"""What presenters build a report from: elements, charts and the wording of numbers."""

import os
import sys
from contextlib import suppress


def _import_matplotlib() -> None:
    """Its import fails if MPLBACKEND names a backend that is not installed, as one inherited from a notebook may.

    Our figures need no backend. A valid one is still set, for the user's own figures.
    """
    if "matplotlib" in sys.modules or not os.environ.get("MPLBACKEND"):
        return
    backend = os.environ.pop("MPLBACKEND")
    try:
        import matplotlib
    finally:
        os.environ["MPLBACKEND"] = backend
    with suppress(ValueError):
        matplotlib.rcParams["backend"] = backend


_import_matplotlib()
