"""The scenario that `testbed diagnose` runs, and the conclusion drawn from its results."""

from typing import Any

import numpy as np
import pandas as pd

SWEPT = "world.exposure_share"
METRIC = "ndcg@10"
BASELINE = "naive_mf"
# What someone with only this log can run, by label, with the clipping floor of each.
PRACTICAL = {"IPS unclipped": 0.0, "IPS floor 0.1": 0.1, "IPS floor 0.3": 0.3}
IDEAL = "IPS with true θ"
# Fewer rounds than the default, alike for every model, because a diagnosis makes 75 fits.
BUDGET = {"rounds": 8}
# In nDCG@10: a smaller difference is not worth a change, and a larger one is worth being sure about.
NEGLIGIBLE, WORTHWHILE = 0.005, 0.02
# Intervals cover the draws of clicks but not the fit of the click model. In simulations they missed by up to 0.008.
ALLOWANCE = 0.015


def scenario_for(name: str, log_options: dict[str, Any]) -> dict[str, Any]:
    estimated = [
        {"label": label, "propensity": {"kind": "popularity", "floor": floor}} for label, floor in PRACTICAL.items()
    ]
    compared: list[dict[str, Any]] = [
        {"kind": BASELINE},
        *({"kind": "relmf"} | each for each in estimated),
        {"kind": "relmf", "label": IDEAL},
    ]
    return {
        "name": name,
        "seed": 0,
        "world": {"kind": "from_log"} | log_options,
        "sweep": {SWEPT: [0, 0.25, 0.5, 0.75, 1]},
        "audit": {
            "replications": 500,
            "losses": "log",
            "predictions": "popularity",
            "estimators": ["naive", *({"kind": "ips"} | each for each in estimated), {"kind": "ips", "label": IDEAL}],
        },
        "benchmark": {
            "replications": 3,
            "metrics": METRIC,
            "models": [model | BUDGET for model in compared],
        },
    }


def diagnose(differences: pd.DataFrame) -> pd.DataFrame:
    """Each reading's gain over naive MF, and one conclusion for all of them. Empty if a needed model is missing."""
    rows = differences[
        (differences.metric == METRIC) & (differences["slice"] == "all") & (differences.baseline == BASELINE)
    ]
    rows = rows[rows.model.isin([*PRACTICAL, IDEAL])].dropna(subset="p_value")
    practical = rows.model.isin(PRACTICAL)
    if practical.sum() < len(PRACTICAL) * differences.point.nunique():
        return rows[:0]
    # The best of several floors is reported, so each is tested at a stricter level.
    clear = (rows.p_value < 0.05 / len(PRACTICAL)) & (rows.difference.abs() > NEGLIGIBLE)
    effect = np.where(clear, np.where(rows.difference > 0, "helps", "hurts"), "no clear effect")
    rows = rows[["point", "model", "difference", "ci_low", "ci_high"]].assign(effect=effect, practical=practical)
    rows = rows.assign(range_low=rows.ci_low - ALLOWANCE, range_high=rows.ci_high + ALLOWANCE)
    return rows.assign(conclusion=conclude(rows[practical]))


def conclude(practical: pd.DataFrame) -> str:
    by_model = practical.groupby("model")
    helps = by_model.effect.agg(lambda effects: (effects == "helps").any())
    safe = by_model.ci_low.min() > -NEGLIGIBLE
    if (helps & safe).any():
        return "use IPS"
    may_help = (practical.ci_high > WORTHWHILE) | ((practical.ci_low > 0) & (practical.difference > NEGLIGIBLE))
    return "the log cannot tell" if may_help.any() else "do not use IPS"
