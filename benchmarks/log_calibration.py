"""On logs with true propensities, do the 95% intervals hold the truth, and do clear differences have its sign?"""

import numpy as np
import pandas as pd

from benchmarks.common import each_case
from benchmarks.results.markdown import table
from benchmarks.simulated_logs import judged
from testbed.worlds import Synthetic

# The intervals were designed on seeds below this.
FIRST_SEED = 2004
LOGS = 120
MODELS = ["ips_popularity", {"kind": "naive_mf", "trials": 3}, {"kind": "relmf", "trials": 3}]
REGIMES = {
    "uniform": lambda draw: {"kind": "uniform", "level": draw(0.05, 0.5)},
    "long tail": lambda draw: {"power": draw(0.2, 0.7)},
    "very steep tail": lambda draw: {"power": draw(0.8, 1.3)},
    "activity": lambda draw: {"kind": "popularity_activity", "power": draw(0.2, 0.5), "activity": draw(0.1, 0.3)},
    "correlated": lambda draw: {"kind": "correlated", "power": draw(0.1, 0.5)},
    "log-uniform": lambda draw: {"kind": "log_uniform", "floor": 10 ** draw(-3.5, -1.5)},
}


def one_log(seed):
    draw, regime = np.random.default_rng(seed).uniform, list(REGIMES)[seed % len(REGIMES)]
    relevance = {"rank": int(draw(2, 9)), "mean": draw(0.1, 0.4), "spread": draw(1, 2.5), "quality": draw(0, 1.5)}
    size = {"users": int(draw(200, 800)), "items": int(draw(50, 200))}
    world = Synthetic(**size, relevance=relevance, exposure=REGIMES[regime](draw)).build(seed)
    test_file = seed // len(REGIMES) % 2 == 1
    return [table.assign(regime=regime, test_file=test_file) for table in judged(world, seed, MODELS, 3, test_file)]


def row(name, scores, gaps):
    def holds(rows):
        return rows.truth.between(rows.ci_low - 1e-9, rows.ci_high + 1e-9)

    def share(marks):
        return f"{marks.mean():.0%} of {len(marks):,}" if len(marks) else "–"

    clear = gaps[gaps.verdict.isin(["better", "worse"])]
    wrong = int((np.sign(clear.difference) != np.sign(clear.truth)).sum())
    light, heavy = (share(holds(scores[scores.heavy_weights == flag])) for flag in (False, True))
    return {
        "Logs": name,
        "Scores held, light weights": light,
        "Scores held, heavy weights": heavy,
        "Differences held": share(holds(gaps)),
        "Clear, with the wrong sign": f"{wrong} of {len(clear):,}",
    }


def markdown_table():
    found = each_case(one_log, [(FIRST_SEED + log,) for log in range(LOGS)])
    scores, gaps = map(pd.concat, zip(*found, strict=True))
    groups = [("regime", regime, regime) for regime in REGIMES]
    groups += [("test_file", False, "all with held-out clicks"), ("test_file", True, "all with a test file")]
    rows = [row(name, scores[scores[column] == value], gaps[gaps[column] == value]) for column, value, name in groups]
    return table([*rows, row("**all**", scores, gaps)])
