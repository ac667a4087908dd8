"""A scenario whose labels could break a page, a PDF, a figure or a spreadsheet."""

LABELS = ["<script>alert(1)</script>", "$x^2", "#panic()", "50%_a&b", "=1+1", "../x", "$a$ \\frac", "_under", "NA"]
LABELS += ["a very long label that goes on and on about what this estimator does", "x" * 60]
ESTIMATORS = [{"kind": "clipped_ips", "floor": (n + 1) / 20, "label": label} for n, label in enumerate(LABELS)]
AWKWARD = {
    "name": "../<b>$x^2 #panic()",
    "world": {"users": 40, "items": 20},
    "report": {"settings": 2},
    "sweep": {"world.exposure.power": [0.5, 1], "world.relevance": ["beta", {"kind": "low_rank", "label": "=2+$2"}]},
    "audit": {"replications": 200, "losses": "log", "estimators": ["ips", *ESTIMATORS]},
    "benchmark": {
        "replications": 2,
        "models": [{"kind": "popularity", "label": "@SUM(1)"}, {"kind": "relmf", "rounds": 2, "trials": 1}],
    },
}
