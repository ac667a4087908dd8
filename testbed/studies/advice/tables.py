"""Turn the cross-validated DCGs into scores, paired differences and the price of exploration."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import ndtri

from testbed.core.arrays import Array
from testbed.core.differences import corrected
from testbed.core.finished import Tables
from testbed.core.intervals import LEVEL, Interval, interval, ratio_interval
from testbed.data.impression_log import ImpressionLog
from testbed.metrics.ranking import discounts
from testbed.studies.advice.judging import DEPTH, DCGByUser

# As a share of the best DCG, the difference that it is worth being able to see.
WORTH_SEEING = 0.05
POWER = 0.8
# With fewer, the normal approximation and the measured spread both fail.
FEWEST_CLICKS = 50


def comparison_tables(dcgs: DCGByUser, questions: dict[str, dict[str, int]], log: ImpressionLog) -> Tables:
    """Tabulate scores and differences. Each question maps its candidates' labels to their rows in `dcgs.totals`."""
    scores = []
    differences = []
    judged = log.judging_rows
    rows = log.counts[judged].sum(dtype=float)
    clicks = log.counts[judged & log.clicks].sum(dtype=float)

    def gap_of(model: int, baseline: int) -> Interval:
        gap = ratio_interval(dcgs.totals[model] - dcgs.totals[baseline], dcgs.sizes)
        return gap if clicks >= FEWEST_CLICKS else replace(gap, p_value=np.nan)

    for question, candidates in questions.items():
        intervals = {label: ratio_interval(dcgs.totals[place], dcgs.sizes) for label, place in candidates.items()}
        scores += [
            {"question": question, "model": label, "dcg": found.mean, "ci_low": found.ci_low, "ci_high": found.ci_high}
            for label, found in intervals.items()
        ]
        pairs = list(combinations(candidates, 2))
        best = max(found.mean for found in intervals.values())
        gaps = {(second, first): gap_of(candidates[second], candidates[first]) for first, second in pairs}
        for difference in corrected(gaps):
            if clicks >= FEWEST_CLICKS:
                error = (difference.gap.ci_high - difference.gap.mean) / ndtri(1 - LEVEL / 2) / best
            else:
                error = _error_in_theory(log, rows, clicks)
            needed = rows * ((ndtri(1 - LEVEL / 2 / len(pairs)) + ndtri(POWER)) * error / WORTH_SEEING) ** 2
            sizes = {"rows": rows, "rows_needed": np.ceil(needed)}
            differences.append({"question": question} | difference.row() | sizes)
    return {"advice": pd.DataFrame(scores), "advice_differences": pd.DataFrame(differences)}


def _error_in_theory(log: ImpressionLog, rows: float, clicks: float) -> float:
    """Return the standard error of a difference, as a share of the DCG.

    It assumes two models with no item in common that each do twice as well as chance.
    """
    credits = discounts(min(DEPTH, len(log.item_ids)))
    rate = 2 * (clicks + 1) / (rows + 2)
    return float(np.sqrt(2 * len(log.item_ids) * (credits @ credits) / (rate * rows)) / credits.sum())


def exploration_table(dcgs: DCGByUser, compared: list[int], shares: list[float], log: ImpressionLog) -> pd.DataFrame:
    """Tabulate the share of the policy's clicks lost, and the margin of a comparison, for a log of this size."""
    users, items = len(log.requests), len(log.item_ids)
    impressions = log.counts.sum(dtype=float)
    clicks = log.counts * log.clicks
    policy = [np.bincount(log.users, counts * ~log.is_random, users) for counts in (clicks, log.counts)]
    if log.has_random_rows:
        blind = [np.bincount(log.users, counts * log.is_random, users) for counts in (clicks, log.counts)]
    else:
        blind = [np.bincount(log.users, clicks / log.propensities, users), log.requests * items]
    (blind_rate, blind_pulls), (rate, pulls) = (_rate_and_pulls(*sums) for sums in (blind, policy))
    lost = interval(1 - blind_rate / rate - (blind_pulls - blind_rate / rate * pulls) / rate)
    best = (dcgs.totals[compared].sum(axis=1) / dcgs.sizes.sum()).max()
    spread = dcgs.spread[np.ix_(compared, compared)].max()
    share = np.array(shares)
    costs = {"clicks_lost": share * lost.mean, "ci_low": share * lost.ci_low, "ci_high": share * lost.ci_high}
    margin = ndtri(1 - LEVEL / 2) * np.sqrt(spread / (share * impressions)) / best
    return pd.DataFrame({"share": share} | costs | {"random_rows": np.round(share * impressions), "margin": margin})


def _rate_and_pulls(totals: Array, sizes: Array) -> tuple[float, Array]:
    rate = totals.sum() / sizes.sum()
    return rate, (totals - rate * sizes) / sizes.mean()
