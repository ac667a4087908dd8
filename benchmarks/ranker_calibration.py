"""Is `testbed evaluate` right on logs with quirks? Two simulators make logs whose true values are known."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa

import testbed
from benchmarks import second_simulator
from benchmarks.common import each_case
from benchmarks.results.markdown import table
from benchmarks.second_simulator import Case
from testbed.core.seeds import Seed
from testbed.studies.evaluate.valuation import POLICY, Scope
from testbed.worlds import Synthetic
from testbed.worlds.predictions import NoisyTruth
from testbed.worlds.traffic import Visits

# The method was designed on seeds below this.
FIRST_SEED = 1000
LOGS = 60
LISTED = 20
BREAKING = {"lifetime", "stop", "fatigue", "beyond pool", "undeclared pool"}


def ranked_world(seed: int) -> Case:
    """A ranked world with a random mix of its quirks, logged in a random one of the ways that we read."""
    generator = np.random.default_rng(seed)

    def between(low: float, high: float) -> float:
        return float(np.exp(generator.uniform(np.log(low), np.log(high))))

    def some(options: dict[str, tuple[float, object]]) -> dict[str, object]:
        return {name: value for name, (chance, value) in options.items() if generator.random() < chance}

    items, k = round(between(40, 5000)), int(generator.integers(3, 11))
    policy = some({"candidates": (0.3, round(between(25, min(items, 300)))), "bucket": (0.2, between(0.1, 0.5))})
    traffic = some(
        {
            "activity": (0.4, between(0.3, 1)),
            "shortest": (0.35, 2),
            "drift": (0.4, between(0.3, 1.5)),
            "inserted": (0.2, True),
            "lifetime": (0.12, between(0.3, 0.8)),
            "stop": (0.12, min(between(0.3, 2), 1)),
            "fatigue": (0.12, min(between(0.3, 2), 1)),
        }
    )
    quirks = [*policy, *traffic]
    exploration = min(between(0.03, 0.3) / policy.get("bucket", 1) * (3 if "inserted" in traffic else 1), 0.8)
    policy |= {"kind": "ranked", "k": k, "exploration": exploration, "examination": generator.uniform(0, 1)}
    policy |= {"noise": between(0.5, 2), "power": generator.uniform(0, 0.5), "traffic": traffic}
    requests = round(between(2e5, 2e6) / k)
    users = min(round(requests / between(5, 50)), 5_000_000 // items)
    recipe = Synthetic(users=users, items=items, relevance={"mean": between(0.02, 0.2)}, exposure=policy)
    world = recipe.build(seed)
    visits = Visits(world, recipe.exposure, round(requests / users))
    log = pa.concat_tables(visits.log(Seed(seed))).to_pandas()

    logged = generator.choice(["request", "slot", "none"], p=[0.55, 0.1, 0.35])
    by_slot = log.pop("slot_propensity")
    log = log.assign(propensity=by_slot) if logged == "slot" else log.drop(columns=["propensity"] * (logged == "none"))
    if generator.random() < (0.3 if logged == "none" else 0.8):
        del log["candidate_count"]
        quirks += ["undeclared pool"] * (
            "candidates" in policy and (logged == "none" or (logged == "slot" and "inserted" in traffic))
        )
    quirks += ["beyond pool"] * ("candidates" in policy and generator.random() < 0.2)

    everyone = np.ones((1, 1), bool)
    pools = world.stack(lambda block: block.reach.pools if block.reach else everyone) > 0
    in_bucket = world.stack(lambda block: block.reach.exploration[:, None] if block.reach else everyone)[:, 0] > 0
    rankers = {}
    earned = {}
    noise = between(0.5, 2)
    for label, error in zip("ab", generator.permutation([noise, noise * between(1.001, 2)]), strict=True):
        scores = NoisyTruth(noise=error).whole(world)
        best = np.argsort(-np.where(pools | ("beyond pool" in quirks), scores, -1))[:, :LISTED]
        rankers[label] = pd.DataFrame(
            {"user": np.repeat(range(users), LISTED), "item": best.ravel(), "score": np.tile(-np.arange(LISTED), users)}
        )
        earned[label] = visits.earnings(scores, Seed(seed))
    earned[POLICY] = visits.earnings(None, Seed(seed))
    counts = visits.requests_by_user()
    truth = {label: clicks.sum() / counts.sum() for label, clicks in earned.items()}
    truth_in_bucket = {label: clicks[in_bucket].sum() / counts[in_bucket].sum() for label, clicks in earned.items()}
    if "beyond pool" in quirks:
        # The world cannot show such a ranker's items, so any figure for it counts as a miss.
        truth = truth_in_bucket = dict.fromkeys(truth, np.nan)
    options = {"propensity_of": "slot"} if logged == "slot" else {}
    return Case(log, rankers, truth, truth_in_bucket, [*quirks, f"logs {logged}"], not BREAKING & set(quirks), options)


SIMULATORS = {"The `ranked` world": ranked_world, "The second simulator": second_simulator.simulate}


def trial(simulator: str, seed: int) -> dict:
    warnings.simplefilter("ignore")
    case = SIMULATORS[simulator](seed)
    results = testbed.evaluate(case.log, case.rankers, **case.options)
    assert not results.problems, (simulator, seed, results.problems)
    given = results.ranker_value.dropna(subset="clicks")
    # A narrower answer is held to the narrower truth, and one that claims all requests to the whole.
    scope = results.logging_policy.scope.item()
    truth = pd.Series(case.truth if scope == Scope.ALL else case.truth_in_bucket).rename({"policy": POLICY})
    gaps = results.get("ranker_differences", pd.DataFrame(columns=["ranker", "baseline", "difference", "verdict"]))
    true_gaps = (gaps.ranker.map(truth) - gaps.baseline.map(truth)).astype(float)
    is_clear = gaps.verdict.isin(["better", "worse"])
    return {
        "simulator": simulator,
        "seed": seed,
        "quirks": case.quirks,
        "meets": case.meets_assumptions,
        "answered": len(given) == len(case.rankers),
        "withheld": sorted(set(results.ranker_value.withheld) - {""}),
        "scope": scope,
        "values": len(given),
        "values held": given.ranker.map(truth).astype(float).between(given.ci_low, given.ci_high).sum(),
        "gaps": len(gaps),
        "gaps held": true_gaps.between(gaps.ci_low, gaps.ci_high).sum() if len(gaps) else 0,
        "clear": is_clear.sum(),
        "wrong": (is_clear & ~(true_gaps * gaps.difference > 0)).sum(),
        "margin": ((given.ci_high - given.ci_low) / 2 / given.clicks).mean(),
    }


def trials(seeds: range) -> pd.DataFrame:
    return pd.DataFrame(each_case(trial, [(simulator, seed) for seed in seeds for simulator in SIMULATORS]))


def summary(found: pd.DataFrame) -> str:
    def share(part: pd.Series, whole: int) -> str:
        return f"{part.sum() / max(whole, 1):.0%} of {whole}"

    columns = {
        simulator: {
            "Logs": len(logs),
            "Answered, of those that meet the assumptions": share(logs.answered & logs.meets, logs.meets.sum()),
            "Answered, of the others": share(logs.answered & ~logs.meets, (~logs.meets).sum()),
            "Intervals of values that hold the truth": share(logs["values held"], logs["values"].sum()),
            "Intervals of differences that hold it": share(logs["gaps held"], logs.gaps.sum()),
            "Clear differences with the wrong sign": f"{logs.wrong.sum()} of {logs.clear.sum()}",
            "Median margin of a value": f"±{logs.margin.median():.0%}",
        }
        for simulator, logs in found.groupby("simulator", sort=False)
    }
    return table(pd.DataFrame(columns).rename_axis("Simulator").reset_index())


def markdown_table() -> str:
    return summary(trials(range(FIRST_SEED, FIRST_SEED + LOGS)))
