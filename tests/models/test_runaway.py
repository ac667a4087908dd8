"""Tuned fits do not follow negative weights to absurd scores, and a fit that does is never passed on."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from helpers import run
from scipy.special import expit

from testbed.core.errors import FitError
from testbed.core.seeds import Seed
from testbed.data.cells import Stored
from testbed.estimators import DR
from testbed.models import MF, UBPR, ClippedRelMF, JointMF, Model, NaiveMF, RelMF
from testbed.models.factor_model import FactorModel
from testbed.models.fitted import Learned
from testbed.models.folds import Fold
from testbed.models.selection import Selection
from testbed.models.tuning import tune
from testbed.studies.feedback.loop import Refitter
from testbed.worlds import Synthetic, World

STEEP = Synthetic(users=100, items=40, exposure={"power": 1})
WORLD = Synthetic(users=200, items=60).build()
OBSERVED = WORLD.observe()
EVERYTHING = Fold.everything(OBSERVED.shape, Seed(0))
UNTUNED = {"l2": 0.5, "tune": False}


def log_loss(logits, gamma):
    return np.mean(np.logaddexp(0, logits) - gamma * logits)


def one_row(theta, clicks):
    """Every item is shown, and the first `clicks` of them are clicked."""
    observed = World.from_arrays([np.ones(100)], [1.0 * (np.arange(100) < clicks)]).observe(with_impressions=True)
    rows = replace(observed.impressions, theta=np.full(100, theta))
    return replace(
        observed, theta=Stored(np.full((1, 100), theta)), impressions=rows, imputed=Stored(np.full((1, 100), 0.5))
    )


@pytest.mark.parametrize(
    ("model", "theta", "item", "score", "expected"),
    [
        # Ten clicks have w¹ = 10 and w⁰ = −9, so 9 × the overshoot may reach 2% of 190.
        (RelMF(), 0.1, 0, 10.4, False),
        (RelMF(), 0.1, 0, 10.5, True),
        (RelMF(link="identity"), 0.1, 0, 10.5, True),
        (RelMF(), 0.1, 0, -50, False),
        (RelMF(), 1, 0, 50, False),
        (NaiveMF(), 0.1, 0, 50, False),
        (MF(estimator=DR()), 0.1, 99, -50, True),
        (MF(estimator=DR()), 0.1, 99, 50, False),
        (UBPR(), 0.1, 0, 50, False),
        (UBPR(beta=100), 0.1, 0, 50, True),
        (JointMF(), 1, 0, 50, True),
    ],
)
def test_only_a_score_that_a_negative_weight_pulls_past_the_limit_has_run_away(model, theta, item, score, expected):
    observed = one_row(theta, clicks=10)
    if isinstance(model, JointMF):
        observed = replace(observed, impressions=None)
    scores = Stored(score * (np.arange(100) == item)[None, :].astype(float))
    assert model.has_run_away(scores, observed, Fold.everything((1, 100), Seed(0))) == expected


class Climbing(FactorModel):
    """Its score is round × speed / l2, and has run away above 10."""

    uses_propensity = False
    speed: float = 1

    def noise_level(self, observed, fold):
        return 1

    def train(self, observed, fold, l2, seed):
        return (Stored(np.full((1, observed.shape[1]), number * self.speed / l2)) for number in count(1))

    def has_run_away(self, scores, observed, fold):
        return scores.matrix.max() > 10


PREFERS_HIGH_SCORES = Selection(EVERYTHING, lambda scores: -scores.matrix.max())


@pytest.mark.parametrize(
    ("speed", "fixed", "l2", "rounds", "ran_away"),
    [
        (1, {}, 1, 8, False),
        (3, {}, 4, 8, False),
        (3, {"l2": 1}, 1, 3, False),
        (3, {"tune": False}, 1, 8, True),
        (1000, {}, 1, 8, True),
    ],
)
def test_a_runaway_gets_a_stronger_penalty_or_fewer_rounds_but_keeps_what_the_user_fixed(
    speed, fixed, l2, rounds, ran_away
):
    found = tune(Climbing(speed=speed, rounds=8, trials=1, **fixed), OBSERVED, Seed(0), PREFERS_HIGH_SCORES)
    assert (found.chosen, found.diverged) == ({"l2": l2, "rounds": rounds}, ran_away)
    assert found.values.matrix.max() == rounds * speed / l2


@pytest.mark.parametrize("speeds", [[1.1, 3], [3, 1.1]])
def test_a_setting_that_ran_away_loses_though_its_loss_is_lower(speeds):
    model = Climbing(rounds=8, trials=1, tune={"speed": speeds})
    assert tune(model, OBSERVED, Seed(0), PREFERS_HIGH_SCORES).chosen["speed"] == 1.1


@pytest.mark.slow
@pytest.mark.parametrize("model", [RelMF(), RelMF(refit=False)], ids=["refit", "no refit"])
def test_default_fits_under_a_steep_tail_stay_near_the_truth(model):
    for seed in range(8):
        world = STEEP.build(seed)
        logits = model.fit(world.observe(seed), seed).scores()
        assert log_loss(logits, world.gamma()) < np.log(2)


@pytest.mark.slow
def test_least_squares_does_not_chase_heavy_weights():
    for seed in range(8):
        world = Synthetic(users=200, items=60, exposure="log_uniform").build(seed)
        scores = RelMF(link="identity").fit(world.observe(seed), seed).scores()
        assert np.mean((scores - world.gamma()) ** 2) < 0.25


def test_a_good_fit_of_strong_tastes_is_left_alone_though_some_logits_are_large(monkeypatch):
    world = Synthetic(users=800, items=200, relevance={"spread": 6, "rank": 2}, exposure={"power": 0.1}).build()
    guarded = RelMF().fit(world.observe()).scores()
    monkeypatch.setattr(RelMF, "has_run_away", lambda *_: False)
    assert guarded.max() > 10
    assert np.array_equal(guarded, RelMF().fit(world.observe()).scores())


def test_a_given_penalty_is_kept_and_the_fit_stops_in_time():
    # With θ a fifth of the truth, the held-out loss falls without bound too.
    fitted = RelMF(l2=2, propensity={"kind": "distorted", "scale": 0.2}).fit(OBSERVED)
    assert fitted.chosen["l2"] == 2
    assert fitted.scores().max() < 20


def test_fit_refuses_a_diverged_model_and_both_cures_work():
    with pytest.raises(FitError, match="diverged"):
        RelMF(**UNTUNED).fit(OBSERVED)
    for cured in RelMF(), ClippedRelMF():
        assert np.mean((expit(cured.fit(OBSERVED).scores()) - WORLD.gamma()) ** 2) < WORLD.gamma().var()


def test_a_diverged_imputation_is_not_used():
    model = MF(estimator=DR(imputation={"kind": "relmf"} | UNTUNED))
    with pytest.raises(FitError, match="diverged"):
        model.fit(WORLD.observe(with_impressions=True))


def test_fit_refuses_a_model_that_did_not_converge():
    class Unsettled(Model):
        def learn(self, observed, seed):
            return Learned(observed.theta, converged=False)

    with pytest.raises(FitError, match="did not converge"):
        Unsettled().fit(OBSERVED)


@pytest.mark.parametrize(
    "model", [RelMF(), RelMF(l2=3), RelMF(l2=3, rounds=2, tune=False)], ids=["tuned", "l2", "fixed"]
)
def test_warm_starts_do_not_add_up_to_a_runaway(model):
    refitter = Refitter(model, retune_every=100, warm_start=True, seed=Seed(0))
    for _ in range(10):
        assert np.asarray(refitter.fit(OBSERVED).values).max() < 20


def test_a_loop_whose_fit_diverges_has_no_mean():
    models = ["relmf", {"kind": "relmf", "label": "untuned"} | UNTUNED]
    with pytest.warns(UserWarning, match="diverged"):
        results = run({"world": STEEP, "feedback": {"models": models, "rounds": 3, "replications": 2}})
    assert set(results.feedback.model) == set(results.feedback_totals.model) == {"relmf"}


@pytest.mark.slow
def test_dr_with_naive_bayes_predicts_coat_as_well_as_plain_mf(real_data):
    data = {"train": "coat/train.ascii", "test": "coat/test.ascii", "feedback": "ratings", "threshold": 4}
    models = [
        {"kind": "mf", "estimator": "shown_only", "label": "plain"},
        {"kind": "mf", "estimator": {"kind": "dr", "propensity": "naive_bayes"}, "label": "DR"},
    ]
    benchmark = {"models": models, "replications": 2, "metrics": "mse"}
    results = run({"data": data, "benchmark": benchmark}, data_dir=real_data)
    mse = results.benchmark.query("slice == 'all'").set_index("model")["mean"]
    assert mse["DR"] < mse["plain"]
