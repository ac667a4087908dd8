"""Diagnoses of logs from worlds whose answer is known."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers import assert_no_missing_figure, command, run
from statsmodels.stats.power import NormalIndPower

import testbed
from benchmarks.sample_worlds import fixed_case, ndcg_by_gamma, random_case
from testbed.core.errors import InputError
from testbed.core.seeds import Seed
from testbed.estimators.popularity_line import PopularityLine
from testbed.metrics.ranking import discounts
from testbed.models import NaiveMF, RelMF
from testbed.studies.diagnosis.comparison import MODELS, comparison_tables
from testbed.studies.diagnosis.result import DiagnosisResult, Outcome, Recommendation, recommend
from testbed.studies.diagnosis.share import exposure_share
from testbed.worlds import Synthetic, World

QUICK = {"factors": 4, "rounds": 4}


def files(world, rows_an_item, seed=0):
    log = pd.DataFrame(np.column_stack(world.observe(seed).clicked_cells), columns=["user", "item"])
    sample = world.random_sample(rows_an_item / world.users, Seed(seed)).ratings
    return log, pd.DataFrame({"user": sample.users, "item": sample.items, "click": sample.outcomes.astype(int)})


def diagnosed(log, sample, **data):
    results = run({"data": {"train": log, "test": sample} | data, "diagnosis": QUICK})
    assert results.problems == []
    assert_no_missing_figure(results)
    return results


def advice(results):
    return DiagnosisResult(results._run).recommendation


@cache
def tailed():
    return Synthetic(users=800, items=60, exposure={"power": 0.8}).build()


def test_under_a_steep_tail_the_advice_is_to_correct_and_following_it_gains():
    world = tailed()
    log, sample = files(world, 150)
    results = diagnosed(log, sample)
    assert (advice(results).outcome, set(results.diagnosis_differences.verdict)) == (Outcome.GAIN, {"better"})
    theta = results.item_propensities.astype({"item": int})[["item", "propensity"]]
    observed = world.observe(0)
    everyone = pd.DataFrame({"user": range(world.users), "item": np.arange(world.users) % world.items, "click": 0})
    rows = pd.concat([log.assign(click=1), everyone]).drop_duplicates(["user", "item"]).merge(theta)
    naive, weighted = (
        ndcg_by_gamma(model(link="identity", **QUICK).fit(rows).learned.values, world, observed)
        for model in (NaiveMF, RelMF)
    )
    assert weighted > naive + 0.1


def test_where_the_weights_only_add_noise_the_advice_is_against_ips():
    generator = np.random.default_rng(0)
    # The head's 30 items divide the users by taste. The tail's are hardly seen, and liked by a fifth.
    is_own = generator.integers(2, size=(1500, 1)) == np.arange(30) % 2
    gamma = np.hstack([np.where(is_own, 0.9, 0.02), np.full((1500, 30), 0.2)])
    world = World.from_arrays(np.tile(np.repeat([0.3, 0.001], 30), (1500, 1)), gamma)
    results = diagnosed(*files(world, 200))
    assert results.diagnosis_differences.set_index("model").verdict["relmf"] == "worse"
    assert advice(results).model != "relmf"


def test_scores_estimate_the_dcg_by_gamma_of_the_lists():
    world = tailed()
    results = diagnosed(*files(world, 600))
    relevance = results.item_propensities.astype({"item": int}).sort_values("item").relevance.to_numpy()
    scores = np.where(world.observe(0).clicks.toarray() > 0, -1, relevance)
    top = np.argsort(-scores, axis=1)[:, :10]
    truth = (np.take_along_axis(world.gamma(), top, axis=1) @ discounts(10)).mean()
    row = results.diagnosis_scores.set_index("model").loc["sample_means"]
    assert row.ci_low < truth < row.ci_high < row.ci_low + 0.15 * truth


def test_dividing_scores_keeps_the_tastes_that_rel_mf_loses_under_a_steep_tail():
    world = fixed_case("clusters", 0.5, 0)
    dcg = run({"data": dict(zip(["train", "test"], files(world, 300), strict=True)), "diagnosis": {}}).diagnosis_scores
    assert list(dcg.sort_values("dcg").model[-1:]) == ["rescaled_mf"]


def test_the_rows_needed_are_those_of_a_power_calculation():
    generator = np.random.default_rng(0)
    credits = 1.0 * (generator.integers(4, size=4000) == np.arange(4)[:, None])
    liked = 1.0 * (generator.random(4000) < 0.3)
    tables = comparison_tables(credits, liked, np.arange(4000), 50)
    gap = tables["diagnosis_differences"].iloc[0]
    naive = liked[credits[0] > 0].mean()
    effect = max(abs(gap.difference) / discounts(10).sum(), 0.05 * naive) / liked.std()
    assert gap.rows_needed == pytest.approx(4 * NormalIndPower().solve_power(effect, None, 0.05 / 3, 0.8), rel=0.1)


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (Recommendation(Outcome.GAIN, "relmf"), "Use IPS"),
        (Recommendation(Outcome.GAIN, "rescaled_mf"), "divide each predicted chance"),
        (Recommendation(Outcome.GAIN, "sample_means"), "Rank the items by their relevance"),
        (Recommendation(Outcome.IPS_LOSES, "naive_mf"), "Do not use IPS"),
        (Recommendation(Outcome.LEVEL, "naive_mf"), "Keep naive training"),
        (Recommendation(Outcome.TOO_FEW_ROWS, more_rows=1234), "About 1,200 more should decide"),
        (Recommendation(Outcome.TOO_FEW_ROWS, more_rows=10**6), "more users too"),
    ],
)
def test_the_answer_says_what_was_recommended(found, words, monkeypatch):
    monkeypatch.setattr(DiagnosisResult, "recommendation", found)
    assert words in diagnosed(*files(tailed(), 1)).answer


def test_no_row_judges_what_was_measured_on_it():
    """All items are equally good, so the sample's favourites do well only on the rows that chose them."""
    theta = np.tile(np.arange(1.0, 201) ** -0.3, (400, 1))
    world = World.from_arrays(theta, np.full(theta.shape, 0.3))
    scores = pd.concat(diagnosed(*files(world, 20, seed)).diagnosis_scores for seed in range(6))
    assert list(scores.groupby("model").dcg.mean()) == pytest.approx([0.3 * discounts(10).sum()] * 4, abs=0.2)


