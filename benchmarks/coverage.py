"""Does `testbed diagnose` bracket the truth? Diagnose one log from each known world, then run that world itself."""

import numpy as np
import pandas as pd

import testbed
from testbed.diagnosis.conclusion import IDEAL, PRACTICAL, scenario_for
from testbed.worlds import Synthetic

# The allowance in the reported range was chosen on seeds 0 to 7.
FIRST_SEED = 100
WORLDS = {
    "uniform exposure": {"exposure": {"kind": "uniform", "level": 0.2}},
    "mild tail": {"exposure": {"power": 0.25}},
    "steep tail": {"exposure": {"power": 0.5}},
    "very steep tail": {"exposure": {"power": 0.8}},
    "taste only": {"exposure": {"power": 0.25}, "relevance": {"rank": 6, "quality": 0}},
    "strong item quality": {"exposure": {"power": 0.25}, "relevance": {"quality": 2}},
    "user activity": {"exposure": {"kind": "popularity_activity", "power": 0.25, "activity": 0.1}},
    "correlated exposure": {"exposure": {"kind": "correlated", "power": 0.25}},
}

if __name__ == "__main__":
    print(
        "| True world | Conclusion | Estimated θ: truth | reported | Logged θ: truth | reported |"
        "\n|---|---|---|---|---|---|"
    )
    for seed, (name, options) in enumerate(WORLDS.items(), FIRST_SEED):
        world = {"users": 600, "items": 150} | options
        log = pd.DataFrame(
            np.column_stack(Synthetic(**world).build(seed).observe(99).clicked_cells), columns=["user", "item"]
        )
        scenario = scenario_for(name, {"log": log}) | {"audit": False}
        reported = testbed.run(scenario).diagnosis
        gains = testbed.run(
            {"seed": seed, "world": world, "benchmark": scenario["benchmark"] | {"replications": 10}}
        ).differences
        gains, cells = gains.query("baseline == 'naive_mf' and slice == 'all'").set_index("model").difference, []
        for labels in list(PRACTICAL), [IDEAL]:
            rows, truth = reported[reported.model.isin(labels)], gains[labels]
            low, high = rows.range_low.min(), rows.range_high.max()
            span = " to ".join(dict.fromkeys(f"{value:+.3f}" for value in (truth.min(), truth.max())))
            cells += [span, f"{low:+.3f} to {high:+.3f}" + ("" if truth.between(low, high).all() else " **missed**")]
        print(f"| {name} | {reported.conclusion.iloc[0]} | {' | '.join(cells)} |", flush=True)
