"""A mean with its 95% interval."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from testbed.core.arrays import Array

LEVEL = 0.05


@dataclass(frozen=True)
class Interval:
    """`p_value` is for a mean of zero. With `heavy_weights`, clicks that were not drawn explain much of the width."""

    mean: float
    ci_low: float = math.nan
    ci_high: float = math.nan
    p_value: float = math.nan
    heavy_weights: bool = False


def interval(by_replication: Array, by_user: Array | None = None, down: float = 0.0, up: float = 0.0) -> Interval:
    """A t interval whose variance adds that over replications and that over users (Welch–Satterthwaite).

    The sum counts their interaction twice, so it errs on the wide side. `down` and `up` are the allowances for heavy
    weights: a truth further off in that direction has more variance than the sample shows, as in a score interval.
    """
    mean = float(by_replication.mean())
    samples = [by_replication]
    if by_user is not None:
        samples.append(pd.DataFrame(by_user).mean().dropna().to_numpy())
    if np.isnan(mean) or len(samples[-1]) < 2:
        return Interval(mean)
    parts = [(sample.var(ddof=1) / len(sample), len(sample) - 1) for sample in samples if len(sample) > 1]
    variance = sum(part for part, _ in parts)
    if variance < 1e-24:
        if max(down, up) == 0:
            return Interval(mean, mean, mean, float(abs(mean) < 1e-12))
        variance = 1e-24
        freedom = len(samples[-1]) - 1.0
    else:
        freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    quantile = stdtrit(freedom, 1 - LEVEL / 2)
    plain = quantile * math.sqrt(variance)
    below, above = (allowance / 2 + math.hypot(plain, allowance / 2) for allowance in (down, up))
    at_zero = variance + abs(mean) * (down if mean > 0 else up) / quantile**2
    p_value = 2 * stdtr(freedom, -abs(mean) / math.sqrt(at_zero))
    return Interval(mean, mean - below, mean + above, p_value, bool(max(down, up) > plain / 2))


def holm(p_values: Array) -> Array:
    """Apply Holm's correction. A missing test counts, but cannot be rejected.

    statsmodels' version is not used because it collects garbage on every call.
    """
    order = np.argsort(p_values, kind="stable")
    corrected = np.empty(len(order))
    corrected[order] = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)), 1)
    return corrected


def ratio_interval(totals: Array, sizes: Array) -> Interval:
    """Give the interval of Σtotals/Σsizes, with an entry for each independent user. Users of size 0 are left out."""
    totals, sizes = totals[sizes > 0], sizes[sizes > 0]
    if not len(sizes):
        return Interval(math.nan)
    ratio = totals.sum() / sizes.sum()
    return interval(ratio + (totals - ratio * sizes) / sizes.mean())
