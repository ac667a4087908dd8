"""Logs of impressions, written from worlds whose answer is known."""

import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import by_subject, command, run
from quirky_logs import one_row_each
from statsmodels.stats.proportion import confint_proportions_2indep

from testbed import InputError
from testbed.core.seeds import Seed
from testbed.data import read_log
from testbed.data.cells import Stored
from testbed.models import Model
from testbed.protocols import dataset
from testbed.protocols.options import Data
from testbed.protocols.propensity_checks import Fit
from testbed.protocols.source import training_clicks
from testbed.report.outline import charts_of
from testbed.scenario.sweep import load
from testbed.studies.advice.result import AdviceResult, Decision
from testbed.studies.diagnose import diagnosis_scenario
from testbed.studies.impressions.study import ImpressionsResult
from testbed.worlds import Synthetic
from testbed.worlds.traffic import impression_tables

RANKED = {"kind": "ranked", "k": 4, "exploration": 0.2, "examination": 1, "power": 2}


@cache
def simulated(requests=60, users=150, **exposure):
    world = Synthetic(users=users, items=20, exposure=RANKED | exposure).build()
    return world, pa.concat_tables(impression_tables(world, requests, Seed(0))).to_pandas()


def weights(observed):
    return observed.clicks.toarray() / observed.theta.grid(*map(np.arange, observed.shape))


@pytest.mark.parametrize("dropped", [[], ["propensity"]], ids=["logged", "estimated"])
def test_weights_per_request_estimate_relevance_where_merging_overshoots(dropped):
    world, log = simulated(1000, 40)
    found, gamma = weights(read_log(log.drop(columns=dropped))), world.gamma()
    assert found.mean() == pytest.approx(gamma.mean(), rel=0.05)
    assert np.corrcoef(found.ravel(), gamma.ravel())[0, 1] > 0.8
    assert weights(read_log(log, impressions=False, repeats="merge")).mean() > 10


def test_the_weight_is_the_formula():
    log = pd.DataFrame(
        [
            (1, "a", "x", 1, 0.5),
            (1, "a", "y", 0, 0.5),
            (2, "a", "x", 1, 0.25),
            (3, "a", "y", 0, 1),
            (1, "b", "y", 1, 0.1),
        ],
        columns=["request", "user", "item", "click", "propensity"],
    )
    assert weights(read_log(log)) == pytest.approx(np.array([[(2 + 4) / 3, 0], [0, 10]]))
    # A click that is logged as a second row of the same impression.
    twice = read_log(pd.concat([log, log.assign(click=0)]))
    assert np.array_equal(weights(twice), weights(read_log(log)))
    assert twice.impressions.counts.sum() == 5
    with pytest.raises(InputError, match=r"2 rows repeat a pair.*`columns\.request`"):
        read_log(log.drop(columns="request"), impressions=True)


def test_columns_of_impressions_are_never_ignored_in_silence():
    log = simulated()[1].drop(columns="request")
    with pytest.raises(InputError, match="'position': is this the position"):
        read_log(log)
    assert "not used: 'time', 'position', 'random'" in read_log(log.drop(columns="propensity")).note


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"position": 1.5}, "row 1, column 'position': '1.5' is no position"),
        ({"random": 2}, "neither 0 nor 1"),
        ({"request": None}, "names no request"),
    ],
)
def test_bad_cells_are_named(change, message):
    with pytest.raises(InputError, match=message):
        read_log(simulated()[1].assign(**change))


def test_a_log_without_users_is_refused_for_that(here):
    (here / "all.csv").write_text(
        ",timestamp,item_id,position,click,propensity_score,user_feature_0\n0,2019-11-24,5,1,0,0.01,a\n"
    )
    result = command("diagnose", "all.csv")
    assert (result.exit_code, "has no user ids" in result.stderr) == (2, True)


def test_position_bias_has_intervals_that_hold_the_truth():
    table = run({"data": {"train": simulated(400, exploration=0.5)[1]}}).position_bias
    assert list(table.position) == [1, 2, 3, 4]
    assert (1 / table.position).between(table.ci_low, table.ci_high).all()
    assert not (table.position**-0.8).between(table.ci_low, table.ci_high)[1:].any()


@pytest.mark.parametrize(
    ("fault", "fit"),
    [
        (lambda log: log.propensity, Fit.CONSISTENT),
        (lambda log: log.propensity / 4, Fit.TOO_SMALL),
        (lambda log: np.where(log.random, 4 / 20, 1), Fit.TOO_LARGE),
        (lambda log: np.random.default_rng(0).permutation(log.propensity), Fit.MISPLACED),
    ],
)
def test_wrong_propensities_are_caught(fault, fit):
    log = simulated()[1]
    results = run({"data": {"train": log.assign(propensity=fault(log))}})
    assert ImpressionsResult(results._run).check.fit == fit
    assert by_subject(results)["Propensities"].verdict == ("holds" if fit == Fit.CONSISTENT else "fails")


