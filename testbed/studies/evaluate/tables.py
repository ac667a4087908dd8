"""From a valuation to its tables."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import ndtri

from testbed.core.differences import Difference, corrected
from testbed.core.finished import Tables
from testbed.core.intervals import LEVEL, Interval
from testbed.data.impression_log import ImpressionLog
from testbed.protocols.assumptions import Assumption, Obstacle
from testbed.protocols.ranker_value import ESTIMATORS
from testbed.studies.evaluate.valuation import Valuation

POLICY = "logging policy"
POWER = 0.8
# The difference that further traffic should show is the estimated one, kept within these shares of the better value.
GAPS_SOUGHT = 0.01, 0.05
# With these, the weights are unknown, and so the support is too.
WITHOUT_WEIGHTS = Assumption.WHOLE_CATALOGUE, Assumption.STEADY_CATALOGUE, Obstacle.FAULTY_PROPENSITIES


def valuation_tables(valuation: Valuation, log: ImpressionLog) -> Tables:
    tables = {"ranker_value": _values(valuation), "logging_policy": _policy(valuation, log)}
    estimates = [
        {"ranker": label, "estimator": name} | _clicks(getattr(value, name).interval())
        for label, value in valuation.given.items()
        for name in ESTIMATORS
    ]
    if estimates:
        tables["ranker_estimates"] = pd.DataFrame(estimates)
    if gaps := differences(valuation):
        tables["ranker_differences"] = pd.DataFrame([_gap(gap, len(gaps), valuation, log) for gap in gaps])
    return tables


def differences(valuation: Valuation) -> list[Difference]:
    """Compare each pair of rankers, and each with the logging policy, as one family."""
    values = {label: value.snips for label, value in valuation.given.items()}
    gaps = {(second, first): values[second] - values[first] for first, second in combinations(values, 2)}
    if valuation.policy:
        gaps |= {(label, POLICY): value - valuation.policy for label, value in values.items()}
    return corrected({pair: gap.interval() for pair, gap in gaps.items()})


def _clicks(found: Interval) -> dict[str, float]:
    return {"clicks": found.mean, "ci_low": float(np.maximum(found.ci_low, 0)), "ci_high": found.ci_high}


def _values(valuation: Valuation) -> pd.DataFrame:
    rows = []
    for label, scored in valuation.scored.items():
        cause = valuation.withheld.get(label)
        value = valuation.values.get(label)
        found = value.snips.interval() if value and not cause else Interval(np.nan)
        rows.append(
            {"ranker": label}
            | _clicks(found)
            | {
                "support": value.support.estimate if value and cause not in WITHOUT_WEIGHTS else np.nan,
                "withheld": cause.value if cause else "",
                "scope": "" if cause else _scope(valuation),
                "requests_scored": scored,
                "slots_left_empty": valuation.short_lists.get(label, np.nan),
                "slots_unlogged": valuation.unlogged.get(label, np.nan),
            }
        )
    return pd.DataFrame(rows)


def _scope(valuation: Valuation) -> str:
    return valuation.scope.value + ("" if valuation.is_scored.all() else ", among users with scores")


def _random_requests(valuation: Valuation, log: ImpressionLog) -> float:
    return round(log.requests_among(log.is_explored)[valuation.is_scored].sum())


def _policy(valuation: Valuation, log: ImpressionLog) -> pd.DataFrame:
    row = _clicks(valuation.policy.interval() if valuation.policy else Interval(np.nan)) | {
        "scope": _scope(valuation),
        "share_of_users": np.mean(valuation.requests[log.requests > 0] > 0),
        "requests_scored": np.average(valuation.is_scored, weights=log.requests),
        "requests": int(log.requests.sum()),
        "random_requests": _random_requests(valuation, log),
        "includes_exploration": bool(log.is_explored.all() or not log.has_random_rows),
        "weights": "logged propensities" if valuation.by_propensities else "random rows",
        "has_positions": not log.lacks_positions,
    }
    return pd.DataFrame([row])


def _gap(difference: Difference, family: int, valuation: Valuation, log: ImpressionLog) -> dict[str, object]:
    """The variance falls in proportion to the random requests, if more come with more users."""
    gap = difference.gap
    ranker = valuation.values[difference.model].snips
    rival = valuation.policy if difference.baseline == POLICY else valuation.values[difference.baseline].snips
    assert rival
    value, baseline = ranker.estimate, rival.estimate
    low, high = ranker.ratio_bounds(rival)
    sought = float(np.clip(abs(gap.mean) / max(value, baseline), *GAPS_SOUGHT))
    error = (gap.ci_high - gap.ci_low) / 2 / ndtri(1 - LEVEL / 2) / max(value, baseline)
    growth = ((ndtri(1 - LEVEL / 2 / family) + ndtri(POWER)) * error / sought) ** 2
    row = difference.row()
    return (
        {"ranker": row.pop("model")}
        | row
        | {
            "ratio": value / baseline if baseline > 0 else np.nan,
            "ratio_low": low,
            "ratio_high": high,
            "gap_sought": sought,
            "growth_needed": growth,
            "random_requests_needed": np.ceil(growth * _random_requests(valuation, log)) or np.nan,
        }
    )
