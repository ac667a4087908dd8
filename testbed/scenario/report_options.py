"""The `report` section of a scenario. It changes no number, so editing it repeats no work."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import BeforeValidator, Field

from testbed.core.errors import suggest
from testbed.core.kinds import Label, Options
from testbed.core.titles import find_label
from testbed.studies.base import Mistake

# The point is TeX's, as `\the\columnwidth` prints it.
PER_INCH = {"": 1, "in": 1, "cm": 2.54, "mm": 25.4, "pt": 72.27}
NARROWEST, WIDEST = 2.5, 12


def inches(width: object) -> float:
    found = re.fullmatch(r"(\d+\.?\d*) *(|in|cm|mm|pt)", str(width).strip().lower())
    if not found or not NARROWEST <= (length := float(found[1]) / PER_INCH[found[2]]) <= WIDEST:
        raise ValueError(f"Give a width from {NARROWEST} to {WIDEST} inches, as in 3.3, 8.5cm or 241pt.")
    return length


class ReportOptions(Options):
    """Whom the findings are about, and the form of the figures."""

    focus: list[Label] = []
    """The labels of your own estimators or models. The findings are then about them."""
    baseline: list[Label] = []
    """What to compare them with; by default `ips` among estimators, and `naive_mf` among models."""
    figure_width: Annotated[float, BeforeValidator(inches, json_schema_input_type=float | str)] | None = None
    """Of `figures/*.pdf`, in inches or as in 8.5cm or 241pt; by default that of the report."""
    settings: Annotated[int, Field(ge=1, le=100)] = 6
    """How many points of a sweep, evenly spread, a reader of the HTML can choose from. Each takes seconds to draw."""

    def mistakes(self, labels: list[str]) -> Iterator[Mistake]:
        for key in "focus", "baseline":
            for name in getattr(self, key):
                if find_label(name, labels) is None:
                    yield (
                        ("report", key),
                        f"No study compares an estimator or a model '{name}'. {suggest(name, labels)}",
                    )
        if {find_label(name, labels) for name in self.focus} & {find_label(name, labels) for name in self.baseline} - {
            None
        }:
            yield ("report", "baseline"), "This is also the `focus`. Name another method."
