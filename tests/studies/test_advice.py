"""The figures that the advice quotes, against sums that can be done by hand."""

import numpy as np
import pandas as pd
import pytest
from helpers import run
from quirky_logs import one_row_each, shop
from scipy import stats
from test_quirky_logs import Known

from testbed.data.cells import Stored
from testbed.display.comparisons import pair_of
from testbed.models import Model
from testbed.protocols import dataset
from testbed.protocols.options import Data
from testbed.protocols.ranker_value import Jackknife
from testbed.studies.advice.result import Decision, answer
from testbed.studies.advice.tables import comparison_tables

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CREDITS = 1 / np.log2(np.arange(2, 12))


def compared(log, noise=0.001, **dcgs):
    generator = np.random.default_rng(0)
    values = [Jackknife(dcg + np.append(0, generator.normal(0, noise, 100))) for dcg in dcgs.values()]
    questions = {"overall": {label: place for place, label in enumerate(dcgs)}}
    tables = comparison_tables(values, questions, dataset.load(Data(train=log)).log)
    return tables["advice"], tables["advice_differences"]


def test_a_lead_is_the_same_whichever_side_it_is_listed_on():
    scores, gaps = compared(shop().log, noise=0.0001, first=3.0, leader=4.0, close=3.96, last=2.0)
    found = answer(scores, gaps, trusted=True)
    assert (found.leader, found.outcome, set(found.beaten)) == ("leader", Decision.BEATEN, {"first", "last"})
    for rival, lead in ("first", 1), ("close", 0.04), ("last", 2):
        (gap,) = pair_of(gaps, "leader", rival).itertuples()
        assert gap.ci_low < gap.difference == pytest.approx(lead) and gap.difference < gap.ci_high
        assert gap.verdict == ("better" if rival in found.beaten else "unclear")
    assert answer(scores, gaps, trusted=False).outcome == Decision.NO_JUDGE


def test_the_rows_asked_for_would_show_a_twentieth_four_times_in_five():
    _, gaps = compared(shop().log, noise=0.02, a=2.0, b=2.1, c=1.9)
    error = (gaps.ci_high - gaps.difference) / 1.96 * np.sqrt(gaps.rows / gaps.rows_needed)
    power = stats.norm.sf(stats.norm.isf(0.025 / 3) - 0.05 * 2.1 / error)
    assert power == pytest.approx([0.8] * 3, abs=0.001)


def test_with_few_clicks_the_rows_asked_for_come_from_theory():
    log = shop().log
    log = log.assign(click=log.click * ((log.random == 0) | (log.user < 15)))
    random = log[log.random == 1]
    _, gaps = compared(log, a=1.0, b=2.0)
    assert 10 < random.click.sum() < 50
    assert gaps.p_holm.isna().all()
    # Two lists with no item in common, each clicked at twice the random rows' rate.
    per_item = gaps.rows_needed.item() / 40
    rate = 2 * (random.click.sum() + 1) / (len(random) + 2)
    dcgs = np.random.default_rng(0).poisson(per_item * rate, (2, 20_000, 10)) @ CREDITS
    assert (dcgs[0] - dcgs[1]).std() / dcgs.mean() == pytest.approx(0.05 / 2.8, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("dropped", [[], ["random"]], ids=["random rows", "propensities"])
def test_exploring_costs_what_random_slates_earn_less(dropped):
    policy = {"examination": 0, "noise": 0.5}
    store = shop(**policy)
    models = [Known(sign=-1, policy=policy, label="worse"), Known(policy=policy, label="better")]
    options = {"models": models, "floors": 1e-9, "exploration": [0.25, 0.5]}
    log = (one_row_each(store.log) if dropped else store.log).drop(columns=["position", *dropped])
    table = run({"data": {"train": log, "impressions": True}, "advice": options}).exploration
    # Without the column, the policy's own clicks cannot be told from those of its random slates.
    replaced = store.log if dropped else store.log.query("random == 0")
    lost = 1 - store.gamma.mean() / store.gamma[replaced.user, replaced.item].mean()
    assert lost > 0.1
    assert list(table.clicks_lost) == pytest.approx([lost / 4, lost / 2], rel=0.1)
    assert list(table.random_rows) == pytest.approx([len(log) / 4, len(log) / 2], rel=0.01)


class InOrder(Model):
    uses_propensity = False
    sign: int = 1

    def learn(self, observed, seed):
        return Stored(np.tile(-self.sign * observed.item_ids.astype(float), (observed.shape[0], 1)))


@pytest.mark.slow
@pytest.mark.parametrize("random_rows", ["", "beside the policy's", "over the policy's"])
def test_where_a_pair_is_listed_once_the_dcg_is_that_of_the_items_not_yet_shown(random_rows):
    generator = np.random.default_rng(0)
    gamma, chances = np.tile([0.8, 0.1], 20), np.tile([0.7, 0.15], 20)
    by_policy = generator.random((6000, 40)) < chances
    drawn = generator.random(by_policy.shape) < 0.2 * bool(random_rows)
    shown = by_policy | drawn
    drawn &= ~by_policy | (random_rows == "over the policy's")
    users, items = np.nonzero(shown)
    log = pd.DataFrame({"user": users, "item": items, "click": 1 * (generator.random(len(items)) < gamma[items])})
    log = log.assign(random=1 * drawn[shown]) if random_rows else log.assign(propensity=chances[items])
    options = {"models": [InOrder(label="a"), InOrder(sign=-1, label="b")], "floors": 1e-9}
    results = run({"data": {"train": log, "impressions": True}, "advice": options})
    lists = [gamma[~row][:10] for row in shown]
    truth = np.mean([each @ CREDITS[: len(each)] for each in lists])
    assert results.advice.dcg[0] == pytest.approx(truth, rel=0.03)


class Weighted(InOrder):
    """It notes the weights that it was given."""

    uses_propensity = uses_impressions = True

    def learn(self, observed, seed):
        WEIGHT_SUMS.append(observed.impressions.counts @ (1 / observed.impressions.theta))
        return super().learn(observed, seed)


WEIGHT_SUMS = []


def test_propensities_that_fail_their_check_train_nothing():
    store = shop(users=100)
    options = {"models": [Weighted(label="a"), Weighted(sign=-1, label="b")], "floors": 1e-9}

    def weights_on(log):
        WEIGHT_SUMS.clear()
        return run({"data": {"train": log}, "advice": options}).advice.dcg.tolist(), list(WEIGHT_SUMS)

    faulty = weights_on(store.log.assign(propensity=store.full_log.slot_propensity))
    without = weights_on(store.log.drop(columns="propensity"))
    assert faulty[1]
    assert faulty == (pytest.approx(without[0]), pytest.approx(without[1]))


def test_a_sure_but_negligible_lead_is_unclear_and_few_clicks_give_no_verdict():
    _, gaps = compared(shop().log, noise=0.00001, a=4.0, b=3.96, c=3.0)
    assert gaps.p_holm.max() < 0.001
    assert list(gaps.verdict) == ["unclear", "worse", "worse"]
    log = shop().log
    _, gaps = compared(log.assign(click=log.click * ((log.random == 0) | (log.user < 15))), a=1.0, b=2.0)
    assert list(gaps.verdict) == [""]
