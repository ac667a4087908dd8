"""Call a user's step for its gradient, on copies of its buffers. Refuse one that cannot be audited."""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from testbed.core.errors import InputError
from testbed.studies.audit.steps.options import Step

ON_REQUEST = ("seen", "imputed")
SIGNATURE = "Write `def step(scores, clicks, theta)`, and add `seen` or `imputed` if it uses them."


class StepCaller:
    """`asked_for` lists the optional arguments that the step names."""

    def __init__(self, step: Step) -> None:
        self.function = step.kind.target
        self.subject = f"The step '{step.name}'"
        self.asked_for = self._arguments_asked_for()
        self.earlier_leaves: WeakValueDictionary[int, Tensor] = WeakValueDictionary()

    def gradient(self, scores: Tensor, data: dict[str, Tensor]) -> Tensor:
        """The gradient of each cell. It is NaN if the loss is not finite."""
        loss = self._loss(scores.requires_grad_(), data)
        self._refuse_parameters(loss, scores)
        if not math.isfinite(loss.item()):
            return torch.full_like(scores, math.nan)
        try:
            (gradient,) = torch.autograd.grad(loss, scores, materialize_grads=True)
        except RuntimeError as error:
            raise InputError(f"{self.subject} has a loss that cannot be differentiated: {error}") from error
        return gradient.detach()

    def _loss(self, scores: Tensor, data: dict[str, Tensor]) -> Tensor:
        further = {name: data[name] for name in self.asked_for}
        try:
            loss = self.function(scores.clone(), data["clicks"], data["theta"], **further)
        except Exception as error:
            users, items = scores.shape
            raise InputError(
                f"{self.subject} raised {type(error).__name__}: {str(error).rstrip('.')}. Its arguments are float "
                f"tensors of {users:,} users × {items:,} items, and `scores` may be any real numbers. If it needs "
                "more items, set `items`."
            ) from error
        if scores.grad is not None:
            raise InputError(f"{self.subject} calls `backward`. Leave out that and the optimiser, and return the loss.")
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            what = f"a tensor of shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"{loss!r:.40}"
            raise InputError(
                f"{self.subject} returned {what}. Return one scalar tensor: with `.mean()`, and no `.item()`."
            )
        # A step may skip a batch without clicks by returning a constant.
        return loss if loss.requires_grad else 0 * scores.sum()

    def _refuse_parameters(self, loss: Tensor, scores: Tensor) -> None:
        """A leaf that the step makes anew at each call, such as a running total, is no parameter."""
        leaves = {id(leaf): leaf for leaf in _leaves(loss) if leaf is not scores}
        for key, leaf in leaves.items():
            if key in self.earlier_leaves:
                raise InputError(
                    f"{self.subject} has a learnt parameter of its own, of shape {tuple(leaf.shape)}. What the scores "
                    "learn depends on where that ends up, and the audit trains only the scores. Give each parameter "
                    "the value that it has at the end of your training, not at the start, and freeze it with "
                    "`requires_grad_(False)`. Leave out a penalty on your model's weights."
                )
        self.earlier_leaves.update(leaves)

    def _arguments_asked_for(self) -> list[str]:
        function = self.function
        signature = inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
        asked_for = [name for name in list(signature.parameters)[1:] if name in ON_REQUEST]
        try:
            signature.bind("scores", "clicks", "theta", **dict.fromkeys(asked_for))
        except TypeError as error:
            raise InputError(f"{self.subject} cannot be called: {error}. {SIGNATURE}") from None
        # Taken in another order, clicks would pass for θ without any error.
        for name, meant in zip(signature.parameters, ("scores", "clicks", "theta"), strict=False):
            if name in ("scores", "clicks", "theta") and name != meant:
                raise InputError(f"{self.subject} takes `{name}` where it is given `{meant}`. {SIGNATURE}")
        return asked_for


def _leaves(loss: Tensor) -> Iterator[Tensor]:
    """The tensors to which `backward` would give a gradient."""
    waiting = [loss.grad_fn]
    visited = set()
    while waiting:
        node = waiting.pop()
        if node is None or node in visited:
            continue
        visited.add(node)
        if node.name() == "torch::autograd::AccumulateGrad":
            yield node.variable  # type: ignore[attr-defined]
        waiting += [parent for parent, _ in node.next_functions]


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