def test_the_share_without_support_is_found_and_stops_the_advice():
    log = simulated(exploration=0, examination=0, power=0)[1].drop(columns=["position", "random"])
    results = run({"data": {"train": log}, "advice": {"models": ["popularity", "ips_popularity"], "floors": 0.1}})
    assert by_subject(results)["Items left out"].figure == "80%"
    assert AdviceResult(results._run).answer().outcome == Decision.NO_JUDGE


class Fixed(Model):
    """γ itself, or its reverse. It notes what it was trained on."""

    uses_propensity, uses_impressions = False, True
    sign: int = 1
    simulation: dict = {}

    def learn(self, observed, seed):
        TRAINED_ON.append(observed.impressions)
        return Stored(self.sign * simulated(**self.simulation)[0].gamma())


TRAINED_ON = []


@pytest.mark.parametrize("split", ["random", "time"])
def test_without_a_test_file_models_are_judged_on_random_rows_that_they_did_not_see(split):
    log, models = (
        simulated()[1],
        [Fixed(label="right"), Fixed(sign=-1, label="wrong"), {"kind": "mf", "estimator": "dr", "trials": 1}],
    )
    TRAINED_ON.clear()
    results = run(
        {
            "data": {"train": log, "split": split},
            "benchmark": {"models": models, "metrics": "ndcg@3", "replications": 1},
        }
    )
    scores = results.benchmark.query("slice == 'all' and metric == 'ndcg@3'").set_index("model")["mean"]
    assert scores["right"] > scores["mf"] > scores["random"] > scores["wrong"]
    rows = TRAINED_ON[0]
    if split == "time":
        assert (set(rows.requests), rows.counts.sum(), rows.counts @ rows.clicks) == (
            {48},
            len(log[log.time < 48]),
            log[log.time < 48].click.sum(),
        )
    else:
        kept_random = rows.counts[rows.counts % 1 > 0]
        assert rows.counts.sum() == pytest.approx(len(log), rel=0.02)
        assert len(kept_random) < 0.83 * log.random.sum()


@pytest.mark.slow
@pytest.mark.parametrize(("requests", "users"), [(240, 150), (1, 48_000)])
def test_without_random_rows_weighted_clicks_estimate_the_dcg(requests, users):
    simulation = {"requests": requests, "users": users, "k": 1, "exploration": 0.7}
    world, log = simulated(**simulation)
    data = {"train": log.drop(columns=["random", "position"])}
    results = run(
        {
            "data": data,
            "benchmark": {"models": Fixed(simulation=simulation, label="m"), "metrics": "dcg@1", "replications": 2},
        }
    )
    row = results.benchmark.query("slice == 'all' and metric == 'ips_dcg@1' and model == 'm'").iloc[0]
    assert row.gain == ("fresh" if requests > 1 else "realised")
    gamma, theta = world.gamma(), world.theta()
    truth = gamma.max(axis=1).mean()
    if requests == 1:
        trained = training_clicks(load({"data": data}).points[0].scenario.source, 0).clicks.toarray() > 0
        best = np.arange(users), np.where(trained, -1, gamma).argmax(axis=1)
        truth = (gamma * (1 - 0.8 * theta) / (1 - 0.8 * theta * gamma))[best].mean()
    assert row.ci_low < truth < row.ci_high
    assert row["mean"] == pytest.approx(truth, rel=0.06)


def test_the_weights_of_held_out_requests_estimate_the_mean_relevance():
    world, log = simulated(240, k=1, exploration=0.7)
    scenario = load({"data": {"train": log.drop(columns=["random", "position"])}}).points[0].scenario
    held_out = scenario.source.protocol.split(Seed(0)).held_out
    assert held_out.weights(slice(0, world.users)).mean() == pytest.approx(world.gamma().mean(), rel=0.1)


def test_the_note_counts_random_rows_and_their_requests_apart():
    log = simulated()[1]
    random = log[log.random == 1]
    (note,) = dataset.load(Data(train=log)).notes
    assert f"{len(random):,} rows are random, in {random.request.nunique():,} requests" in note


