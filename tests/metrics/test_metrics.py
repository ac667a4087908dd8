from itertools import permutations

import numpy as np
import pytest
import pytrec_eval
from helpers import rating_matrices, run, triples
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

from testbed.core.intervals import interval
from testbed.core.seeds import Seed
from testbed.metrics.lists import top_items
from testbed.metrics.names import BY_GAIN, Metric, UserMetric
from testbed.metrics.ranking import Ranking, rank_credit, rank_ranges
from testbed.models import RelMF
from testbed.protocols.scoring import rare_items
from testbed.studies.benchmark.result import BenchmarkResult
from testbed.worlds import Synthetic


def literal(measure, gains, k):
    def dcg(order):
        return sum(gain / np.log2(rank + 2) for rank, gain in enumerate(order[:k]))

    precision = sum(gain * (1 + sum(gains[:rank])) / (rank + 1) for rank, gain in enumerate(gains[:k]))
    values = {"dcg": dcg(gains), "ndcg": dcg(gains) / dcg(sorted(gains, reverse=True))}
    values["f1"] = 2 / (k / sum(gains[:k]) + sum(gains) / sum(gains[:k])) if sum(gains[:k]) else 0
    return (
        values | {"precision": sum(gains[:k]) / k, "recall": sum(gains[:k]) / sum(gains), "map": precision / sum(gains)}
    )[measure]


@pytest.mark.parametrize("k", [1, 5, 100])
@pytest.mark.parametrize(("measure", "theirs"), [("ndcg", "ndcg_cut"), ("recall", "recall"), ("map", "map_cut")])
def test_agrees_with_trec_eval(measure, theirs, k):
    scores, gains, candidates = np.random.default_rng(0).random((3, 40, 30))
    gains, candidates = gains < 0.3, candidates < 0.8

    def by_user(values, kind):
        return {str(u): {str(i): kind(values[u, i]) for i in np.flatnonzero(candidates[u])} for u in range(40)}

    expected = pytrec_eval.RelevanceEvaluator(by_user(gains, int), {f"{theirs}.{k}"}).evaluate(by_user(scores, float))
    ours = Ranking(scores, gains, candidates, k).per_user(Metric(measure, k))
    assert ours == pytest.approx([expected[str(user)][f"{theirs}_{k}"] for user in range(40)])


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(0.01, 1)), min_size=1, max_size=6), st.integers(1, 7))
def test_ties_get_the_average_over_all_their_orders(items, k):
    scores, gains = np.array(items).T[:, None, :]
    orders = [[gain for _, gain in order] for order in permutations(items) if all(np.diff([s for s, _ in order]) <= 0)]
    ranking = Ranking(scores, gains, np.ones(scores.shape, bool), k)
    for measure in BY_GAIN:
        expected = np.mean([literal(measure, order, k) for order in orders])
        assert ranking.per_user(Metric(measure, k)) == pytest.approx([expected])
        if measure == "dcg":
            assert (rank_credit(scores, Metric("dcg", k)) * gains).sum() == pytest.approx(expected)


def test_the_papers_convention():
    gains = np.array([[0, 1, 1, 0], [0, 0, 0, 0]])
    ranking = Ranking(np.array([[4, 3, 2, 1]]), gains, np.ones((2, 4), bool), 3, "saito2020")
    assert ranking.per_user(Metric("dcg", 3)) == pytest.approx([1.001 + 1 / np.log2(3), 0.002 + 0.001 / np.log2(3)])
    assert ranking.per_user(Metric("recall", 3)) == pytest.approx([2.001 / 2.002, 0.75])
    assert ranking.per_user(Metric("map", 3)) == pytest.approx([1.001 / 2 + 2.001 / 3, 0])
    assert rare_items(np.array([500, 501]), "saito2020").tolist() == [True, False]


def test_rare_items_keep_ties_together():
    assert rare_items(np.array([9, 1, 5, 1, 1, 7, 8, 2]), "standard").tolist() == [0, 1, 0, 1, 1, 0, 0, 1]
    assert rare_items(np.array([3, 1, 1, 1]), "standard").tolist() == [0, 1, 1, 1]