@pytest.mark.slow
def test_the_rows_that_are_asked_for_mostly_decide():
    world = Synthetic(users=3000, items=60, exposure={"power": 0.8}).build()
    first = [advice(diagnosed(*files(world, 8, seed))) for seed in range(10)]
    sizes = [min(8 + each.more_rows / 60, 3000) for each in first if each.outcome == Outcome.TOO_FEW_ROWS]
    then = [advice(diagnosed(*files(world, size, seed))).outcome for seed, size in enumerate(sizes, 10)]
    assert (len(then) >= 5, then.count(Outcome.GAIN) >= 0.7 * len(then)) == (True, True), then


@pytest.mark.parametrize(
    ("gaps", "outcome", "model"),
    [
        ([(0.2, 0.3, "better"), (0.4, 0.9, "unclear"), (-1, 0, "worse")], Outcome.GAIN, "relmf"),
        ([(0.2, 0.3, "better"), (0.4, 0.5, "better"), (0.3, 0.9, "better")], Outcome.GAIN, "rescaled_mf"),
        ([(-0.2, -0.1, "worse"), (0, 0.1, "unclear"), (0.3, 0.4, "better")], Outcome.GAIN, "sample_means"),
        ([(-0.2, -0.1, "worse"), (0, 0.5, "unclear"), (0, 0.5, "unclear")], Outcome.IPS_LOSES, "naive_mf"),
        ([(0, 0.09, "unclear"), (0, 0.09, "unclear"), (-1, 0, "worse")], Outcome.LEVEL, "naive_mf"),
        ([(0, 0.11, "unclear"), (0, 0.01, "unclear"), (-1, 0, "worse")], Outcome.TOO_FEW_ROWS, ""),
        ([(np.nan, np.nan, "")] * 3, Outcome.TOO_FEW_ROWS, ""),
    ],
)
def test_the_rules_of_the_advice(gaps, outcome, model):
    rows = pd.DataFrame(gaps, columns=["difference", "ci_high", "verdict"])
    rows = rows.assign(model=MODELS[1:], rows=100, rows_needed=500)
    found = recommend(pd.DataFrame({"model": MODELS, "dcg": 2.0}), rows)
    assert (found.outcome, found.model, found.more_rows) == (outcome, model, 0 if model else 400)


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.3])
def test_lists_that_are_equally_good_are_seldom_called_different(rate):
    generator = np.random.default_rng(0)
    alarms = 0
    for _ in range(100):
        credits = np.append(discounts(10), np.zeros(40))[generator.integers(50, size=(4, 3000))]
        tables = comparison_tables(credits, 1.0 * (generator.random(3000) < rate), np.arange(3000) // 5, 50)
        alarms += tables["diagnosis_differences"].verdict.isin(["better", "worse"]).any()
    assert alarms <= 9


@pytest.mark.slow
def test_the_interval_holds_the_true_share_in_worlds_of_all_forms():
    holds = []
    for seed in range(2000, 2060):
        case = random_case(seed)
        sample = case.world.random_sample(case.sample_share, Seed(seed)).ratings
        found = exposure_share(PopularityLine.of(case.world.observe(seed).clicks, sample), Seed(seed))
        holds += [] if np.isnan(found["share"]) else [found["ci_low"] <= case.true_share <= found["ci_high"]]
    assert (len(holds) >= 54, np.mean(holds) >= 0.9) == (True, True)


@pytest.mark.parametrize(
    ("options", "truth"),
    [({"exposure": {"kind": "uniform"}}, 0), ({"relevance": {"quality": 0, "spread": 0}}, 1)],
)
def test_the_share_at_either_end(options, truth):
    results = diagnosed(*files(Synthetic(users=500, items=60, **options).build(), 100))
    share = results.exposure_share.iloc[0]
    assert share.ci_low < truth < share.ci_high < share.ci_low + 0.25
    assert share.ci_low < share.share < share.ci_high
    groups = results.popularity_groups
    errors = [(groups[line] - groups.liked_share).abs().mean() for line in ("if_no_exposure", "if_all_exposure")]
    assert np.argmin(errors) == truth


def test_a_log_without_skew_gets_no_share():
    results = diagnosed(*files(World.from_arrays(np.full((300, 40), 0.3), np.full((300, 40), 0.3)), 30))
    assert results.exposure_share[["share", "ci_low", "ci_high"]].isna().all(axis=None)


def test_a_handful_of_rows_gets_no_figure_and_is_asked_for_more():
    results = diagnosed(*files(tailed(), 0.4))
    assert (results.exposure_share.share.isna().all(), set(results.diagnosis_differences.verdict)) == (True, {""})
    assert advice(results).more_rows > 1000


def test_a_sample_of_part_of_the_catalogue_speaks_of_that_part():
    world = fixed_case("logistic", 0, 0)
    log, sample = files(world, 60)
    results = diagnosed(log, sample[sample.item < 40])
    share = results.exposure_share.iloc[0]
    assert (share.catalogue, share.ci_low < 0 < share.ci_high) == (40, True)
    assert [DiagnosisResult(each._run).is_partial for each in (results, diagnosed(log, sample))] == [True, False]
    assert results.diagnosis_scores.matches.min() > 0.2 * share.rows


@pytest.mark.parametrize("kept", ["item >= 3", "item.map(item.value_counts()) >= 30"])
def test_new_items_and_those_filtered_out_of_the_log_leave_the_share_alone(kept):
    drawn = (files(fixed_case("logistic", 0, seed), 40, seed) for seed in range(5))
    runs = [diagnosed(log.query(kept, engine="python"), sample) for log, sample in drawn]
    assert np.mean([each.exposure_share.share.item() for each in runs]) == pytest.approx(0, abs=0.1)
    absent = runs[0].item_propensities.query("clicks == 0")
    assert absent.relevance.mean() == pytest.approx(absent.liked.sum() / absent.rows.sum(), rel=0.1)


@pytest.mark.parametrize("form", ["repeated", "events"])
def test_rows_that_repeat_a_pair_leave_the_click_rate_alone(form):
    world = tailed()
    log, sample = files(world, 100)
    if form == "repeated":
        rows = pd.concat([sample] * 4)
        rows["click"] = np.random.default_rng(0).random(len(rows)) < world.gamma()[rows.user, rows.item]
    else:
        rows = pd.concat([sample.assign(click="impression"), sample.query("click == 1").assign(click="click")])
    share = diagnosed(log, rows).exposure_share.iloc[0]
    assert share.liked / share.rows == pytest.approx(world.gamma().mean(), abs=0.02)


@pytest.mark.parametrize(
    "keys",
    [
        {"columns": {"value": "none"}},
        {"columns": {"value": "action"}, "clicks": "buy"},
        {"columns": {"value": "watched"}, "threshold": 2},
    ],
)
def test_a_sample_with_the_usual_names_goes_with_a_log_that_has_its_own(keys):
    log, sample = files(tailed(), 20)
    own = log.set_axis(["acct", "sku"], axis=1).assign(action="buy", watched=2.5)
    keys = keys | {"columns": keys["columns"] | {"user": "acct", "item": "sku"}}
    pd.testing.assert_frame_equal(diagnosed(own, sample, **keys).exposure_share, diagnosed(log, sample).exposure_share)


def by_popularity(log, sample):
    return log, sample[np.random.default_rng(0).random(len(sample)) < (sample.item + 1) ** -0.5]


def by_taste(log, sample):
    gamma = tailed().gamma()
    is_liked = (gamma > np.median(gamma, axis=0))[sample.user, sample.item]
    return log, sample[is_liked]


def left_in(share):
    return lambda log, sample: (pd.concat([log, sample.query("click == 1").sample(frac=share, random_state=0)]), sample)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (by_popularity, "does not look randomly exposed"),
        (by_taste, "does not look randomly exposed"),
        (lambda log, sample: (log, sample.assign(position=1)), "does not look randomly exposed"),
        (lambda log, sample: (log, sample.query("click == 1")[["user", "item"]]), "clicked or not"),
        (lambda log, sample: (log, sample.query("click == 1")), "is a click"),
        (lambda log, sample: (log, sample.query("item < 2")), "at least 10 are needed"),
        (lambda log, sample: (log, sample.assign(item=sample.item + 1)), "Count both from 0"),
        (left_in(1), "include the rows"),
        (left_in(0.95), "without the random rows"),
        (left_in(0.5), "does not look randomly exposed"),
        (lambda log, sample: (log, sample.assign(item="i" + sample.item.astype(str))), "the same ids"),
        (lambda log, sample: (log, sample.assign(user=sample.user + 700)), "Check its ids"),
    ],
)
def test_a_sample_that_cannot_serve_is_refused(spoil, cause):
    log, sample = spoil(*files(tailed(), 100))
    with pytest.raises(InputError, match=cause):
        diagnosed(log[["user", "item"]], sample)


