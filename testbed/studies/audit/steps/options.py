"""A training step to audit, as a scenario lists it."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, field_validator, model_validator

from testbed.core.kinds import Code, Label, Options
from testbed.core.pytorch import require_torch

LEAST_THETA = 0.001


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
