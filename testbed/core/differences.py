"""Paired differences between models, and the one place that decides their verdict."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np

from testbed.core.intervals import LEVEL, Interval, holm


class Verdict(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    UNCLEAR = "unclear"
    WITHHELD = ""

    @property
    def is_clear(self) -> bool:
        return self in (Verdict.BETTER, Verdict.WORSE)

    @property
    def reversed(self) -> "Verdict":
        """The verdict on the baseline against the model."""
        return {Verdict.BETTER: Verdict.WORSE, Verdict.WORSE: Verdict.BETTER}.get(self, self)


def decide(difference: float, p_holm: float, lower_is_better: bool = False, negligible: float = 0.0) -> Verdict:
    """A difference of at most `negligible` is unclear however sure it is. One without a test has no verdict."""
    if math.isnan(difference) or math.isnan(p_holm):
        return Verdict.WITHHELD
    if p_holm >= LEVEL or abs(difference) <= negligible:
        return Verdict.UNCLEAR
    return Verdict.BETTER if (difference < 0) == lower_is_better else Verdict.WORSE


@dataclass(frozen=True)
class Difference:
    """`gap` is the score of `model` minus that of `baseline`."""

    model: Any
    baseline: Any
    gap: Interval
    p_holm: float

    def row(self, *columns: str, **rules: Any) -> dict[str, Any]:
        return {"model": self.model, "baseline": self.baseline} | self.figures(*columns, **rules)

    def figures(self, *columns: str, lower_is_better: bool = False, negligible: float = 0.0) -> dict[str, Any]:
        """Give the columns that every table of differences has. The interval's `columns` go before `p_holm`."""
        gap = self.gap
        shared = {"difference": gap.mean, "ci_low": gap.ci_low, "ci_high": gap.ci_high}
        further = {column: getattr(gap, column) for column in columns}
        verdict = decide(gap.mean, self.p_holm, lower_is_better, negligible)
        decided = {"p_holm": self.p_holm, "verdict": verdict.value}
        return shared | further | decided


def corrected(gaps: Mapping[tuple[Any, Any], Interval]) -> list[Difference]:
    """Treat these gaps, by model and baseline, as one family."""
    p_values = holm(np.array([gap.p_value for gap in gaps.values()]))
    return [Difference(*pair, gap, p_holm) for (pair, gap), p_holm in zip(gaps.items(), p_values, strict=True)]


def each_against_all(models: Iterable[str], gap_of: Callable[[str, str], Interval]) -> list[Difference]:
    """Compare every ordered pair of models. Each model's comparisons are one family.

    A pair lies in two families and takes the larger p-value, so that its verdict is the same from either side.
    """
    labels = list(models)
    by_pair = {
        (model, difference.baseline): difference
        for model in labels
        for difference in corrected({(model, rival): gap_of(model, rival) for rival in labels if rival != model})
    }
    return [
        replace(difference, p_holm=float(np.maximum(difference.p_holm, by_pair[rival, model].p_holm)))
        for (model, rival), difference in by_pair.items()
    ]
