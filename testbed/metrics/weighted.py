"""Ranking metrics from clicks alone: naive, IPS, and self-normalised IPS (Yang et al., RecSys 2018)."""

from typing import Literal

import numpy as np

from testbed.arrays import Array
from testbed.metrics.names import Metric

Weighting = Literal["naive", "ips", "snips"]


def from_weighted_gains(metric: Metric, weighting: Weighting, found: Array, available: Array) -> Array:
    """Each user's value, from the gain that the ranking `found` and the gain `available` to it; NaN if undefined.

    Dividing by a user's own noisy total is what biases a metric, so `ips` divides by the average over users.
    """
    if metric.measure == "dcg" and weighting != "snips":
        return found
    scale = np.full(len(found), available.mean()) if weighting == "ips" else available
    return np.divide(found, scale, out=np.full(len(found), np.nan), where=scale > 0)
