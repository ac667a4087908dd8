"""The loop against closed forms, enumeration and literal bookkeeping."""

from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_tables, run

from testbed import InputError
from testbed.core.seeds import Seed
from testbed.data import ClickNoise, Factored
from testbed.estimators import IPS
from testbed.models import WMF, ExpoMF, Model, NaiveMF, RelMF
from testbed.studies.feedback.audit import LoopAudit
from testbed.studies.feedback.log import LoopLog, rows_of
from testbed.studies.feedback.serving import serve
from testbed.worlds import Synthetic, World
from testbed.worlds.positions import Positions
from testbed.worlds.predictions import Constant

SMALL = Synthetic(users=60, items=15)
LOOKS = 1 / np.arange(1, 4)


class OwnClicks(Model):
    """Shows each user what they clicked before, so users' loops are independent."""

    uses_propensity = False

    def learn(self, observed, seed):
        return observed.clicks.toarray()


def loop(world=SMALL, **options):
    return run({"world": world, "feedback": {"rounds": 2, "slate": 3, "replications": 1} | options})


def means(results, model):
    return results.feedback.query("model == @model").pivot(index="round", columns="metric", values="mean")


def test_the_random_and_the_oracle_policy_have_their_closed_forms():
    recipe = Synthetic(users=40, items=150, click_noise={"relevant": 0.9, "irrelevant": 0.1})
    results = loop(recipe, models=["random", "oracle"], examination=1, exploration=0.25, rounds=6, replications=10)
    gamma = np.sort(recipe.build().gamma())[:, ::-1]
    blind, best = (0.1 + 0.8 * gamma).mean() * LOOKS.sum(), ((0.1 + 0.8 * gamma[:, :3]) @ LOOKS).mean()
    random, oracle, credit = means(results, "random"), means(results, "oracle"), 1 / np.log2([2, 3, 4])
    assert np.allclose(random[["clicks", "regret", "gini"]], [blind, best - blind, 0])
    assert np.allclose(random.ndcg, np.mean(gamma.mean(axis=1) * credit.sum() / (gamma[:, :3] @ credit)))
    assert random.coverage.mean() == pytest.approx(1 - (1 - 3 / 150) ** 40, rel=0.02)
    assert random.similarity.mean() == pytest.approx(3 / 150, rel=0.07)
    assert np.allclose(oracle[["clicks", "regret", "ndcg"]], [0.75 * best + 0.25 * blind, 0.25 * (best - blind), 1])


def test_greedy_popularity_locks_in_on_what_the_first_log_favoured():
    # The last item is the best, and at first the least seen.
    world = World.from_arrays(np.tile([1, 1, 0.05, 0.05], (300, 1)), np.tile([0.5, 0.4, 0.1, 0.9], (300, 1)))
    results = loop(world, models=["popularity", "ips_popularity"], slate=2, exploration=0, rounds=8)
    locked = means(results, "popularity")[["clicks", "regret", "coverage", "gini", "similarity"]]
    assert np.allclose(locked, [0.9, 0.5, 0.5, 0.5, 1])
    assert np.allclose(means(results, "ips_popularity").regret, 0)


def relevance_behind(estimate):
    """The w¹ that gives this squared loss of predicting 0.2."""
    return (estimate - 0.2**2) / (0.8**2 - 0.2**2)


def test_two_rounds_enumerated_leave_averaged_ips_unbiased_and_pooled_ips_not():
    expected = pd.Series({"averaged": 0.0, "pooled": 0.0})
    for clicks in product((0, 1), repeat=2):
        thetas, chance = (0.5, 0.9 if clicks[0] else 0.1), 1.0
        audit = LoopAudit(World.from_arrays([[0.5]], [[0.3]]), [IPS()], Constant(value=0.2), "squared")
        for theta, click in zip(thetas, clicks, strict=True):
            audit.start_round(theta)
            audit.add(World.from_arrays([[theta]], [[0.3]]).block(slice(0, 1)), np.full((1, 1), float(click)), 1)
            chance *= 0.3 * theta if click else 1 - 0.3 * theta
        expected += chance * pd.DataFrame(audit.rows()).set_index("form").estimate
    pooled = 0.15 * (1 + 0.27) / 1.4 + 0.85 * 0.03 / 0.6
    assert list(relevance_behind(expected)) == pytest.approx([0.3, pooled])
    assert pooled == pytest.approx(0.179, abs=0.001)


