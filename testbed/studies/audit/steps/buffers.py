"""Let a step change its buffers, such as a running mean, without changing the caller's."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

# A value, and the function that puts another in its place, if there is one.
Slot = tuple[Any, Callable[[Any], None] | None]


@contextmanager
def buffers_copied(step: object) -> Iterator[None]:
    """Swap each tensor that the step holds for a copy, and swap it back afterwards.

    `deepcopy` would not do: it leaves a function's closure and globals shared.
    """
    copies: dict[int, Tensor] = {}
    with ExitStack() as stack:
        for value, put in list(_reachable(step)):
            if put and value is None:
                # A buffer may start as None.
                stack.callback(put, None)
            elif put and isinstance(value, Tensor) and not value.requires_grad and not nn.parameter.is_lazy(value):
                stack.callback(put, value)
                put(copies.setdefault(id(value), value.clone()))
        yield


def _reachable(step: object) -> Iterator[Slot]:
    waiting: list[Slot] = [(step, None)]
    # Holding the values keeps their ids from being used again.
    visited = {}
    while waiting:
        value, put = waiting.pop()
        yield value, put
        if id(value) not in visited:
            visited[id(value)] = value
            waiting += [slot for slot in _slots(value) if not isinstance(slot[0], int | float | str)]


def _slots(holder: Any) -> Iterator[Slot]:
    match holder:
        case Tensor() | ModuleType() | type() | torch.optim.Optimizer():
            return
        case dict():
            yield from ((value, partial(holder.__setitem__, key)) for key, value in holder.items())
        case list():
            yield from ((value, partial(holder.__setitem__, place)) for place, value in enumerate(holder))
        case tuple():
            yield from ((value, None) for value in holder)
        case CellType() if holder != CellType():
            yield holder.cell_contents, partial(setattr, holder, "cell_contents")
        case FunctionType():
            yield (holder.__closure__, holder.__defaults__, holder.__kwdefaults__), None
            for name in sorted(_names(holder.__code__) & holder.__globals__.keys()):
                yield holder.__globals__[name], partial(holder.__globals__.__setitem__, name)
        case MethodType():
            yield (holder.__self__, holder.__func__), None
        case partial():
            yield (holder.func, holder.args, holder.keywords), None
        case _ if hasattr(holder, "__dict__"):
            yield (vars(holder), inspect.getattr_static(holder, "forward", None)), None


def _names(code: CodeType) -> set[str]:
    """The global names that a function may use, in its inner functions too."""
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