def test_a_log_of_clicks_is_split_by_dates_and_ambiguous_dates_are_refused():
    log = simulated()[1].query("click == 1")[["user", "item", "time"]]
    dated = log.assign(time=(pd.Timestamp("2024-01-01") + pd.to_timedelta(log.time, "D")).astype(str))
    data, benchmark = {"columns": {"value": "none"}}, {"models": "popularity", "metrics": "dcg@3", "replications": 1}
    late = log.time > log.time.quantile(0.8, "lower")
    with warnings.catch_warnings(action="ignore"):
        by_time = run({"data": data | {"train": dated, "split": "time"}, "benchmark": benchmark})
        by_hand = run({"data": data | {"train": log[~late], "test": log[late]}, "benchmark": benchmark})
    pd.testing.assert_frame_equal(by_time.benchmark, by_hand.benchmark)
    with pytest.raises(InputError, match="'01/02/2024' is no time"):
        run({"data": data | {"train": log.assign(time="01/02/2024"), "split": "time"}})


def advice_on(log, models, **options):
    return run({"data": {"train": log, "impressions": True}, "advice": {"models": models, "floors": 1e-9} | options})


@pytest.mark.slow
@pytest.mark.parametrize("dropped", [[], ["random"]], ids=["random rows", "propensities"])
@pytest.mark.parametrize(
    ("signs", "outcome"), [((-1, 1), Decision.BEATEN), ((1, -1), Decision.BEST), ((1, 1), Decision.LEVEL)]
)
def test_the_advice_follows_the_truth(signs, outcome, dropped):
    simulation = {"examination": 0}
    world, log = simulated(**simulation)
    models = [Fixed(sign=sign, simulation=simulation, label=label) for sign, label in zip(signs, "ab", strict=True)]
    # Without random rows, slates need their order. Requests of one row do not.
    log = one_row_each(log) if dropped else log
    results = advice_on(log.drop(columns=["position", *dropped]), models)
    found, row = AdviceResult(results._run).answer(), results.advice.iloc[signs.index(1)]
    assert (found.outcome, found.leader) == (outcome, "ab"[signs.index(1)])
    assert row.ci_low < (-np.sort(-world.gamma())[:, :10] @ (1 / np.log2(np.arange(2, 12)))).mean() < row.ci_high


class Blurred(Fixed):
    def learn(self, observed, seed):
        gamma = simulated()[0].gamma()
        return gamma + np.random.default_rng(self.sign).normal(0, 0.2, gamma.shape)


@pytest.mark.slow
def test_too_few_rows_give_the_number_that_would_do_and_exploration_has_its_price():
    models = [Blurred(sign=1, label="a"), Blurred(sign=2, label="b")]
    few, many = (advice_on(simulated(requests)[1], models, exploration=[0.2, 0.05]) for requests in (20, 400))
    small, large = (AdviceResult(results._run).answer() for results in (few, many))
    assert (small.outcome, large.outcome) == (Decision.TOO_FEW_ROWS, Decision.LEVEL)
    assert ("too few to tell" in few.answer, "Keep" in few.answer) == (True, False)
    assert many.answer.endswith("Keep a: a gain of 5% over it should have shown.")
    assert small.rows < small.rows_needed < large.rows
    assert 0.5 < small.rows_needed / large.rows_needed < 2
    world, policy = simulated()[0], simulated(exploration=0)[0]
    lost = 1 - (world.theta() * world.gamma()).sum() / (policy.theta() * policy.gamma()).sum()
    now, less = many.exploration.itertuples()
    assert now.ci_low < lost < now.ci_high
    gap = many.advice_differences.iloc[0]
    assert now.margin == pytest.approx((gap.ci_high - gap.difference) / many.advice.dcg[0], rel=0.4)
    assert less.margin == pytest.approx(2 * now.margin)


@pytest.mark.slow
def test_diagnose_uses_the_random_rows_whatever_their_order_or_names(here, no_figures):
    log = simulated(exploration=0.3)[1]
    log.to_csv("log.csv", index=False)
    log.sample(frac=1, random_state=0).rename(columns={"random": "bucket"}).to_parquet("log.parquet")
    quick = ["--jobs", 1, "--set", "advice.floors=1"]
    first = command("diagnose", "log.csv", "--out", "a", *quick)
    command("diagnose", "log.parquet", "--out", "b", "--column", "random=bucket", *quick)
    assert first.exit_code == 0
    assert "is better than naive training" in first.stdout
    assert (here / "a/advice.csv").read_text() == (here / "b/advice.csv").read_text()
    assert first.stdout.lower().count("how should a model be trained") == 1
    assert "How much to clip" not in first.stdout
    # At a floor of 1, IPS is naive again.
    gaps = pd.read_csv("a/advice_differences.csv").query("question == 'overall'").set_index(["model", "baseline"])
    assert gaps.ci_high["IPS, floor 1", "IPS"] < 0


