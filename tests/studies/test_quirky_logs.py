"""The advice, the benchmark and the weights, on logs that are not as plain as our generator's."""

import numpy as np
import pandas as pd
import pytest
from helpers import command, run
from quirky_logs import as_rows, shop

from testbed import InputError
from testbed.data import read_log
from testbed.data.cells import Stored
from testbed.metrics.ranking import discounts
from testbed.models import IPSPopularity, Model
from testbed.protocols import dataset
from testbed.protocols.click_checks import clicks_below_clicks
from testbed.protocols.options import Data
from testbed.studies.diagnose import diagnosis_scenario

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Known(Model):
    """A shop's γ, or its reverse."""

    uses_propensity = False
    sign: int = 1
    policy: dict = {}

    def learn(self, observed, seed):
        gamma = shop(**self.policy).gamma
        return Stored(self.sign * gamma[np.ix_(observed.user_ids.astype(int), observed.item_ids.astype(int))])


def advice(policy, log=None):
    models = [Known(sign=-1, policy=policy, label="worse"), Known(policy=policy, label="better")]
    log = shop(**policy).log if log is None else log
    return run({"data": {"train": log}, "advice": {"models": models, "floors": 1e-9}})


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy",
    [
        {"candidates": 14, "items": 200},
        {"bucket": 0.3, "exploration": 0.6},
        {"traffic": {"shortest": 1}},
        {"exploration": 0.7, "traffic": {"inserted": True}},
    ],
    ids=str,
)
def test_the_advice_estimates_the_true_dcg(policy):
    store = shop(**policy)
    results = advice(policy)
    users = store.log.groupby("user").random.any().to_numpy()
    truth = (-np.sort(-store.gamma * store.pools)[users, :10] @ discounts(10)).mean()
    assert results.advice.dcg[1] == pytest.approx(truth, rel=0.1)
    assert "Use better." in results.answer
    assert ("For the users who get random rows" in results.answer) == ("bucket" in policy)
    assert "Warning" not in [finding.subject for finding in results.findings]


@pytest.mark.parametrize(("habit", "words"), [("stop", "stop at a click"), ("fatigue", "click an item twice")])
def test_the_advice_is_withheld_where_clicks_depend_on_each_other(habit, words):
    results = advice({"traffic": {habit: 1}})
    assert words in results.answer
    assert results.advice.dcg.isna().all()


@pytest.mark.slow
def test_the_share_to_explore_is_the_least_that_would_do():
    policy = {"users": 2000}
    models = [Known(sign=-1, policy=policy, label="worse"), Known(policy=policy, label="better")]
    scenario = {"data": {"train": shop(**policy).log}, "advice": {"models": models, "floors": 1e-9}}
    results = run(scenario, overrides={"advice.exploration": [0.01, 0.5, 0.9, 1]})
    (said,) = (each for each in results.findings if each.subject.startswith("Randomising"))
    enough = results.exploration.query("margin < 0.05 * 1.96 / 2.8").share
    assert 0.01 < said.value["share"] == enough.min() < 1
    assert (said.subject, said.verdict) == (f"Randomising {enough.min():.0%} of requests", "enough")
    assert "too little" in [each.verdict for each in run(scenario, overrides={"advice.exploration": 0.01}).findings]


def slates(rates, random_slots, users=60, requests=40):
    """Every other request is explored. `rates` gives a user's click rate in each slot, whatever the item."""
    generator = np.random.default_rng(0)
    rows = []
    for request in range(users * requests):
        user = request // requests
        explores = generator.random() < 0.5
        drawn = generator.permutation(np.arange(4, 12) if random_slots else 12)
        for slot, rate in enumerate(rates(user)):
            is_random = explores and (not random_slots or slot in random_slots)
            rows.append(
                (request, user, drawn[slot] if is_random else slot, slot + 1, generator.random() < rate, is_random)
            )
    return pd.DataFrame(rows, columns=["request", "user", "item", "position", "click", "random"])


def test_positions_are_compared_within_one_screen():
    log = slates(lambda user: [0.6] * 2 if user % 2 else [0.15] * 4, random_slots=())
    last = run({"data": {"train": log}}).position_bias.iloc[-1]
    assert 0.6 < last.ci_low < 1 < last.ci_high


