"""Overrides that shrink each shipped scenario to a size fit for tests."""

SMALL_MODELS = {"benchmark.replications": 2, "world.users": 30, "world.items": 30}
SMALL_LOOP = {"world.users": 20, "world.items": 20, "feedback.rounds": 2, "feedback.replications": 1}
ONE_TRIAL = {f"benchmark.models.{kind}.trials": 1 for kind in ("wmf", "expomf")}
NEAR_ONE = {"benchmark.models.Bayes MF with θ near 1.steps": 20}
SMALL = {
    "quickstart": ONE_TRIAL
    | {
        "world.users": 150,
        "world.items": 60,
        "benchmark.replications": 1,
        "world.exposure.power": 0.5,
        "benchmark.models.ceiling.steps": 400,
    },
    "clipping": {"world.users": 200},
    "wrong_propensities": {"world.users": 100, "world.items": 60, "audit.replications": 1000, "audit.margin": 0.02},
    "confounding": {"world.users": 100},
    "click_noise": {"world.users": 150},
    "no_support": {"world.users": 100},
    "slates": {"world.users": 150},
    "pairwise": {"world.users": 100, "world.items": 30},
    "offline_metrics": {
        "world.users": 150,
        "metric_audit.metrics": "dcg@10",
        "metric_audit.replications": 1000,
        "metric_audit.margin": 0.03,
    },
    "held_out_clicks": {
        "world.users": 200,
        "world.items": 30,
        "metric_audit.replications": 400,
        "metric_audit.margin": 0.05,
    },
    "doubly_robust": {
        "world.users": 300,
        "world.items": 30,
        "audit.margin": 0.02,
        "sweep.audit.estimators.dr.imputation.shift": [0, 1],
    },
    "position_bias": {
        "world.users": 300,
        "audit.margin": 0.05,
        "audit.replications": 300,
        "sweep.world.exposure.k": [40, 10],
    },
    "same_draw": {"audit.replications": 600, "audit.margin": 0.05},
    "feedback": SMALL_LOOP,
    "feedback_worlds": SMALL_LOOP | {"worlds": 2, "sweep.feedback.exploration": [0, 0.1]},
    "feedback_repeats": SMALL_LOOP | {"worlds": 2},
    "break_even": {"sweep.world.users": [3, 100], "sweep.world.exposure.power": [0.75, 2]},
    "model_clipping": SMALL_MODELS | {"sweep.benchmark.models.clipped_relmf.floor": [0.05, 1]},
    "regimes": SMALL_MODELS
    | {"worlds": 2, "benchmark.replications": 1, "benchmark.models": {"kind": "ceiling", "steps": 600}},
    "taste_only": SMALL_MODELS
    | ONE_TRIAL
    | {"benchmark.models.ceiling.steps": 600, "benchmark.models.bayes_mf.steps": 20},
    "likelihood_mf": SMALL_MODELS
    | {"worlds": 2, "report": {}, "benchmark.models": {"kind": "likelihood_mf", "trials": 1}},
    "semi_synthetic": {"benchmark.replications": 1, "sweep.world.power": [0.5, 2]},
    "coat": ONE_TRIAL | {"benchmark.replications": 1, "benchmark.models.bayes_mf.steps": 20} | NEAR_ONE,
    "coat_sample": {"benchmark.replications": 1},
    "random_sample": SMALL_MODELS | {"benchmark.models.relmf.propensity.share": 0.2},
    "coat_ratings": {"benchmark.replications": 1},
    "coat_binary": {"benchmark.replications": 1},
    "kuairec": {"benchmark.replications": 1, "benchmark.models.wmf.trials": 1}
    | {"benchmark.models.Rel-MF, random sample.propensity.share": 0.2},
    "real_relevance": SMALL_MODELS
    | {"world.users": 20, "benchmark.models": "ips_popularity", "sweep.world.exposure": ["uniform", "log_uniform"]},
    "naive_bayes": {"world.users": 60, "world.items": 30, "audit.replications": 100},
    "networks": SMALL_MODELS
    | {"worlds": 2, "report": {}, "benchmark.models": {"kind": "neural", "trials": 1, "rounds": 2}},
    "coat_joint": {"benchmark.replications": 1, "sweep.data.keep_repeated": [True]}
    | {f"benchmark.models.{kind}.trials": 1 for kind in ("dr_jl", "mrdr")},
    "coat_published": {"benchmark.replications": 2},
    "yahoo_r3": ONE_TRIAL | {"benchmark.replications": 1},
}