def test_intervals_cover_users_as_well_as_seeds():
    generator, covered = np.random.default_rng(0), []
    for _ in range(400):
        values = generator.normal(size=40) + generator.normal(0, 0.1, (5, 1)) + generator.normal(0, 0.3, (5, 40))
        both, seeds_only = interval(values.mean(axis=1), values), interval(values.mean(axis=1), None)
        covered.append([found.ci_low < 0 < found.ci_high for found in (both, seeds_only)])
    with_users, without = np.mean(covered, axis=0)
    assert without < 0.7
    assert 0.92 < with_users < 0.99


def test_auc_and_precision_are_their_definitions():
    generator = np.random.default_rng(0)
    scores, gains = generator.integers(4, size=(5, 9)).astype(float), generator.random((5, 9))
    candidates = generator.random((5, 9)) < 0.8
    ranking = Ranking(scores, gains, candidates, 3)
    for user, kept in enumerate(candidates):
        own, gain = scores[user, kept], gains[user, kept]
        weights = np.outer(gain, 1 - gain) * (1 - np.eye(len(own)))
        right = (np.sign(own[:, None] - own) + 1) / 2
        assert ranking.per_user(Metric("auc"))[user] == pytest.approx(np.average(right, weights=weights))
        tops = [gain[np.lexsort((generator.random(len(own)), -own))[:3]].mean() for _ in range(2000)]
        assert ranking.per_user(Metric("precision", 3))[user] == pytest.approx(np.mean(tops), abs=0.02)


def test_top_items_are_sorted_and_ties_favour_no_column():
    scores = np.random.default_rng(0).normal(size=(50, 20))
    assert np.array_equal(top_items(scores, 7, np.random.default_rng(0)), np.argsort(-scores)[:, :7])
    tied = top_items(np.tile([1, 0, 0, 0, -np.inf], (3000, 1)), 5, np.random.default_rng(0))
    assert (set(tied[:, 0]), set(tied[:, 4])) == ({0}, {-1})
    assert np.bincount(tied[:, 1])[1:] == pytest.approx([1000] * 3, abs=90)


class Miss(UserMetric):
    lower_is_better: bool = True

    def of_user(self, scores, gains):
        return 1 - gains[scores == scores.max()].mean()


def test_metrics_of_the_lists_and_ones_own_in_a_benchmark():
    metrics = [Miss(label="miss"), "precision@1", "coverage@4", "gini@4", "popularity@4"]
    world = {"users": 60, "items": 40, "relevance": {"quality": 3}, "exposure": {"kind": "uniform", "level": 0.2}}
    model = RelMF(rounds=2, tune=False)
    results = run({"world": world, "benchmark": {"models": [model, "random"], "metrics": metrics, "replications": 1}})
    seed = Seed(0, ("benchmark", 0))
    observed = Synthetic(**world).build().observe(seed)
    clicks = observed.clicks.toarray()
    lists = np.argsort(np.where(clicks, np.inf, -model.fit(observed, seed).scores()))[:, :4]
    times = np.bincount(lists.ravel(), minlength=40)
    miss, precision, *of_lists = results.benchmark.query("slice == 'all' and model == 'relmf'")["mean"]
    assert miss == pytest.approx(1 - precision)
    assert of_lists == pytest.approx(
        [
            np.mean(times > 0),
            np.abs(times[:, None] - times).mean() / (2 * times.mean()),
            clicks.sum(axis=0)[lists].mean(),
        ]
    )
    assert BenchmarkResult(results._run).ranking[0] == "relmf"


def test_every_metric_is_reported_on_held_out_clicks(tmp_path, svg_only):
    metrics = ["precision@3", "auc", "gini@3", "popularity@50", Miss(label="a/b")]
    data = {"train": triples(rating_matrices()[0]), "threshold": 3}
    results = run({"data": data, "benchmark": {"models": "ease", "metrics": metrics, "replications": 2}}, out=tmp_path)
    names = ["naive_precision@3", "ips_precision@3", "naive_auc", "gini@3", "popularity@50", "naive_a/b"]
    assert list(results.benchmark.metric.unique()) == names
    assert results.benchmark.ci_low.notna().all()


@pytest.mark.parametrize("items", [1, 2, 30])
def test_the_ranks_of_ties_are_those_of_scipy(items):
    values = np.random.default_rng(0).choice([-np.inf, -1, -0.0, 0, 0.5, 2, np.inf], (50, items))
    assert np.array_equal(rank_ranges(values), [rankdata(values, method, axis=1) for method in ("min", "max")])
