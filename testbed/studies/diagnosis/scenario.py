"""The scenario that `testbed diagnose` runs."""

from typing import Any

SHARE, DRAW = "world.exposure_share", "world.draw"
METRIC = "ndcg@10"
BASELINE = "naive_mf"
# What someone with only this log can run, by label, with the clipping floor of each.
PRACTICAL = {"IPS unclipped": 0.0, "IPS floor 0.1": 0.1, "IPS floor 0.3": 0.3}
IDEAL = "IPS with true θ"
# Fewer rounds than the default, alike for every model, because a diagnosis makes 75 fits.
BUDGET = {"rounds": 8}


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
        "sweep": {SHARE: [0, 0.25, 0.5, 0.75, 1], DRAW: [0, 1, 2]},
        "report": {"settings": 3},
        "audit": {
            "replications": 500,
            "losses": "log",
            "predictions": "popularity",
            "estimators": ["naive", *({"kind": "ips"} | each for each in estimated), {"kind": "ips", "label": IDEAL}],
        },
        "benchmark": {
            "replications": 1,
            "metrics": METRIC,
            "models": [model | BUDGET for model in compared],
        },
    }
