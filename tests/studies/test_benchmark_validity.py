"""A benchmark names a winner only where its data can, and each cure that it offers leads to the right one."""

import numpy as np
import pandas as pd
import pytest
from helpers import run
from scipy import sparse
from scipy.special import expit

from testbed import InputError
from testbed.data.cells import Listed, Stored
from testbed.models import Model
from testbed.models.fitted import Learned
from testbed.protocols.validity import GUESSED_THETA, NOT_RANDOM, OWN_SLATES, TOO_SMALL, imply_too_much, looks_random
from testbed.studies.benchmark.comparison import NO_INTERVAL, NOT_CORRECTED, OUTSIDE_SCORES
from testbed.studies.benchmark.report.tables import score_tables
from testbed.studies.benchmark.result import BenchmarkResult
from testbed.worlds import Synthetic

USERS, ITEMS = 700, 50
DISCOUNTS = 1 / np.log2(np.arange(10) + 2)


def tastes(generator, users=USERS):
    return expit(generator.normal(size=(users, 2)) @ generator.normal(size=(2, ITEMS)) - 1)


def shown(generator, gamma, theta):
    theta = np.broadcast_to(theta, gamma.shape)
    users, items = np.nonzero(generator.random(gamma.shape) < theta)
    clicks = generator.random(len(users)) < gamma[users, items]
    return pd.DataFrame({"user": users, "item": items, "click": clicks * 1, "propensity": theta[users, items]})


def scores(label, matrix):
    users, items = np.indices(matrix.shape).reshape(2, -1)
    table = pd.DataFrame({"user": users, "item": items, "score": matrix.ravel()})
    return {"kind": "scores", "label": label, "path": table}


def benchmark(data, models, metrics):
    return run({"data": data, "benchmark": {"models": models, "metrics": metrics, "replications": 2}})


def pair(results, model, baseline, metric):
    rows = results.differences.query("slice == 'all' and metric == @metric")
    (row,) = rows[(rows.model == model) & (rows.baseline == baseline)].itertuples()
    return row


def assert_no_winner(results, cause):
    assert set(zip(results.differences.verdict, results.differences.withheld, strict=True)) == {("", cause)}
    assert cause[1:].partition(". ")[0] in results.answer
    assert cause[1:] in results.findings[0].note
    assert not any(table.bold or table.marks for table in score_tables(BenchmarkResult(results._run), "all"))
    assert {each.verdict for each in results.findings}.isdisjoint({"better", "worse", "unclear", "no gain"})


def test_a_test_from_the_policy_names_no_winner_and_a_random_one_the_right_one():
    generator = np.random.default_rng(1)
    gamma, theta = tastes(generator), np.arange(1, ITEMS + 1) ** -0.9
    is_head = np.arange(ITEMS) < 14
    noise = generator.uniform(0, 0.7, gamma.shape)
    models = [scores("head", np.where(is_head, gamma, noise)), scores("tail", np.where(is_head, noise, gamma))]
    train, test, random = (
        shown(generator, gamma, chance).drop(columns="propensity") for chance in (theta, theta, theta.mean())
    )
    results = benchmark({"train": train, "test": test}, models, "ndcg@3")
    assert pair(results, "head", "tail", "ndcg@3").ci_low > 0
    assert_no_winner(results, NOT_RANDOM)
    in_slates = random.assign(position=random.groupby("user").cumcount() + 1)
    assert_no_winner(benchmark({"train": train, "test": in_slates}, models, "ndcg@3"), NOT_RANDOM)
    for cure in {"test": random}, {"test": in_slates, "candidates": "test"}, {"test": in_slates.assign(random=1)}:
        assert pair(benchmark({"train": train} | cure, models, "ndcg@3"), "tail", "head", "ndcg@3").verdict == "better"


def exposures(generator, gamma):
    pool = np.arange(ITEMS) < ITEMS / 2
    random = {"uniform": 0.1, "thin": 0.002, "by user": generator.uniform(0, 0.3, (USERS, 1)), "of a pool": 0.2 * pool}
    chosen = {
        "by popularity": np.arange(1, ITEMS + 1) ** -0.5 / 2,
        "by taste": 0.1 * gamma / gamma.mean(axis=0),
        "by a policy of its own for each user": np.where(generator.random(gamma.shape) < 0.1, 0.7, 0.02),
    }
    return random, chosen