def test_a_whole_loop_of_two_rounds_matches_its_enumeration():
    theta, gamma, explore, expected = np.array([0.6, 0.3]), np.array([0.3, 0.7]), 0.2, np.zeros(2)
    for first in map(np.array, product((0, 1), repeat=2)):
        chance = np.prod(np.where(first, theta * gamma, 1 - theta * gamma))
        then = (1 - explore) * (first == first.max()) / (first == first.max()).sum() + explore / 2
        for item, click in product((0, 1), repeat=2):
            second, weight = np.eye(2)[item] * click, chance * then[item] * (gamma[item] if click else 1 - gamma[item])
            forms = (first / theta + second / then) / 2, (first + second) / (theta + then)
            expected += weight * np.mean(forms, axis=1)
    world = World.from_arrays(np.tile(theta, (100_000, 1)), np.tile(gamma, (100_000, 1)))
    options = {"estimators": "ips", "loss": "squared", "prediction": {"kind": "constant", "value": 0.2}}
    rows = loop(world, models=OwnClicks(), rounds=1, slate=1, exploration=explore, **options).feedback_audit_runs
    assert list(relevance_behind(rows.estimate)) == pytest.approx(expected, abs=0.005)
    assert (expected[0], relevance_behind(rows.expected[0])) == pytest.approx((0.5, 0.5))
    assert expected[1] < 0.45


def test_logged_propensities_and_clicks_are_those_of_every_order_of_the_ties():
    scores, gamma, positions = np.array([2.0, 1, 1, 1, 0]), np.linspace(0.1, 0.9, 5), Positions(3, 0.3, 1)
    orders = np.array(list(permutations(range(5))))
    greedy = orders[(np.diff(scores[orders]) <= 0).all(axis=1)]
    examination = [np.bincount(own[:, :3].ravel(), np.tile(LOOKS, len(own)), 5) / len(own) for own in (greedy, orders)]
    block = World.from_arrays(np.ones((25_000, 5)), np.tile(gamma, (25_000, 1))).block(slice(0, 25_000))
    served = serve(block, np.tile(scores, (25_000, 1)), positions, ClickNoise(), Seed(0))
    assert np.allclose(served.block.theta, 0.7 * examination[0] + 0.3 * examination[1])
    drawn = np.bincount(served.shown.ravel(), served.clicks.ravel()) / 25_000
    assert drawn == pytest.approx(served.block.theta[0] * gamma, abs=0.006)


def test_the_log_counts_like_rows_and_weights_each_round_by_its_own_propensity():
    world, generator = SMALL.build(), np.random.default_rng(0)
    log = LoopLog(world.observe(0, with_impressions=True))
    weights, first_rows = log.first.clicks.toarray().ravel() / world.theta().ravel(), len(log.rows)
    for _ in range(40):
        cells, clicks, theta = generator.permutation(20)[:9], generator.random(9) < 0.5, generator.choice([0.2, 0.7], 9)
        log.add_round(rows_of(cells, clicks, np.ones(9), theta))
        weights[cells] += clicks / theta
    observed = log.observed()
    assert np.array_equal(observed.clicks.toarray().ravel(), weights > 0)
    assert 1 / observed.theta.pairs(*observed.clicked_cells) == pytest.approx(weights[weights > 0] / 41)
    assert (observed.impressions.counts.sum(), len(log.rows) <= first_rows + 20 * 4) == (first_rows + 360, True)


def test_equal_models_have_equal_loops_whatever_runs_beside_them(tmp_path, no_figures):
    model = {"kind": "relmf", "rounds": 2, "trials": 2}
    scenario = {"world": SMALL, "feedback": {"rounds": 3, "slate": 3, "replications": 2}}
    both = {"feedback.models": [model, model | {"label": "twin"}]}
    whole = run(scenario, overrides=both)
    assert means(whole, "relmf").equals(means(whole, "twin"))
    run(scenario, overrides={"feedback.models": model, "feedback.replications": 1}, out=tmp_path)
    assert_same_tables(run(scenario, overrides=both, out=tmp_path), whole)
    assert len(list(tmp_path.glob(".testbed/tasks/*.zip"))) == 1 + 4


@pytest.mark.parametrize("packages", [(), pytest.param(("torch",), marks=pytest.mark.torch)])
def test_every_model_and_estimator_runs_in_a_loop(packages):
    cheap = {"rounds": 2, "trials": 1, "steps": 10}
    models = [
        {"kind": kind} | {name: value for name, value in cheap.items() if name in part.options()}
        for kind, part in Model.kinds.items()
        if kind not in ("ceiling", "scores", "sample_means") and part._packages == packages
    ]
    models += [{"kind": "scores", "path": np.arange(900.0).reshape(60, 15)}]
    models += [{"kind": "mf", "estimator": "dr", "label": "DR", "link": "identity", "rounds": 2, "trials": 1}]
    results = loop(models=models, estimators=["naive", "shown_ips", "position_ips", "dr"], examination=1)
    assert (results.problems, results.feedback.model.nunique()) == ([], len(models))
    assert results.feedback["mean"].notna().all()
    assert set(results.feedback_audit.query("form == 'pooled'").estimator) == {"shown_ips", "dr"}


