"""Turn the cross-validated DCGs into scores, paired differences and the price of exploration."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import ndtri

from testbed.core.arrays import Array
from testbed.core.differences import corrected
from testbed.core.finished import Tables
from testbed.core.intervals import LEVEL, Interval
from testbed.data.impression_log import ImpressionLog
from testbed.metrics.ranking import discounts
from testbed.protocols.ranker_value import Jackknife
from testbed.protocols.weighted_rows import WeightedRows
from testbed.studies.advice.cross_validation import DEPTH

# As a share of the best DCG, the difference that it is worth being able to see.
WORTH_SEEING = 0.05
# As a share of the best DCG. A smaller lead is not worth a change, and can be the luck of one fit.
NEGLIGIBLE = 0.02
POWER = 0.8
# With fewer, the normal approximation and the measured spread both fail.
FEWEST_CLICKS = 50


def judged_counts(log: ImpressionLog) -> tuple[float, float]:
    """Count the random rows, or all if there are none, and their clicks."""
    counts = log.counts * (log.is_random | (not log.has_random_rows))
    return counts.sum(dtype=float), counts[log.clicks].sum(dtype=float)


def comparison_tables(dcgs: list[Jackknife], questions: dict[str, dict[str, int]], log: ImpressionLog) -> Tables:
    """Tabulate scores and differences. Each question maps its candidates' labels to their places in `dcgs`."""
    scores = []
    differences = []
    rows, clicks = judged_counts(log)

    def gap_of(model: int, baseline: int) -> Interval:
        gap = (dcgs[model] - dcgs[baseline]).interval()
        return gap if clicks >= FEWEST_CLICKS else replace(gap, p_value=np.nan)

    for question, candidates in questions.items():
        intervals = {label: dcgs[place].interval() for label, place in candidates.items()}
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
                error = _error_in_theory(log, rows, (clicks + 1) / (rows + 2))
            needed = rows * ((ndtri(1 - LEVEL / 2 / len(pairs)) + ndtri(POWER)) * error / WORTH_SEEING) ** 2
            sizes = {"rows": rows, "rows_needed": np.ceil(needed)}
            differences.append({"question": question} | difference.row(negligible=NEGLIGIBLE * best) | sizes)
    return {"advice": pd.DataFrame(scores), "advice_differences": pd.DataFrame(differences)}


def _error_in_theory(log: ImpressionLog, rows: float, click_rate: float) -> float:
    """Return the standard error of a difference on so many random rows, as a share of the DCG.

    It assumes two models with no item in common that each do twice as well as chance.
    """
    credits = discounts(min(DEPTH, len(log.item_ids)))
    return float(np.sqrt(len(log.item_ids) * (credits @ credits) / (click_rate * rows)) / credits.sum())


def exploration_table(
    dcgs: list[Jackknife], shares: list[float], weighted: WeightedRows, open_to_chance: ImpressionLog
) -> pd.DataFrame | None:
    """Tabulate the share of the policy's clicks lost, and the margin of a comparison, for a log of this size."""
    log = weighted.log
    if log.has_random_rows:
        lost = _lost_in_random_slots(open_to_chance, weighted)
        rows = judged_counts(log)[0]
        all_random = rows * log.requests.sum() / weighted.rows.requests.sum()
        errors = [(first - second).error for first, second in combinations(dcgs, 2)]
        error = max(errors) / max(dcg.estimate for dcg in dcgs) * np.sqrt(rows / all_random)
    else:
        weights = log.counts / weighted.propensities
        blind_rate, rate = (
            weighted.replicated(log.users, amounts * log.clicks) / weighted.replicated(log.users, amounts)
            for amounts in (weights, log.counts)
        )
        lost = Jackknife(1 - blind_rate / rate)
        all_random = log.counts.sum(dtype=float)
        error = _error_in_theory(log, all_random, blind_rate[0])
    if not np.isfinite(lost.values).all():
        return None
    share = np.array(shares)
    cost = lost.interval()
    costs = {"clicks_lost": share * cost.mean, "ci_low": share * cost.ci_low, "ci_high": share * cost.ci_high}
    margin = ndtri(1 - LEVEL / 2) * error / np.sqrt(share)
    return pd.DataFrame({"share": share} | costs | {"random_rows": np.round(share * all_random), "margin": margin})


def _lost_in_random_slots(log: ImpressionLog, weighted: WeightedRows) -> Jackknife:
    """Give the share of a request's clicks that its random rows cost, against the policy's rows in the same slots.

    It is NaN if the policy never fills some of those.
    """
    slots, distinct = pd.factorize(log.lengths.astype(np.int64) * len(log.examination) + log.positions)
    keys = (weighted.groups[log.users].astype(np.int64) * len(distinct) + slots) * 2 + log.is_random
    size = weighted.group_count, len(distinct), 2

    def replicated(amounts: Array) -> Array:
        """(1 + groups) × slots × whether random."""
        by_group = np.bincount(keys, amounts, np.prod(size)).reshape(size)
        return by_group.sum(axis=0) - np.concatenate([np.zeros((1, *size[1:])), by_group])

    shown, clicked = replicated(log.counts), replicated(log.counts * log.clicks)
    is_known = shown[:, :, 0] > 0
    if shown[0, is_known[0], 1].sum() < 0.98 * shown[0, :, 1].sum():
        return Jackknife(np.full(len(shown), np.nan))
    rates = clicked[:, :, 0] / np.where(is_known, shown[:, :, 0], np.inf)
    explored = replicated(log.counts * log.is_explored).sum(axis=2)
    lost = (rates * shown[:, :, 1] - clicked[:, :, 1] * is_known).sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return Jackknife(lost / (rates * explored).sum(axis=1))
