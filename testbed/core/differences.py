"""Paired differences between models, with Holm's correction over a family of them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from testbed.core.intervals import Interval, holm


@dataclass(frozen=True)
class Difference:
    """`gap` is the score of `model` minus that of `baseline`."""

    model: Any
    baseline: Any
    gap: Interval
    p_holm: float

    def row(self, *columns: str) -> dict[str, Any]:
        """Give the columns that every table of differences has. The interval's `columns` go before `p_holm`."""
        gap = self.gap
        shared = {"difference": gap.mean, "ci_low": gap.ci_low, "ci_high": gap.ci_high}
        further = {column: getattr(gap, column) for column in columns}
        return {"model": self.model, "baseline": self.baseline} | shared | further | {"p_holm": self.p_holm}


def corrected(gaps: Mapping[tuple[Any, Any], Interval]) -> list[Difference]:
    """Treat these gaps, by model and baseline, as one family."""
    p_values = holm(np.array([gap.p_value for gap in gaps.values()]))
    return [Difference(*pair, gap, p_holm) for (pair, gap), p_holm in zip(gaps.items(), p_values, strict=True)]


def each_against_all(models: Iterable[str], gap_of: Callable[[str, str], Interval]) -> list[Difference]:
    """Compare every ordered pair of models. Each model's comparisons are one family."""
    labels = list(models)
    return [
        difference
        for model in labels
        for difference in corrected({(model, rival): gap_of(model, rival) for rival in labels if rival != model})
    ]
