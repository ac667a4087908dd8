from itertools import permutations

import numpy as np
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st

from testbed.evaluation.intervals import interval
from testbed.evaluation.scoring import rare_items
from testbed.metrics.names import RANKING_METRICS, Metric
from testbed.metrics.ranking import Ranking, rank_credit


def literal(measure, gains, k):
    def dcg(order):
        return sum(gain / np.log2(rank + 2) for rank, gain in enumerate(order[:k]))

    precision = sum(gain * (1 + sum(gains[:rank])) / (rank + 1) for rank, gain in enumerate(gains[:k]))
    values = {"dcg": dcg(gains), "ndcg": dcg(gains) / dcg(sorted(gains, reverse=True))}
    return (values | {"recall": sum(gains[:k]) / sum(gains), "map": precision / sum(gains)})[measure]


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
    for measure in RANKING_METRICS:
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
