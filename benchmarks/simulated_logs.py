"""Simulate a log, run the real-data path on it, and set each figure beside the truth that the world knows."""

import numpy as np
import pandas as pd

import testbed
from testbed.core.seeds import Seed
from testbed.protocols import dataset
from testbed.protocols.log_protocols import protocol_of
from testbed.scenario.sweep import load


def log_of(world, seed):
    """A row for each click, with its true propensity."""
    users, items = world.observe(seed).clicked_cells
    return pd.DataFrame({"user": users, "item": items, "propensity": world.theta()[users, items]})


def true_metrics(scores, gain, candidates):
    """DCG@10 and pooled recall@10 by the literal formulas. Tied items share their mean gain."""
    dcg = hits = 0.0
    for own, gains, allowed in zip(scores, gain, candidates, strict=True):
        _, level, size = np.unique(-own[allowed], return_inverse=True, return_counts=True)
        top = np.repeat(np.bincount(level, gains[allowed]) / size, size)[:10]
        dcg, hits = dcg + (top / np.log2(np.arange(len(top)) + 2)).sum(), hits + top.sum()
    return {"ips_dcg@10": dcg / len(scores), "ips_recall@10": hits / gain[candidates].sum()}


def judged(world, seed, models, replications=3, test_file=False):
    """The `benchmark` and `differences` tables' IPS rows for all items, each with a column `truth`."""
    data = {"train": log_of(world, 2 * seed)}
    if test_file:
        # In a sparse world, many who click in the test have no click in training.
        data |= {"test": log_of(world, 2 * seed + 1), "cold_start": True}
    benchmark = {"models": models, "replications": replications, "metrics": ["dcg@10", "recall@10"]}
    scenario = {"data": data, "benchmark": benchmark}
    results = testbed.run(scenario, jobs=1)
    parsed, truths = load(scenario).points[0].scenario, []
    for replication in range(replications):
        stream = Seed(0, ("benchmark", replication))
        training = protocol_of(dataset.load(parsed.data)).split(stream).observed
        cells = np.ix_(training.user_ids.astype(int), training.item_ids.astype(int))
        gain, candidates = world.gamma()[cells], training.clicks.toarray() == 0
        users = ~candidates.all(axis=1)
        if not test_file:
            seen = (1 - parsed.data.test_share) * world.theta()[cells]
            gain = gain * (1 - seen) / (1 - seen * gain)
        for model in parsed.studies["benchmark"].models:
            scores = model.fit(training, stream).scores()
            metrics = true_metrics(scores[users], gain[users], candidates[users])
            truths += [{"model": model.name, "metric": name, "truth": value} for name, value in metrics.items()]
    truth = pd.DataFrame(truths).groupby(["model", "metric"], as_index=False).mean()
    scores = results.benchmark.query("slice == 'all'").merge(truth)
    gaps = results.differences.query("slice == 'all'").merge(truth)
    gaps = gaps.merge(truth.rename(columns={"model": "baseline", "truth": "baseline_truth"}))
    return scores, gaps.assign(truth=gaps.truth - gaps.baseline_truth).query("model < baseline")
