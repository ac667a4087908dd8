"""What a benchmark's tables show, as values. The report only words them."""

import math
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

import pandas as pd

from testbed.evaluation.intervals import LEVEL
from testbed.metrics.names import parse_metric
from testbed.metrics.weighted import Reported, reported


class Outcome(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    UNCLEAR = "no clear difference"


@dataclass(frozen=True)
class Gap:
    """A model's score minus a baseline's at one sweep point, with its 95% interval."""

    point: int
    difference: float
    low: float
    high: float
    outcome: Outcome
    heavy_weights: bool


@dataclass(frozen=True)
class Leader:
    """The best model that did not see γ. `rivals` holds its lead over each other one, the runner-up first."""

    metric: Reported
    slice: str
    model: str
    score: float
    given: str
    rivals: dict[str, Gap]

    @property
    def level_with(self) -> list[str]:
        return [label for label, gap in self.rivals.items() if gap.outcome == Outcome.UNCLEAR]


@dataclass(frozen=True)
class Comparison:
    """A debiased model against naive MF, at each sweep point.

    `dissent` has the other weightings that reach a clear outcome which this one does not. `propensity_errors` are the
    root mean square of log(θ̂/θ) at the points where the model had a θ̂ and lost.
    """

    model: str
    baseline: str
    metric: Reported
    gaps: list[Gap]
    given: list[str]
    propensities: list[str]
    dissent: dict[Reported, list[Outcome]]
    propensity_errors: list[float]


@dataclass(frozen=True)
class BenchmarkResult:
    """`sections` is the resolved `benchmark` section by sweep point. Findings about one point take the last."""

    scores: pd.DataFrame
    differences: pd.DataFrame | None
    fits: pd.DataFrame
    sections: dict[int, dict[str, Any]]

    @cached_property
    def focus(self) -> int:
        return int(self.scores.point.max())

    @cached_property
    def metrics(self) -> list[Reported]:
        """Those that some model has a value for."""
        listed = [parse_metric(text) for text in self.sections[self.focus]["metrics"]]
        known = {each.name: each for from_clicks in (False, True) for each in reported(listed, from_clicks)}
        valued = set(self.scores[self.scores.point == self.focus].dropna(subset="mean").metric)
        in_order = sorted(known.values(), key=lambda each: listed.index(each.metric))
        return [each for each in in_order if each.name in valued]

    @cached_property
    def lead(self) -> Reported | None:
        """The first metric; from held-out clicks the first IPS one, since the other weightings are biased."""
        return next((each for each in self.metrics if each.weighting == "ips"), next(iter(self.metrics), None))

    @property
    def lead_weightings(self) -> list[Reported]:
        """The leading metric, then its other weightings."""
        if self.lead is None:
            return []
        return [self.lead, *(each for each in self.metrics if each.metric == self.lead.metric and each != self.lead)]

    def gaps(self, model: str, baseline: str, metric: Reported, part: str = "all") -> list[Gap]:
        if (rows := self.differences) is None:
            return []
        rows = rows[(rows.metric == metric.name) & (rows["slice"] == part)]
        rows = rows[(rows.model == model) & (rows.baseline == baseline)]
        return [_gap(row, metric) for row in rows.itertuples()]

    def leader(self, metric: Reported, part: str) -> Leader | None:
        rows = self.scores[self.scores.point == self.focus].dropna(subset="mean")
        rows = rows[(rows.metric == metric.name) & (rows["slice"] == part) & ~rows.privileges.str.contains("γ")]
        if rows.empty:
            return None
        best, *others = rows.sort_values("mean", ascending=_lower_is_better(metric), kind="stable").itertuples()
        rivals = {other.model: self.gaps(best.model, other.model, metric, part)[-1] for other in others}
        return Leader(metric, part, best.model, best.mean, best.privileges, rivals)

    @property
    def dissenting_leaders(self) -> list[Leader]:
        """Under other weightings, the best models that are clearly ahead of the one that leads under IPS."""
        lead = self.lead and self.leader(self.lead, "all")
        others = [self.leader(each, "all") for each in self.lead_weightings[1:]]
        if not lead:
            return []
        return [
            other
            for other in others
            if other and lead.model in other.rivals and other.rivals[lead.model].outcome == Outcome.BETTER
        ]

    @property
    def comparisons(self) -> list[Comparison]:
        """Each Rel-MF, which differs from naive MF in the loss alone, and any model that loses with a θ̂."""
        kinds = {
            model.get("label", model["kind"]): model["kind"]
            for section in self.sections.values()
            for model in section["models"]
        }
        baseline = next((label for label, kind in kinds.items() if kind == "naive_mf"), None)
        if baseline is None or self.lead is None:
            return []
        found = [self._comparison(label, baseline, self.lead) for label in kinds]
        return [each for each in found if each.gaps and (kinds[each.model] == "relmf" or each.propensity_errors)]

    def _comparison(self, model: str, baseline: str, metric: Reported) -> Comparison:
        gaps = [gap for gap in self.gaps(model, baseline, metric) if math.isfinite(gap.low)]
        outcomes = {gap.point: gap.outcome for gap in gaps}
        dissent: dict[Reported, list[Outcome]] = {}
        for other in self.lead_weightings[1:]:
            own = self.gaps(model, baseline, other)
            clear = [gap for gap in own if gap.outcome != Outcome.UNCLEAR]
            if differing := [gap.outcome for gap in clear if gap.outcome != outcomes.get(gap.point)]:
                dissent[other] = differing
        fits = self.fits[(self.fits.model == model) & (self.fits.status != "failed")]
        lost = fits[fits.point.map(outcomes) == Outcome.WORSE].reindex(columns=["point", "propensity_log_rmse"])
        errors = lost.groupby("point").propensity_log_rmse.mean().dropna()
        given, propensities = list(fits.privileges.unique()), list(fits.propensity.unique())
        return Comparison(model, baseline, metric, gaps, given, propensities, dissent, list(errors))


def _lower_is_better(metric: Reported) -> bool:
    return metric.metric.measure == "log_loss"


def _gap(row: Any, metric: Reported) -> Gap:
    if not row.p_value < LEVEL:
        outcome = Outcome.UNCLEAR
    elif (row.difference < 0) == _lower_is_better(metric):
        outcome = Outcome.BETTER
    else:
        outcome = Outcome.WORSE
    return Gap(row.point, row.difference, row.ci_low, row.ci_high, outcome, getattr(row, "heavy_weights", False))
