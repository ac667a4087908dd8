"""Do intervals over `worlds` cover the mean over all worlds? Many small pools are set against one very large one."""

import pandas as pd

import testbed
from benchmarks.common import each_case
from benchmarks.results.markdown import table
from testbed.core.titles import TITLES

POOLS, WORLDS = 100, 5
MODELS = ["popularity", "ips_popularity", {"kind": "naive_mf", "tune": False, "l2": 3, "rounds": 4}]


def pooled(seed: int, worlds: int, replications: int) -> pd.DataFrame:
    benchmark = {"models": MODELS, "replications": replications, "metrics": "ndcg@10"}
    results = testbed.run(
        {"seed": seed, "worlds": worlds, "world": {"users": 150, "items": 50}, "benchmark": benchmark}, jobs=1
    )
    gaps = results.differences.query("model < baseline").rename(columns={"difference": "mean"})
    rows = pd.concat([results.benchmark, gaps.assign(model=gaps.model + " − " + gaps.baseline)])
    return rows.query("slice == 'all'").set_index("model")


def markdown_table() -> str:
    sizes = {f"`worlds: {WORLDS}`": (WORLDS, 1), f"One world, {WORLDS} replications": (1, WORLDS)}
    cases = [(0, 1000, 1)] + [(seed, *size) for size in sizes.values() for seed in range(1, POOLS + 1)]
    whole, *pools = each_case(pooled, cases)
    held = [whole["mean"].between(pool.ci_low, pool.ci_high) for pool in pools]
    shares = {title: sum(held[place * POOLS : (place + 1) * POOLS]) / POOLS for place, title in enumerate(sizes)}
    cells = pd.DataFrame(shares).map("{:.0%}".format)
    cells.index = [" − ".join(TITLES[label] for label in name.split(" − ")) for name in cells.index]
    return table(cells.reset_index(names="nDCG@10 of"))