def test_without_a_sample_it_describes_the_log_and_asks_for_rows():
    log, _ = files(tailed(), 1)
    results = run({"data": {"train": log}, "diagnosis": {}})
    assert (advice(results).outcome, advice(results).more_rows) == (Outcome.NO_SAMPLE, 50 * log.item.nunique())
    assert [each.verdict for each in results.findings] == ["withheld"]
    weights = np.sqrt(log.item.value_counts().max() / log.item.map(log.item.value_counts()))
    assert results.log_weights.effective_clicks[0] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())


def test_a_world_is_refused():
    with pytest.raises(InputError, match="needs `data`"):
        run({"diagnosis": {}})


@pytest.mark.slow
def test_the_command_writes_the_share_and_a_scenario_that_repeats_it(here, svg_only):
    for rows, name in zip(files(tailed(), 100), ("log.csv", "random.csv"), strict=True):
        rows.rename(columns={"user": "who"}).to_csv(name, index=False)
    result = command("diagnose", "log.csv", "--random", "random.csv", "--column", "user=who", "--out", "out")
    assert (result.exit_code, (here / "out/figures/exposure_share.svg").exists()) == (0, True)
    written = pd.read_csv("out/exposure_share.csv")[["share", "ci_low", "ci_high"]]
    again = run(here / "out/diagnosis.yaml")
    pd.testing.assert_frame_equal(again.exposure_share[written.columns], written)
    assert again.answer == testbed.load("out").answer
