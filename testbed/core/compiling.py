"""How every inner loop is compiled."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Numba's `njit`, free of the GIL, and cached on disk if there is anywhere to write."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:
            # Neither the installation nor the home folder is writable.
            return njit(nogil=True, **options)(function)

    return decorate
