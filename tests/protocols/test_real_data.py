"""The protocol on logs and rating matrices."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, rating_matrices, run, triples

from testbed import InputError
from testbed.core.seeds import Seed
from testbed.models import Model
from testbed.protocols import dataset
from testbed.protocols.log_protocols import protocol_of
from testbed.protocols.options import Data
from testbed.scenario.sweep import load

METRICS = ["ndcg@3", "dcg@3", "recall@3", "map@3"]


def log(*rows):
    return pd.DataFrame(rows, columns=["user", "item", "rating"][: len(rows[0])])


def evaluate(train, test, models="popularity", data=None, **options):
    options = {"models": models, "replications": 1, "metrics": METRICS} | options
    return run({"data": {"train": train, "test": test} | (data or {}), "benchmark": options})


def value(results, model, metric, column="mean"):
    return results.benchmark.set_index(["model", "metric", "slice"])[column][model, metric, "all"]


def assert_layouts_agree(train, test):
    scores = np.random.default_rng(0).integers(1, 10, train.shape)

    def metrics(write):
        for name, matrix in ("train", train), ("test", test), ("scores", scores):
            write(matrix, name)
        return evaluate("train", "test", {"kind": "scores", "path": "scores"}).benchmark.select_dtypes("number")

    def dense(matrix, name):
        np.savetxt(name, matrix, "%d")

    def from_zero(matrix, name):
        triples(matrix).to_csv(name, header=False, index=False)

    def from_one(matrix, name):
        triples(matrix, 1).to_csv(name, sep="\t", header=False, index=False)

    def shuffled_text(matrix, name):
        table = triples(matrix).sample(frac=1, random_state=1)
        table.assign(user=table.user.map("{:x}u".format), item=(table.item * 7919 % 1009).map("coat {}".format)).to_csv(
            name, index=False
        )

    for write in from_zero, from_one, shuffled_text:
        pd.testing.assert_frame_equal(metrics(write), metrics(dense), rtol=1e-12)


def test_every_layout_gives_the_same_metrics(here):
    assert_layouts_agree(*rating_matrices())


@pytest.mark.slow
def test_every_layout_of_coat_gives_the_same_metrics(real_data, here):
    assert_layouts_agree(*(np.loadtxt(real_data / f"coat/{name}.ascii", int) for name in ("train", "test")))


@pytest.mark.slow
def test_coat_under_the_published_protocol(real_data):
    scenario = ROOT / "scenarios/coat_published.yaml"
    relmf = load(scenario, data_dir=real_data).points[0].scenario.benchmark.models[1]
    results = run(scenario, data_dir=real_data, overrides={"benchmark.models": relmf})
    assert "366 test pairs repeat" in " ".join(results.data.note)
    assert value(results, "relmf", "ndcg@5") == pytest.approx(0.392, abs=0.02)


def test_scenarios_that_compare_with_papers_use_their_loss_and_gain(stand_ins):
    def benchmark(name):
        return load(ROOT / f"scenarios/{name}.yaml", data_dir=stand_ins).points[0].scenario.benchmark

    coat, yahoo = ({model.name: model for model in benchmark(name).models} for name in ("coat_published", "yahoo_r3"))
    assert {models[name].loss for models in (coat, yahoo) for name in ("naive_mf", "relmf")} == {"squared"}
    assert (coat["mfdu"].loss, coat["relmf"].propensity.floor) == ("squared", 0.1)
    assert benchmark("semi_synthetic").gain == "realised"


TRAIN = log(("a", "x", 5), ("b", "x", 5), ("b", "y", 5), ("c", "z", 1))
TEST = log(
    *[("a", "x", 5), ("a", "y", 1), ("a", "z", 5)],  # (a, x) repeats a training pair
    *[("b", "z", 1), ("b", "new", 2)],  # nothing relevant
    *[("c", "x", 5), ("c", "y", 1)],  # no training click
    *[("stranger", "new", 5), ("stranger", "z", 1)],  # unseen user and item, tied at no clicks
)
SECOND = 1 / np.log2(3)


def test_edge_cases_by_hand():
    results = evaluate(TRAIN, TEST)
    assert value(results, "popularity", "ndcg@3") == pytest.approx(np.mean([SECOND, 1, (1 + SECOND) / 2]))
    assert value(results, "popularity", "recall@3") == 1
    assert [value(results, "popularity", "ndcg@3", column) for column in ("users", "users_left_out")] == [3, 1]
    notes = " ".join(results.data.note)
    assert "1 test pairs repeat a training pair and are not scored" in notes
    assert "1 test users and 1 test items never occur in training" in notes


def test_repeated_pairs_can_be_kept_and_empty_users_can_score_zero():
    results = evaluate(TRAIN, TEST, data={"keep_repeated": True}, empty_users="zero")
    assert value(results, "popularity", "dcg@3") == pytest.approx(np.mean([1.5, 0, 1, (1 + SECOND) / 2]))


@pytest.mark.slow
def test_tied_scores_get_what_random_rankings_get():
    train, test = rating_matrices()
    tied = evaluate(train, test, {"kind": "scores", "path": np.ones(train.shape)})
    shuffles = [{"kind": "scores", "label": n, "path": np.random.default_rng(n).random(train.shape)} for n in range(30)]
    drawn = evaluate(train, test, shuffles, metrics="map@3")
    means = [value(drawn, str(n), "map@3") for n in range(30)]
    assert value(tied, "scores", "map@3") == value(tied, "random", "map@3")
    assert abs(np.mean(means) - value(tied, "scores", "map@3")) < 3 * np.std(means) / np.sqrt(30)


@pytest.mark.slow
@pytest.mark.parametrize("packages", [(), pytest.param(("torch",), marks=pytest.mark.torch)])
def test_every_model_runs_on_a_ten_by_ten_log(packages):
    train, test = rating_matrices(10, 10)
    train[0], train[:, 0] = 1, 1
    needs_more = ("oracle", "ceiling", "scores", "click_rate", "shifted_mf", "dr_jl", "mrdr", "sample_means")
    kinds = [kind for kind, part in Model.kinds.items() if kind not in needs_more and part._packages == packages]
    results = evaluate(triples(train), triples(test), list(dict.fromkeys(["random", *kinds])))
    assert results.benchmark.query("slice == 'all'")["mean"].notna().all()
    assert set(results.fits.propensity) == {"", "popularity"}


def test_held_out_clicks_are_scored_naive_ips_and_self_normalised():
    train = log(("a", "x"), ("b", "x"), ("c", "x"), ("c", "y"), ("d", "x"))
    test = log(("a", "y"), ("a", "z"), ("b", "z"))
    results = evaluate(train, test, data={"cold_start": True}, metrics=["dcg@1", "recall@1"])
    # θ̂ is 1/2 for y and z. User a is shown y, a click; b is shown y, no click; c and d have no held-out click.
    expected = {"naive_dcg@1": 1 / 2, "ips_dcg@1": 2 / 4, "snips_dcg@1": (2 / 4 + 0) / 2}
    expected |= {"naive_recall@1": 1 / 4, "ips_recall@1": 2 / 6, "snips_recall@1": 1 / 4}
    assert {name: value(results, "popularity", name) for name in expected} == pytest.approx(expected)


def test_a_log_alone_is_split_and_its_logged_propensities_are_thinned():
    data = Data(train=triples(rating_matrices()[0]).assign(propensity=0.5), test_share=0.25)
    loaded = dataset.load(data)
    split = protocol_of(loaded).split(Seed(0))
    _, held, candidates = split.judgements(split.blocks[0])
    training = split.observed.clicks.toarray()
    assert np.array_equal(held + training, loaded.observed.clicks.toarray())
    assert np.array_equal(candidates, training == 0)
    assert held.sum() / loaded.observed.clicks.nnz == pytest.approx(0.25, abs=0.1)
    assert np.allclose(split.observed.theta.pairs(*split.observed.clicked_cells), 0.5 * 0.75)
    assert np.allclose(split.held_out.weights(split.blocks[0]), held * (1 - 0.75 * 0.5) / (0.5 * 0.25))


@pytest.mark.parametrize(
    ("train", "test", "model", "message"),
    [
        (TRAIN, TEST, "oracle", "needs the true relevance"),
        (TRAIN, TEST, {"kind": "relmf", "propensity": True}, "no logged propensities"),
        (
            TRAIN,
            TEST,
            {"kind": "scores", "path": TEST[:-1], "top_n": False},
            "No score for user 'stranger' and item 'z'",
        ),
        (TRAIN, TEST, {"kind": "scores", "path": log(("a", "x", 1), ("a", "x", 2))}, "two different scores"),
        (TRAIN, None, {"kind": "scores", "path": TEST}, "may have seen the clicks"),
        (TRAIN, log(("p", "q", 5)), "popularity", "same ids"),
        (rating_matrices()[0], triples(rating_matrices()[1], 1), "popularity", "same ids"),
        (TRAIN, TEST[TEST.rating == 5], "popularity", "any order of them is perfect"),
        ("coat/train.ascii", None, "popularity", "cs.cornell.edu"),
        ("yahoo-r3/train.txt", None, "popularity", "signed agreement"),
        ("ml-100k/u.data", None, "popularity", "grouplens.org"),
    ],
)
def test_what_cannot_be_evaluated_is_refused_before_any_work(train, test, model, message):
    with pytest.raises(InputError, match=message):
        evaluate(train, test, model)


def test_logged_propensities_do_not_give_away_the_held_out_clicks():
    table = triples(rating_matrices()[0])
    data = Data(train=table.assign(propensity=np.random.default_rng(0).uniform(0.1, 1, len(table))))
    split = protocol_of(dataset.load(data)).split(Seed(0))
    users, items = np.nonzero(split.judgements(split.blocks[0]).gains)
    assert np.array_equal(split.observed.theta.pairs(users, items), split.observed.theta.fallback[items])


def test_test_clicks_are_weighted_by_their_own_logged_propensities():
    train, test = log(("a", "x"), ("b", "x"), ("b", "y")).assign(propensity=0.5), log(("a", "y"))
    results = [evaluate(train, test.assign(propensity=theta), metrics="dcg@1") for theta in (1, 0.01)]
    assert [value(each, "popularity", "ips_dcg@1") for each in results] == pytest.approx([0.5, 50])


def test_each_file_gets_its_own_threshold():
    results = evaluate(log(("a", "x", 1), ("b", "y", 1)), TEST, data={"cold_start": True})
    assert "2 clicks (a value of at least 1" in results.data.note[0]
