"""Ranking metrics from clicks alone: naive, IPS, and self-normalised IPS (Yang et al., RecSys 2018)."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from testbed.core.arrays import Array
from testbed.metrics.names import ERRORS, OF_LISTS, Metric

Weighting = Literal["naive", "ips", "snips"]


@dataclass(frozen=True)
class Reported:
    """A metric as tables name it: `dcg@10` where relevance is known, and `ips_dcg@10` and the like from clicks."""

    metric: Metric
    weighting: Weighting | None = None

    @property
    def name(self) -> str:
        return f"{self.weighting}_{self.metric}" if self.weighting else str(self.metric)

    @property
    def is_weighted(self) -> bool:
        return self.weighting in ("ips", "snips")


def reported(metrics: list[Metric], from_clicks: bool) -> list[Reported]:
    def weightings(metric: Metric) -> list[Weighting | None]:
        if not from_clicks or metric.measure in (*ERRORS, *OF_LISTS):
            return [None]
        if metric.measure == "precision":
            return ["naive", "ips"]
        if metric.measure == "ndcg":
            return ["naive", "snips"]
        return ["naive", "ips", "snips"] if metric.measure in ("dcg", "recall") else ["naive"]

    return [Reported(metric, weighting) for metric in metrics for weighting in weightings(metric)]


def reported_by_name(metrics: list[Metric]) -> dict[str, Reported]:
    """Every form that a table can give these metrics, in their order."""
    forms = [Reported(metric, weighting) for metric in metrics for weighting in (None, *get_args(Weighting))]
    return {each.name: each for each in forms}


def from_weighted_gains(metric: Metric, weighting: Weighting, found: Array, available: Array) -> Array:
    """Each user's value, from the gain that the ranking `found` and the gain `available` to it; NaN if undefined.

    Dividing by a user's own noisy total is what biases a metric, so `ips` is one ratio of sums over users. Its values
    are that ratio plus each user's pull on it, so that their spread allows for the denominator (the delta method).
    """
    if metric.measure in ("dcg", "precision") and weighting != "snips":
        return found
    if weighting == "ips" and available.any():
        ratio = found.sum() / available.sum()
        return ratio + (found - ratio * available) / available.mean()
    return np.divide(found, available, out=np.full(len(found), np.nan), where=available > 0)


def average(metric: Metric, weighting: Weighting, found: Array, available: Array) -> float:
    """Average over the users who have a value, or give 0 if none has."""
    values = from_weighted_gains(metric, weighting, found, available)
    return 0.0 if np.isnan(values).all() else float(np.nanmean(values))
