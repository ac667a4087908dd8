"""An estimator may read `cells.seen` or `cells.imputed` without declaring it.

Until it has asked, it gets a placeholder. Using that notes the need on the estimator and stops the work, which is then
begun again with the need met.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from numpy.lib.mixins import NDArrayOperatorsMixin

from testbed.core.kinds import Options, walk

Value = TypeVar("Value")

NOT_FILLED_IN = (
    "`cells.seen` and `cells.imputed` were not filled in. Give them to `Cells`, or set `uses_impressions = True` or "
    "`uses_imputation = True` on the estimator's class."
)


class NotAskedFor(NDArrayOperatorsMixin):
    """Any use of it is an error, so that it can never pass for numbers. The use adds `field` to `asked_for`."""

    def __init__(self, field: str = "", asked_for: set[str] | None = None) -> None:
        self._field = field
        self._asked_for = set() if asked_for is None else asked_for

    def __array_ufunc__(self, *_: Any, **__: Any) -> Any:
        self._asked_for.add(self._field)
        raise ValueError(NOT_FILLED_IN)

    __array__ = __bool__ = __float__ = __getitem__ = __len__ = __array_ufunc__

    def __getattr__(self, name: str) -> Any:
        # Copying and pickling look for special names.
        if name.startswith("__") or name in ("_field", "_asked_for", "_make"):
            raise AttributeError(name)
        return self.__array_ufunc__()


def until_needs_are_met(parts: object, work: Callable[[], Value]) -> Value:
    """Do the work, and again for as long as that makes an estimator among the parts ask for more."""

    def asked_for() -> int:
        return sum(len(getattr(part, "fields_asked_for", ())) for part in walk(parts) if isinstance(part, Options))

    while True:
        before = asked_for()
        try:
            result = work()
        except Exception:
            if asked_for() == before:
                raise
        else:
            # The estimator may have caught the error itself.
            if asked_for() == before:
                return result
