"""Is `testbed diagnose` right? Diagnose one log from each of many random worlds, then run that world itself."""

from typing import Any

import numpy as np
import pandas as pd

import testbed
from benchmarks.common import each_case
from benchmarks.results.markdown import table
from testbed.runs.results import Results
from testbed.studies.diagnosis.result import WORTHWHILE, Recommendation, conclude
from testbed.studies.diagnosis.scenario import BASELINE, IDEAL, PRACTICAL, scenario_for
from testbed.worlds import Synthetic

# The method was designed on seeds below 100.
FIRST_SEED = 1000
WORLDS = 40
TRUTH_REPLICATIONS = 6


def random_world(seed: int) -> dict[str, Any]:
    """Half are ruled by taste and a long tail of exposure, where IPS has most to gain. The rest are of any kind."""
    generator = np.random.default_rng(seed)

    def between(low: float, high: float) -> float:
        return round(generator.uniform(low, high), 2)

    if generator.random() < 0.5:
        relevance = {"rank": int(generator.integers(2, 5)), "spread": between(2, 3.5), "quality": between(0, 0.4)}
        relevance["mean"] = between(0.3, 0.5)
        kind, power = generator.choice(["popularity", "popularity_activity"], p=[0.75, 0.25]), between(0.25, 0.55)
    else:
        relevance = {"rank": int(generator.integers(2, 9)), "spread": between(1, 3), "quality": between(0, 2)}
        relevance["mean"] = between(0.15, 0.45)
        kind = generator.choice(["uniform", "popularity", "popularity_activity", "correlated"])
        power = between(0.1, 0.8)
    exposure: dict[str, Any] = {"kind": str(kind)}
    exposure |= {"level": between(0.2, 0.8)} if kind == "uniform" else {"power": power, "level": between(0.8, 1)}
    if kind == "popularity_activity":
        exposure["activity"] = between(0.02, 0.1)
    size = {"users": int(generator.integers(400, 1001)), "items": int(generator.integers(30, 71))}
    return size | {"relevance": relevance, "exposure": exposure}


def diagnosed(options: dict[str, Any], seed: int) -> Results:
    clicked = Synthetic(**options).build(seed).observe(seed).clicked_cells
    log = pd.DataFrame(np.column_stack(clicked), columns=["user", "item"])
    return testbed.run(scenario_for("calibration", {"log": log}) | {"audit": False}, jobs=1)


def true_gains(options: dict[str, Any], seed: int) -> pd.Series:
    benchmark = scenario_for("truth", {})["benchmark"] | {"replications": TRUTH_REPLICATIONS}
    gains = testbed.run({"seed": seed, "world": options, "benchmark": benchmark}, jobs=1).differences
    return gains[(gains.baseline == BASELINE) & (gains["slice"] == "all")].set_index("model").difference


def true_share(options: dict[str, Any], seed: int) -> float:
    """The slope of items' log exposure on their log popularity."""
    world = Synthetic(**options).build(seed)
    return float(np.polyfit(np.log(world.item_click_rates), np.log(world.theta().mean(axis=0)), 1)[0])


def judge(diagnosis: pd.DataFrame, gains: pd.Series, share: float) -> dict[str, bool]:
    found = conclude(diagnosis)
    estimated_range, true_theta_range = (
        (rows.range_low.min(), rows.range_high.max())
        for rows in (diagnosis[diagnosis.practical], diagnosis[~diagnosis.practical])
    )
    practical = gains[list(PRACTICAL)]
    helps = practical.max() > WORTHWHILE
    use, avoid, depends = (
        found.advice is advice for advice in (Recommendation.USE, Recommendation.AVOID, Recommendation.DEPENDS)
    )
    hypothesis = min(found.standing, key=lambda each: abs(each - share))
    said_helps, said_hurts = depends and hypothesis in found.helps, depends and hypothesis in found.hurts
    return {
        "IPS with estimated θ truly helps": helps,
        "The range holds the truth, estimated θ": practical.between(*estimated_range).all(),
        "The range holds the truth, true θ": true_theta_range[0] <= gains[IDEAL] <= true_theta_range[1],
        "Decides: use IPS": use,
        "Decides: do not use IPS": avoid,
        "Decides wrongly": (use and gains[found.model] <= 0) or (avoid and helps),
        "Gives a condition": depends and bool(found.helps or found.hurts),
        "The true share meets the condition": said_helps or said_hurts,
        "The condition misleads": (said_helps and gains[found.model] <= 0) or (said_hurts and practical.max() >= 0),
    }


def trial(seed: int) -> dict[str, bool]:
    options = random_world(seed)
    return judge(diagnosed(options, seed).diagnosis, true_gains(options, seed), true_share(options, seed))


def markdown_table() -> str:
    verdicts = pd.DataFrame(each_case(trial, [(FIRST_SEED + world,) for world in range(WORLDS)]))
    return table(verdicts.sum().rename("Count").rename_axis(f"Of {WORLDS} worlds").reset_index())