def test_a_position_may_be_looked_at_more_than_the_top_one():
    log = slates(lambda user: [0.2, 0.6], random_slots=(), users=200)
    scores = IPSPopularity().fit(read_log(log)).scores()[0]
    assert scores[0] == pytest.approx(scores[1], rel=0.15)


def test_a_random_slot_is_priced_against_the_policy_in_that_slot():
    log = slates(lambda user: [0.8, 0.6, 0.2], random_slots=[2])
    results = run({"data": {"train": log}, "advice": {"exploration": 1}})
    row = results.exploration.iloc[0]
    assert -0.05 < row.ci_low < 0 < row.ci_high < 0.05
    assert set(results.advice.withheld) == {"known_positions"}


@pytest.mark.parametrize("policy", [{"candidates": 10, "items": 100}, {"bucket": 0.3, "exploration": 0.6}], ids=str)
def test_estimated_propensities_follow_pools_and_buckets(policy):
    log = shop(**policy).log
    logged, estimated = (read_log(each).impressions for each in (log, log.drop(columns="propensity")))
    assert (estimated.counts / estimated.theta).sum() == pytest.approx((logged.counts / logged.theta).sum(), rel=0.15)


def test_of_a_production_log_only_the_random_rows_are_a_test():
    store = shop(noise=20, users=1500, items=30)
    early, late = (store.log[(store.log.time < 200_000) == is_early] for is_early in (True, False))
    like_policy = as_rows(store.world.theta())
    models = [
        {"kind": "scores", "path": rows, "label": label}
        for label, rows in (("A", like_policy), ("B", store.rankers["good"]))
    ]

    def compare(test, **keys):
        return run({"data": {"train": early, "test": test} | keys, "benchmark": {"models": models, "replications": 1}})

    results = compare(late)
    pd.testing.assert_frame_equal(results.benchmark, compare(late[late.random == 1]).benchmark)
    assert f"only its {late.random.sum():,} random rows" in results.data.note[1]
    with pytest.raises(InputError, match=r"no row is marked so.*testbed evaluate"):
        compare(late[late.random == 0])


def test_a_benchmark_ranks_within_each_users_last_request():
    log = shop(examination=0).log.drop(columns=["random", "propensity", "position"])
    benchmark = {"models": Known(policy={"examination": 0}, label="γ"), "metrics": "dcg@1", "replications": 1}
    results = run({"data": {"train": log, "candidates": "request"}, "benchmark": benchmark})
    last = log[log.time == log.groupby("user").time.transform("max")]
    last = last.assign(gamma=shop(examination=0).gamma[last.user, last.item])
    by_user = last.sort_values("gamma").groupby("user").click
    row = results.benchmark.query("slice == 'all' and model == 'γ'").iloc[0]
    assert row["mean"] == pytest.approx(by_user.last()[by_user.any()].mean())


def test_a_diagnosis_uses_unclicked_rows_and_asks_only_for_random_ones(here, no_figures):
    log = shop(users=60, requests=4).log[["request", "user", "item", "click"]]
    log.to_csv("shown.csv", index=False)
    log[log.click == 1].to_csv("clicks.csv", index=False)
    assert "diagnosis" in diagnosis_scenario("d", "clicks.csv", "", {}, {})
    printed = command("diagnose", "shown.csv", "--jobs", 1).stdout
    assert "logistic MF" in printed
    assert "Give a few percent of requests a random slate" in printed


@pytest.mark.parametrize("stops", [False, True])
def test_without_positions_ids_that_follow_relevance_are_not_taken_for_users_who_stop(stops):
    generator = np.random.default_rng(0)
    items = generator.permuted(np.tile(np.arange(20), (3000, 1)), axis=1)[:, :4]
    clicks = generator.random(items.shape) < np.linspace(0.7, 0.02, 20)[items]
    if stops:
        clicks &= clicks.cumsum(axis=1) == 1
    requests = np.arange(3000).repeat(4)
    columns = {"request": requests, "user": requests // 5, "item": items.ravel(), "click": 1 * clicks.ravel()}
    log = dataset.load(Data(train=pd.DataFrame(columns).assign(random=1))).log
    check = clicks_below_clicks(log.sample)
    assert (check.fails, check.value) == (stops, pytest.approx(0 if stops else 1, abs=0.1))
