"""From draws to a verdict. "Not significantly biased" is not "unbiased", so both claims need their own test."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from testbed.core.arrays import Array

# Below this ratio the normal approximation keeps its level, even at 0.1%.
LYAPUNOV_LIMIT = 0.1
# Relative error of a long sum, and absolute error left when terms the size of a local loss cancel.
ROUNDING, CANCELLATION = 1e-10, 1e-13
POWER = 0.9


@dataclass(frozen=True)
class Evidence:
    """The p-value for zero bias, and the 1 − 2α interval of the bias, which is what two one-sided tests check."""

    test: str
    p_value: float
    bias_low: float
    bias_high: float
    equivalent: bool
    replications_needed: float


def weigh(
    draws: Array, ideal: float, variance: float, lyapunov: float, max_jump: float, alpha: float, margin: float
) -> Evidence:
    """`variance` is exact or NaN; `lyapunov` and `max_jump` are for one draw. No exact mean is used."""
    count = len(draws)
    bias = float(np.mean(draws - ideal))
    rounding = ROUNDING * (abs(ideal) + abs(bias)) + CANCELLATION
    allowed = margin * abs(ideal) + 2 * rounding
    excess = max(abs(bias) - rounding, 0.0)
    known = not math.isnan(variance)
    deviation = math.sqrt(variance) if known else float(np.std(draws, ddof=1))
    normal = lyapunov / math.sqrt(count) < LYAPUNOV_LIMIT
    if deviation <= rounding and (known or normal):
        test = "constant"
        p_value = float(excess <= 10 * deviation)
        half_width = rounding
    elif not normal and known:
        test = "bernstein"
        p_value = min(1.0, 2 * math.exp(-count * excess**2 / (2 * variance + 2 * max_jump * excess / 3)))
        linear = max_jump * -math.log(alpha) / (3 * count)
        half_width = linear + math.sqrt(linear**2 + 2 * variance * -math.log(alpha) / count)
    elif not normal:
        # The heaviest weights are drawn too rarely for the sample's variance to mean anything.
        test = "none"
        p_value = math.nan
        half_width = math.nan
    elif known:
        error = deviation / math.sqrt(count)
        test = "z"
        p_value = 2 * float(ndtr(-excess / error))
        half_width = -float(ndtri(alpha)) * error
    else:
        test = "t"
        p_value, half_width = _t_test(draws - ideal, alpha)
    needed = _replications_needed(deviation, known, lyapunov, max_jump, alpha, allowed)
    equivalent = abs(bias) + half_width <= allowed
    return Evidence(test, p_value, bias - half_width, bias + half_width, equivalent, max(needed, 2 * count))


def _t_test(errors: Array, alpha: float) -> tuple[float, float]:
    from statsmodels.stats.weightstats import DescrStatsW

    sample = DescrStatsW(errors)
    low, high = sample.tconfint_mean(2 * alpha)
    return float(sample.ttest_mean(0)[1]), float(high - low) / 2


def _replications_needed(
    deviation: float, known: bool, lyapunov: float, max_jump: float, alpha: float, allowed: float
) -> float:
    """About how many would show equivalence nine times in ten, if there is no bias."""
    lyapunov = min(lyapunov, 1e100)
    slack = float(ndtri((1 + POWER) / 2))
    needed = max(((slack - float(ndtri(alpha))) * deviation / allowed) ** 2, (lyapunov / LYAPUNOV_LIMIT) ** 2)
    if known:
        tail = -math.log(alpha)
        bounded = ((slack + math.sqrt(2 * tail)) * deviation / allowed) ** 2 + 4 * max_jump * tail / (3 * allowed)
        needed = min(needed, bounded)
    return float(np.ceil(needed))
