"""A training step to audit, and the pairs of γ and θ at which it is tried."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field, field_validator, model_validator

from testbed.core.kinds import Code, Label, Options
from testbed.core.pytorch import require_torch

LEAST_THETA = 0.001
USER_KINDS = 2
RELEVANCES = (0.1, 0.25, 0.5, 0.75)
EXPOSURES = (0.05, 0.2, 1.0)
# One rare item is enough to show clipping. With two, a pairwise loss has weights of 1/θ², and hardly settles.
RARE_GAMMA, RARE_THETA = 0.25, 0.01


class Step(Options):
    """A function `step(scores, clicks, theta)` that returns a PyTorch loss."""

    _packages = ("torch",)

    kind: Code
    """The function, as `my_module:my_step`."""
    label: Label | None = None
    """The name in tables and figures; by default the kind."""
    theta: Annotated[list[Annotated[float, Field(ge=LEAST_THETA, le=1)]], Field(max_length=6)] | None = None
    """The exposures to try. By default 0.05, 0.2 and 1, and one item at 0.01, or at 0.001 if the step clips θ."""
    items: Annotated[int, Field(ge=1, le=2000)] = 12
    """The least number of items. Raise it for a step that takes the top k, or normalises within a user."""
    margin: Annotated[float, Field(ge=0.02, le=0.4)] = 0.1
    """`debiased` needs every gap to be surely within this share of the range of the scores."""
    steps: Annotated[int, Field(ge=1600, le=10**6)] = 25_600
    """The most calls of the function. The audit stops as soon as its verdict is firm."""

    @model_validator(mode="before")
    @classmethod
    def _bare_function(cls, value: Any) -> Any:
        require_torch("The audit of a training step")
        return value if isinstance(value, Mapping | Step) else {"kind": value}

    @field_validator("theta")
    @classmethod
    def _in_order(cls, theta: list[float] | None) -> list[float] | None:
        if theta is None:
            return None
        if len(set(theta)) < 2:
            raise ValueError("Give at least two different exposures to compare, as in [0.01, 1].")
        return sorted(set(theta))

    @property
    def name(self) -> str:
        return self.label or str(self.kind)


class Design:
    """Every γ at each of the `exposures`, and then one item at `rare_theta`.

    `gamma` and `theta` have an entry for each pair, and the other arrays hold indices of pairs. `most_shown` is the
    equally relevant pair at the highest θ, `grid` is γ × θ, and `items` is user kind × item.
    """

    def __init__(self, exposures: Sequence[float], rare_theta: float | None = None) -> None:
        pairs = [(gamma, theta) for gamma in RELEVANCES for theta in exposures]
        rare = [(RARE_GAMMA, rare_theta)] if rare_theta else []
        ordered = sorted(pairs + rare)
        self.gamma, self.theta = np.array(ordered).T
        self.most_shown = np.array([ordered.index((gamma, exposures[-1])) for gamma, _ in ordered])
        self.grid = np.array([ordered.index(pair) for pair in pairs]).reshape(len(RELEVANCES), -1)
        # The second kind's γ is shifted by an amount that varies with θ. So any share of another user's clicks or θ
        # gives equally relevant items unequal scores.
        shifted = np.column_stack([np.roll(column, place + 1) for place, column in enumerate(self.grid.T)])
        of_both = [ordered.index(pair) for pair in rare]
        self.items = np.array([[*grid.ravel(), *of_both] for grid in (self.grid, np.roll(shifted, 1, axis=1))])