@pytest.mark.parametrize("seed", range(5))
def test_random_rows_look_random_and_chosen_ones_do_not(seed):
    generator = np.random.default_rng(seed)
    gamma = tastes(generator)
    random, chosen = exposures(generator, gamma)

    def drawn(chance):
        return sparse.csr_array((generator.random(gamma.shape) < chance) * np.float32(1))

    for name, theta in chosen.items():
        clicks = drawn(theta * gamma)
        assert not looks_random(drawn(theta), clicks), name
        assert [kind for kind, even in random.items() if not looks_random(drawn(even), clicks)] == []


def test_guessed_propensities_name_no_winner_and_logged_ones_the_right_one():
    generator = np.random.default_rng(2)
    gamma = np.tile(generator.beta(2, 5, ITEMS), (3 * USERS, 1))
    theta = generator.permutation(np.arange(1, ITEMS + 1) ** -0.9)
    train, test = (shown(generator, gamma, theta).query("click == 1").drop(columns="click") for _ in range(2))
    models = [scores("gamma", gamma)]
    guessed = benchmark({"train": train[["user", "item"]], "test": test[["user", "item"]]}, models, "dcg@10")
    assert pair(guessed, "popularity", "gamma", "ips_dcg@10").ci_low > 0
    assert_no_winner(guessed, GUESSED_THETA)
    logged = benchmark({"train": train, "test": test}, models, ["ndcg@10", "map@10"])
    assert pair(logged, "gamma", "popularity", "ips_dcg@10").verdict == "better"
    assert "ips_ndcg@10" not in set(logged.benchmark.metric)
    for metric in "naive_dcg@10", "snips_ndcg@10", "naive_map@10":
        assert pair(logged, "popularity", "gamma", metric).withheld == NOT_CORRECTED


@pytest.fixture(scope="module")
def slates():
    """Random slates of four, with the chance of an item in its slot, and the DCG@10 of the best order."""
    generator = np.random.default_rng(3)
    gamma = np.linspace(0.6, 0.05, 20)
    items = generator.random((12_000, 20)).argsort(axis=1)[:, :4].ravel()
    requests, slots = np.divmod(np.arange(len(items)), 4)
    clicks = generator.random(len(items)) < gamma[items] / (slots + 1)
    rows = {"request": requests, "user": requests % 300, "item": items, "position": slots + 1, "click": clicks * 1}
    return pd.DataFrame(rows).assign(propensity=1 / 20), gamma[:10] @ DISCOUNTS


def test_propensities_of_a_slot_weigh_nothing_until_they_are_read_so(slates):
    log, truth = slates
    results = benchmark({"train": log}, "popularity", "dcg@10")
    assert_no_winner(results, TOO_SMALL)
    for table, column in (results.benchmark, "mean"), (results.benchmark_runs, "value"):
        assert set(table.dropna(subset=column).metric) == {"naive_dcg@10"}
    with pytest.raises(InputError, match="propensity_of: slot"):
        benchmark({"train": log}, "ips_popularity", "dcg@10")
    cured = benchmark({"train": log, "propensity_of": "slot"}, "ips_popularity", "dcg@10")
    row = cured.benchmark.query("model == 'ips_popularity' and metric == 'ips_dcg@10' and slice == 'all'").iloc[0]
    assert row.ci_low < truth < row.ci_high < 1.3 * truth
    assert pair(cured, "ips_popularity", "random", "ips_dcg@10").verdict == "better"
    without = benchmark({"train": log, "columns": {"propensity": "none"}}, "ips_popularity", "dcg@10")
    assert_no_winner(without, GUESSED_THETA)


