"""Do intervals over `worlds` cover the mean over all worlds? Many small pools are set against one very large one."""

import pandas as pd

import testbed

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


if __name__ == "__main__":
    truth, shares = pooled(0, 1000, 1)["mean"], {}
    for title, sizes in {f"`worlds: {WORLDS}`": (WORLDS, 1), f"One world, {WORLDS} replications": (1, WORLDS)}.items():
        pools = (pooled(seed, *sizes) for seed in range(1, POOLS + 1))
        shares[title] = sum(truth.between(rows.ci_low, rows.ci_high) for rows in pools) / POOLS
    print(pd.DataFrame(shares).to_string())
