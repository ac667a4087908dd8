"""The small world in which a step is tried: one kind of item for each γ and θ, with one free score that users share."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from testbed.core.arrays import Array
from testbed.core.errors import InputError
from testbed.core.seeds import Seed
from testbed.studies.audit.steps.options import RELEVANCES, Step

USERS = 1024
# With a small θ there are more users, so that this many see each item.
LEAST_VIEWERS = 20
ROUNDING = 2e-4
ON_REQUEST = ("seen", "imputed")
SIGNATURE = "Write `def step(scores, clicks, theta)`, and add `seen` or `imputed` if it uses them."


class Catalogue:
    """Scores and gradients are tables with a row for each γ and a column for each θ."""

    def __init__(self, step: Step, seed: Seed) -> None:
        self.function = step.kind.target
        self.subject = f"The step '{step.name}'"
        self.asked_for = self._arguments_asked_for()
        self.generator = seed.generator("clicks")
        kinds = len(RELEVANCES) * len(step.theta)
        users = max(USERS, math.ceil(LEAST_VIEWERS / min(step.theta)))
        self.kind_of_item = np.arange(kinds * math.ceil(step.items / kinds)) % kinds
        self.shape = users, len(self.kind_of_item)
        gamma, theta = (grid.ravel()[self.kind_of_item] for grid in np.meshgrid(RELEVANCES, step.theta, indexing="ij"))
        self.theta = torch.tensor(theta, dtype=torch.get_default_dtype())
        self.gamma = torch.tensor(gamma, dtype=torch.get_default_dtype())
        evenly_spread = np.broadcast_to(np.arange(users)[:, None] / users, self.shape)
        self.queue = torch.tensor(self.generator.permuted(evenly_spread, axis=0), dtype=torch.float32)

    def gradient(self, table: Array) -> Array:
        """Draw new clicks, and return the step's gradient on them. It is NaN if the loss is not finite."""
        free = self._for_all_users(torch.tensor(table.ravel()[self.kind_of_item], dtype=self.theta.dtype))
        loss = self._loss(free.requires_grad_())
        if not math.isfinite(loss.item()):
            return np.full(table.shape, np.nan)
        try:
            (by_cell,) = torch.autograd.grad(loss, free, materialize_grads=True)
        except RuntimeError as error:
            raise InputError(f"{self.subject} has a loss that cannot be differentiated: {error}") from error
        total, size = (np.bincount(self.kind_of_item, each.sum(dim=0).numpy()) for each in (by_cell, by_cell.abs()))
        # Where the users' gradients cancel, what is left is rounding, which must not pass for a pull.
        return np.where(np.abs(total) < ROUNDING * size, 0, total).reshape(table.shape)

    def _loss(self, free: torch.Tensor) -> torch.Tensor:
        # Each user's row is an ordinary draw, but an item's count of clicks is its expectation to within one.
        turn = torch.from_numpy(self.generator.random(self.shape[1], np.float32))
        luck = torch.frac(self.queue + turn)
        clicks = (luck < self.theta * self.gamma).to(free.dtype)
        further = {}
        if "seen" in self.asked_for:
            further["seen"] = (luck < self.theta).to(free.dtype)
        if "imputed" in self.asked_for:
            # Wrong on purpose, and led by exposure as real guesses are, so that only θ can put it right.
            further["imputed"] = self._for_all_users((self.gamma + self.theta) / 2)
        try:
            loss = self.function(free.clone(), clicks, self._for_all_users(self.theta), **further)
        except Exception as error:
            raise InputError(
                f"{self.subject} raised {type(error).__name__}: {str(error).rstrip('.')}. Its arguments are float "
                f"tensors of {self.shape[0]:,} users × {self.shape[1]:,} items, and `scores` may be any real numbers."
            ) from error
        if free.grad is not None:
            raise InputError(f"{self.subject} calls `backward`. Leave out that and the optimiser, and return the loss.")
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            what = f"a tensor of shape {tuple(loss.shape)}" if isinstance(loss, torch.Tensor) else f"{loss!r:.40}"
            raise InputError(
                f"{self.subject} returned {what}. Return one scalar tensor: with `.mean()`, and no `.item()`."
            )
        # A step may skip a batch without clicks by returning a constant.
        return loss if loss.requires_grad else 0 * free.sum()

    def _for_all_users(self, by_item: torch.Tensor) -> torch.Tensor:
        return by_item.expand(self.shape).clone()

    def _arguments_asked_for(self) -> list[str]:
        function: Callable[..., Any] = self.function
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