def test_export_writes_the_log_of_the_benchmarks_own_draw(here):
    (here / "s.yaml").write_text("world: {users: 30, items: 20, exposure: ranked}")
    assert command("export", "s.yaml", "--requests", 3, "--out", "out").exit_code == 0
    (draw,) = (here / "out").glob("draw-*")
    log, clicks = pd.read_csv(draw / "impressions.csv"), pd.read_csv(draw / "clicks.csv")
    assert len(log) == 30 * 3 * 10
    assert (
        sorted(log.query("time == 0 and click == 1")[["user", "item"]].to_numpy().tolist())
        == clicks.to_numpy().tolist()
    )


def test_the_answer_names_the_model_that_ranks_better():
    models = [Fixed(sign=-1, label="worse"), Fixed(sign=1, label="better")]
    assert "is better than worse. Use better." in advice_on(simulated()[1], models).answer


def test_the_charts_of_a_swept_log_name_the_setting_that_they_show():
    log = simulated()[1]
    scenario = {"data": {"train": log, "impressions": True}, "sweep": {"seed": [1, 2]}}
    models = [Fixed(sign=-1, label="a"), Fixed(sign=1, label="b")]
    finished = run(scenario | {"advice": {"models": models, "floors": 1e-9}})._run
    for point in 0, 1:
        charts = charts_of(replace(finished, chosen=point))
        assert all(finished.setting(point) in charts[own].caption for own in ("advice", "position_bias", "long_tail"))


class Hungry(Fixed):
    """Ranks by γ, but for a share of the users that grows with the random rows that it lacks, in reverse."""

    policy_rows: int
    all_rows: int

    def learn(self, observed, seed):
        gamma = simulated(**self.simulation)[0].gamma()
        lacking = (self.all_rows - len(observed.impressions.users)) / (self.all_rows - self.policy_rows)
        is_reversed = np.arange(len(gamma)) < 3 * lacking / (1 - lacking) * len(gamma)
        return np.where(is_reversed[:, None], -gamma, gamma)


def test_the_advice_adds_back_what_holding_rows_out_costs():
    simulation = {"exploration": 0.5}
    log = simulated(**simulation)[1]
    rows = dataset.load(Data(train=log)).log
    hungry = Hungry(policy_rows=int((~rows.is_random).sum()), all_rows=len(rows.users), simulation=simulation)
    best, worst = (Fixed(sign=sign, simulation=simulation, label=str(sign)) for sign in (1, -1))
    top, bottom, found = advice_on(log, [best, worst, hungry]).advice.dcg[:3]
    # Without the extrapolation it would be a third of the way down, and with the wrong sign two thirds.
    assert abs(top - found) < 0.12 * (top - bottom)


def test_the_interval_of_position_bias_is_that_of_a_ratio_of_two_proportions():
    log = simulated(examination=0.3)[1]
    counts = log.query("random == 1").groupby("position").click.agg(["sum", "size"])
    found = run({"data": {"train": log}}).position_bias.iloc[-1]
    theirs = confint_proportions_2indep(*counts.iloc[-1], *counts.iloc[0], method="log", compare="ratio")
    assert (found.ci_low, found.ci_high) == pytest.approx(theirs, rel=0.005)


def test_each_exported_draw_has_its_own_impressions(here):
    (here / "s.yaml").write_text("world: {users: 30, items: 20, exposure: ranked}\nbenchmark: {replications: 3}")
    assert command("export", "s.yaml", "--out", "out").exit_code == 0
    draws = list((here / "out").glob("draw-*"))
    assert len(draws) == 3
    for draw in draws:
        clicked = pd.read_csv(draw / "impressions.csv").query("click == 1")[["user", "item"]]
        assert sorted(clicked.to_numpy().tolist()) == pd.read_csv(draw / "clicks.csv").to_numpy().tolist()


@pytest.mark.parametrize(
    ("sample", "overrides", "study"),
    [
        ("", {}, "advice"),
        ("", {"data.columns.random": "none", "data.columns.propensity": "none"}, "benchmark"),
        ("", {"data.impressions": False}, "diagnosis"),
        ("random.csv", {}, "diagnosis"),
    ],
)
def test_diagnose_chooses_its_study_by_the_evidence_that_is_read(here, sample, overrides, study):
    simulated()[1].head(50).to_csv("log.csv", index=False)
    assert study in diagnosis_scenario("d", "log.csv", sample, {}, overrides)
