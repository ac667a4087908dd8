"""Train a step in the designed world until its verdict is firm."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from testbed.core.arrays import Array
from testbed.core.finished import Tables
from testbed.core.pytorch import reproducibly
from testbed.core.seeds import Seed
from testbed.studies.audit.steps.calls import StepCaller, buffers_copied
from testbed.studies.audit.steps.descent import START, Descent, stage_lengths
from testbed.studies.audit.steps.options import EXPOSURES, LEAST_THETA, RARE_THETA, USER_KINDS, Design, Step
from testbed.studies.audit.steps.verdict import is_firm, judge

# The number of users gives a score at least this many cells, and this many impressions at the lowest θ.
LEAST_CELLS, LEAST_IMPRESSIONS = 512, 5
LEAST_USERS_OF_A_KIND = 32
# Until the step has trained on cells with this many expected clicks, a falling score may just lack a click.
ENOUGH_CLICKS = 10
# A sum of gradients below this share of their absolute sum is rounding error.
ROUNDING = 2e-4
FIRST_TEST = 800


class Catalogue:
    """Scores and gradients are user kind × pair of the design. Tensors are users × items, in the default dtype."""

    def __init__(self, design: Design, items: int, seed: Seed) -> None:
        self.generator = seed.generator("clicks")
        self.table_shape = USER_KINDS, len(design.gamma)
        places = np.ravel_multi_index((np.arange(USER_KINDS)[:, None], design.items), self.table_shape)
        copies = math.ceil(items / len(design.gamma))
        cells = max(LEAST_CELLS, LEAST_IMPRESSIONS / design.theta.min())
        users = max(LEAST_USERS_OF_A_KIND, math.ceil(cells / copies))
        # Users and items come in a random order, so that no shift or reversal maps each to one of its own kind.
        self.places = self.generator.permutation(np.tile(places, copies), axis=1)
        order = self.generator.permutation(USER_KINDS * users)
        self.membership = torch.eye(USER_KINDS)[:, order // users]
        self.gamma = self.by_cell(design.gamma)
        self.theta = self.by_cell(design.theta)
        self.click_rate = self.gamma * self.theta
        self.cells_needed = ENOUGH_CLICKS / (design.gamma * design.theta)
        self.cells_trained = np.zeros(self.table_shape)
        evenly_spread = np.broadcast_to(np.arange(users)[:, None] / users, (USER_KINDS, users, self.places.shape[1]))
        quantiles = np.concatenate(self.generator.permuted(evenly_spread, axis=1))[order]
        self.quantiles = torch.tensor(quantiles, dtype=self.theta.dtype)

    def by_cell(self, table: Array) -> Tensor:
        by_kind = np.broadcast_to(table, self.table_shape).ravel()[self.places]
        return self.membership.T @ torch.from_numpy(by_kind).to(self.membership.dtype)

    def summed(self, gradient: Tensor) -> Array:
        """From the gradient of each cell to that of each free score."""
        absolute = gradient.abs()
        total, size, cells = (
            np.bincount(self.places.ravel(), (self.membership @ each).numpy().ravel()).reshape(self.table_shape)
            for each in (gradient, absolute, absolute.sign())
        )
        self.cells_trained += cells
        return np.where(np.abs(total) < ROUNDING * size, 0, total)

    def has_enough_clicks(self) -> Array:
        return self.cells_trained >= self.cells_needed

    def draw(self, names: Sequence[str]) -> dict[str, Tensor]:
        """New `clicks`, with `theta`, and `seen` or `imputed` if named. The step may overwrite them."""
        # Each user's row is an ordinary draw, but each kind's clicks on an item are their expectation to within one.
        shift = torch.from_numpy(self.generator.random(self.places.shape[1], np.float32))
        uniform = (self.quantiles + shift).frac_()
        data = {"theta": self.theta.clone()}
        if "seen" in names:
            data["seen"] = uniform.clone().lt_(self.theta)
        if "imputed" in names:
            # The imputation is biased by exposure on purpose, so that only a step that uses θ can correct it.
            data["imputed"] = (self.gamma + self.theta) / 2
        return data | {"clicks": uniform.lt_(self.click_rate)}


def audit(step: Step, seed: Seed) -> Tables:
    """By default, a step that clips θ below the usual exposures must pass at the lowest θ too."""
    if step.theta:
        return _trained(step, Design(step.theta), seed)
    tables = _trained(step, Design(EXPOSURES, RARE_THETA), seed)
    if tables["step_audit"].verdict[0] == "debiased" and _clips_theta(step, seed):
        return _trained(step, Design(EXPOSURES, LEAST_THETA), seed)
    return tables


def _trained(step: Step, design: Design, seed: Seed) -> Tables:
    def gradient(table: Array) -> Array:
        return catalogue.summed(caller.gradient(catalogue.by_cell(table), catalogue.draw(caller.asked_for)))

    tests = int((np.cumsum(stage_lengths(step.steps)) >= FIRST_TEST).sum())
    with _fresh_start(step, design, seed) as (caller, catalogue):
        jitter = seed.generator("shakes")
        descent = Descent(gradient, catalogue.has_enough_clicks, catalogue.table_shape, jitter, caller.subject)
        for path in descent.stages(step.steps):
            tables = judge(path, design, step.margin, tests)
            can_be_tested = path.runaway.any() or (path.steps >= FIRST_TEST and not path.drifting.any())
            if can_be_tested and is_firm(tables["step_audit"].iloc[0]):
                break
    return tables


def _clips_theta(step: Step, seed: Seed) -> bool:
    """Whether the gradient on one and the same batch responds to θ where that is high, but not where it is lowest."""

    def gradient_at(theta: float) -> Tensor:
        with _fresh_start(step, Design(EXPOSURES, RARE_THETA), seed) as (caller, catalogue):
            data = catalogue.draw(caller.asked_for)
            # Only every other item, since a step that normalises its weights ignores a change to all of them.
            data["theta"][:, ::2] = theta
            return caller.gradient(catalogue.by_cell(np.array(START)), data)

    def responds_at(theta: float) -> bool:
        return not gradient_at(theta).equal(gradient_at(1.5 * theta))

    return responds_at(0.5) and not responds_at(LEAST_THETA)


@contextmanager
def _fresh_start(step: Step, design: Design, seed: Seed) -> Iterator[tuple[StepCaller, Catalogue]]:
    # A step that was written under a default of float64 may hold tensors of that type.
    dtype = torch.promote_types(torch.get_default_dtype(), torch.float32)
    with reproducibly(seed), buffers_copied(step.kind.target):
        torch.set_default_dtype(dtype)
        yield StepCaller(step), Catalogue(design, step.items, seed)