def test_propensities_of_one_request_do_not_weigh_merged_pairs(slates):
    log = slates[0][["user", "item", "click"]].assign(propensity=4 / 20)
    results = benchmark({"train": log, "repeats": "merge"}, "popularity", "dcg@10")
    assert_no_winner(results, TOO_SMALL)
    assert results.benchmark.query("metric == 'ips_dcg@10'")["mean"].isna().all()


def test_a_policys_own_slates_name_no_winner(slates):
    log = slates[0].drop(columns="propensity").assign(time=slates[0].request)
    assert_no_winner(benchmark({"train": log, "candidates": "request"}, "popularity", "ndcg@3"), OWN_SLATES)
    cured = benchmark({"train": log.assign(random=1)}, "popularity", "ndcg@3")
    assert pair(cured, "popularity", "random", "ndcg@3").verdict == "better"


@pytest.mark.parametrize("exposure", [{"power": 1.2}, {"kind": "log_uniform"}, {"kind": "uniform", "level": 0.01}])
def test_true_propensities_pass_their_check_though_most_users_are_missing(exposure):
    world = Synthetic(users=4000, items=40, relevance={"mean": 0.8}, exposure=exposure).build()
    clicks, theta = world.observe().clicks, world.theta()
    listed = np.diff(clicks.indptr) > 0
    assert not imply_too_much(clicks[listed], Stored(theta[listed]))
    assert imply_too_much(clicks[listed], Stored(theta[listed] / 4))
    assert not imply_too_much(sparse.csr_array((3, 2)), Listed(np.zeros(0, int), np.zeros(0), np.ones(2)))


def test_a_file_of_scores_in_a_world_gets_no_verdict_and_the_other_models_do():
    models = ["random", "ips_popularity", {"kind": "scores", "path": np.ones((200, 20))}]
    results = run({"world": {"users": 200, "items": 20}, "benchmark": {"models": models, "metrics": "ndcg@3"}})
    assert pair(results, "ips_popularity", "random", "ndcg@3").verdict == "better"
    assert pair(results, "ips_popularity", "scores", "ndcg@3").withheld == OUTSIDE_SCORES


def test_one_replication_gives_no_verdict():
    options = {"models": ["random", "popularity"], "replications": 1}
    assert_no_winner(run({"world": {"users": 50, "items": 20}, "benchmark": options}), NO_INTERVAL)


class Constant(Model):
    logit: float
    diverges_with_odd_clicks: bool = False

    def learn(self, observed, seed):
        diverged = self.diverges_with_odd_clicks and observed.clicks.nnz % 2 == 1
        return Learned(Stored(np.full((1, observed.shape[1]), self.logit)), logits=True, diverged=diverged)


def test_a_model_with_one_diverged_fit_has_no_mean():
    models = [Constant(label="sound", logit=0), Constant(label="runs away", logit=0, diverges_with_odd_clicks=True)]
    results = run({"world": {"users": 50, "items": 20}, "benchmark": {"models": models, "replications": 6}})
    assert 0 < (results.fits.status == "diverged").sum() < 6
    assert set(results.benchmark.dropna(subset="mean").model) == set(results.model_error.model) == {"sound"}
    assert "differences" not in results
    runs = results.benchmark_runs.merge(results.fits)
    assert runs.value.isna().equals(runs.status == "diverged")


@pytest.mark.parametrize("metric", ["log_loss", "mse"])
def test_errors_in_a_world_are_least_at_the_true_relevance(metric):
    """Most relevant cells are clicked, so the unclicked ones alone would favour the low prediction."""
    gamma = np.tile([0.95, 0.05], (60, 5))
    world = {"kind": "arrays", "theta": np.ones(gamma.shape), "gamma": gamma}
    models = [Constant(label="right", logit=0), Constant(label="low", logit=-2)]
    results = run({"world": world, "benchmark": {"models": models, "metrics": metric, "replications": 2}})
    low = expit(-2)
    expected = {"log_loss": [np.log(2), -np.log(low * (1 - low)) / 2], "mse": [0.25, (low**2 + (1 - low) ** 2) / 2]}
    assert list(results.benchmark.query("slice == 'all'")["mean"]) == pytest.approx(expected[metric])
    assert pair(results, "right", "low", metric).verdict == "better"
