"""Train a step in the designed world until its verdict is firm."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from testbed.core.arrays import Array
from testbed.core.finished import Tables
from testbed.core.pytorch import reproducibly
from testbed.core.seeds import Seed
from testbed.studies.audit.steps.buffers import buffers_copied
from testbed.studies.audit.steps.calls import StepCaller
from testbed.studies.audit.steps.catalogue import Catalogue
from testbed.studies.audit.steps.descent import START, Descent, stage_lengths
from testbed.studies.audit.steps.design import EXPOSURES, RARE_THETA, Design
from testbed.studies.audit.steps.options import LEAST_THETA, Step
from testbed.studies.audit.steps.verdict import is_firm, judge

FIRST_TEST = 800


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
        shakes = seed.generator("shakes")
        descent = Descent(gradient, catalogue.has_enough_clicks, catalogue.table_shape, shakes, caller.subject)
        for path in descent.stages(step.steps):
            tables = judge(path, design, step.margin, tests)
            is_ripe = path.runaway.any() or (path.steps >= FIRST_TEST and not path.travelling.any())
            if is_ripe and is_firm(tables["step_audit"].iloc[0]):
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