def test_estimators_that_read_impressions_stay_unbiased_when_averaged():
    options = {"models": OwnClicks(), "examination": 1, "exploration": 0.5, "rounds": 3, "replications": 8}
    rows = loop(
        Synthetic(users=2000, items=10), estimators=["dr", "shown_ips", "position_ips"], **options
    ).feedback_audit
    bias = rows.query("form == 'averaged' and round == 3").set_index("estimator").relative_bias
    assert max(abs(bias["dr"]), abs(bias["shown_ips"])) < 0.015 < 0.2 < abs(bias["position_ips"])


class Counting(Model):
    """Adds one to its last scores."""

    uses_propensity = False
    step: float = 1

    def learn(self, observed, seed):
        users, items = observed.shape
        level = observed.previous.item_factors[0, 0] + 1 if observed.previous else 0
        CALLS.append(level)
        return Factored(np.ones((users, 1)), np.full((items, 1), float(level)))


CALLS = []


@pytest.mark.parametrize(
    ("options", "tune", "levels"),
    [({}, {}, [0, 1, 2, 3]), ({"warm_start": False}, {}, [0] * 4), ({}, {"step": [1, 2]}, [0, 0, 0, 1, 2, 0, 0, 0])],
    ids=["warm", "cold", "a search and its refit start cold"],
)
def test_a_users_model_is_warm_started_and_retuned(options, tune, levels):
    CALLS.clear()
    fits = loop(models=Counting(tune=tune), rounds=4, retune_every=3, **options).feedback_fits
    assert (levels, list(fits.trials)) == (CALLS, [2, 0, 0, 2] if tune else [0] * 4)


@pytest.mark.parametrize(("kind", "options"), [(WMF, {}), (RelMF, {"link": "identity"}), (NaiveMF, {}), (ExpoMF, {})])
def test_a_warm_start_goes_on_from_the_last_fit(kind, options):
    observed = SMALL.build().observe()
    one, two, many = (kind(rounds=rounds, l2=1, factors=3, tune=False, **options) for rounds in (1, 2, 30))

    def after(model):
        return one.fit(type(observed)(**vars(observed) | {"previous": model.fit(observed).learned.values})).scores()

    if kind in (WMF, RelMF):
        assert after(one) == pytest.approx(two.fit(observed).scores(), abs=1e-3)
    settled = many.fit(observed).scores()
    assert np.abs(after(many) - settled).mean() < 0.7 * np.abs(one.fit(observed).scores() - settled).mean()


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({"world": SMALL, "feedback": {"slate": 16}}, "feedback.slate: The world has only 15 items"),
        ({"feedback": {"models": "ceiling"}}, "`oracle` shows the most"),
        ({"feedback": {"estimators": {"kind": "ips", "propensity": "popularity"}}}, "Here θ is logged"),
        ({"feedback": {"estimators": "bpr"}}, "Unknown estimator 'bpr'"),
        ({"data": {"train": np.eye(12)}, "feedback": {}}, "Use a `world`"),
    ],
)
def test_what_a_loop_cannot_run_is_refused(scenario, message):
    with pytest.raises(InputError, match=message):
        run(scenario)


def test_first_time_clicks_and_loops_without_repeats_have_their_closed_forms():
    """Item 0 is always clicked in the first log, and item 1, once shown, half of the time."""
    world = World.from_arrays(np.tile([1, 0, 0], (4000, 1)), np.tile([1, 0.5, 0.2], (4000, 1)))
    options = {"models": "oracle", "rounds": 3, "slate": 1, "exploration": 0}
    repeating = means(loop(world, **options), "oracle")
    assert (list(repeating.clicks), list(repeating.first_clicks)) == ([1, 1, 1], [0, 0, 0])
    fresh = means(loop(world, repeats=False, **options), "oracle")
    assert list(fresh.clicks) == pytest.approx([0.5, 0.5 * 0.5 + 0.5 * 0.2, 0.25 * 0.5 + 0.65 * 0.2], abs=0.01)
    assert np.allclose(fresh[["first_clicks", "regret"]], np.column_stack([fresh.clicks, np.zeros(3)]))


@pytest.mark.parametrize("barred", [[1, 0, 0, 0, 0], [0, 1, 1, 0, 1], [1, 1, 1, 1, 1]])
def test_barred_items_are_in_no_slate_and_the_logged_propensities_allow_for_that(barred):
    users, barred = 25_000, np.array(barred, bool)
    block = World.from_arrays(np.ones((users, 5)), np.ones((users, 5))).block(slice(0, users))
    scores = np.tile([2.0, 1, 1, 1, 0], (users, 1))
    served = serve(block, scores, Positions(3, 0.5, 1), ClickNoise(), Seed(0), np.tile(barred, (users, 1)))
    assert not barred[served.shown[served.is_filled]].any()
    assert served.block.theta[0].sum() == pytest.approx(LOOKS[: (~barred).sum()].sum())
    drawn = np.bincount(served.shown.ravel(), served.clicks.ravel(), 5) / users
    assert drawn == pytest.approx(served.block.theta[0], abs=0.01)
