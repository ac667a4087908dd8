"""A method gets what it declares, and no more."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import run

from testbed import InputError
from testbed.data import read_log
from testbed.data.cells import Stored
from testbed.estimators import Estimator, PairwiseEstimator, PointwiseEstimator
from testbed.models import MF, Model
from testbed.testing import assert_unbiased
from testbed.worlds import Synthetic

SMALL = {"users": 30, "items": 12}
WORLD = Synthetic(**SMALL).build()


class Shown(PointwiseEstimator):
    uses_impressions = True

    def weights(self, click, cells):
        return click / cells.theta, (cells.seen - click) / cells.theta


class MeanFirst(PointwiseEstimator):
    uses_propensity = False
    uses_impressions = True

    def weights(self, click, cells):
        return click / cells.mean_theta, (cells.seen - click) / cells.mean_theta


class Doubly(PointwiseEstimator):
    uses_imputation = True

    def weights(self, click, cells):
        relevant = cells.imputed + (click - cells.seen * cells.imputed) / cells.theta
        return relevant, 1 - relevant


@pytest.mark.parametrize(("plugin", "twin"), [(Shown, "shown_ips"), (MeanFirst, "shown_only"), (Doubly, "dr")])
def test_an_estimator_that_declares_its_needs_equals_its_built_in_twin(plugin, twin):
    def tables(estimator):
        model = {"kind": "mf", "estimator": estimator(), "rounds": 2, "trials": 1}
        sections = {
            "audit": {"estimators": [estimator()], "replications": 5},
            "benchmark": {"models": [model], "replications": 1},
            "feedback": {"models": [model], "estimators": [estimator()], "rounds": 2, "slate": 2, "replications": 1},
        }
        results = run({"world": SMALL} | sections)
        figures = results.audit.mc_mean, results.benchmark["mean"], results.feedback_audit.relative_bias
        return np.concatenate(figures), list(results.fits.impressions), "impressions" in results.audit

    (ours, *our_marks), (theirs, *their_marks) = tables(plugin), tables(Estimator.kinds[twin])
    assert (ours, our_marks) == (pytest.approx(theirs), their_marks)


@pytest.mark.parametrize(
    ("field", "flag"),
    [("seen", "uses_impressions"), ("mean_theta", "uses_impressions"), ("imputed", "uses_imputation")],
)
def test_an_estimator_that_reads_what_it_did_not_declare_is_told_the_flag(field, flag):
    class Undeclared(PointwiseEstimator):
        def weights(self, click, cells):
            return click, getattr(cells, field) - click

    with pytest.warns(UserWarning, match=f"{flag} = True"):
        assert "audit" not in run({"world": SMALL, "audit": {"estimators": Undeclared(), "replications": 5}})
    with pytest.raises(InputError, match=f"{flag} = True"):
        MF(estimator=Undeclared()).fit(WORLD.observe(with_impressions=True))
    with pytest.raises(InputError, match=f"{flag} = True"):
        assert_unbiased(Undeclared)


def test_declared_needs_are_met_or_refused_outside_a_run():
    options, observed = {"rounds": 2, "trials": 1}, WORLD.observe(with_impressions=True)
    fits = (MF(estimator=estimator, **options).fit(observed).scores() for estimator in (Doubly(), "dr"))
    assert np.array_equal(*fits)
    with pytest.raises(InputError, match="needs impressions"):
        MF(estimator=Shown(), **options).fit(WORLD.observe())


def test_a_pairwise_estimator_that_declares_impressions_is_told_that_it_cannot():
    class Pairs(PairwiseEstimator):
        uses_impressions = True

        def weights(self, click, cells):
            return click, cells.seen - click

    with pytest.raises(ValueError, match="Write a pointwise one"):
        Pairs()


class Guess(Model):
    uses_imputation = probabilities = True

    def learn(self, observed, seed):
        assert observed.impressions is not None
        return np.asarray(observed.imputed)


def test_any_model_may_ask_for_an_imputation():
    told = Guess(imputation={"kind": "noisy_truth", "noise": 0}, label="told")
    models = [told, Guess(imputed_from="same_draw", label="same"), "click_rate", Guess(label="cross")]
    results = run({"world": SMALL, "benchmark": {"models": models, "metrics": "ndcg@5", "replications": 1}})
    rows = results.benchmark.query("slice == 'all'").set_index("model")
    assert (rows["mean"]["told"], rows.privileges["told"]) == (pytest.approx(1), "true θ and true γ")
    assert rows["mean"]["same"] == rows["mean"]["click_rate"] != rows["mean"]["cross"]
    with pytest.raises(InputError, match="Unknown key"):
        run({"benchmark": {"models": {"kind": "relmf", "imputation": "click_rate"}}})


def test_a_model_gets_nothing_that_it_did_not_ask_for():
    class Asking(Model):
        def learn(self, observed, seed):
            given = observed.gamma, observed.impressions, observed.imputed
            return np.full(observed.shape[1], sum(each is not None for each in given))

    observed = replace(WORLD.observe(with_impressions=True), gamma=Stored(WORLD.gamma()))
    assert not Asking().fit(observed).scores().any()


@pytest.mark.parametrize("propensity", ["true", "popularity", "user_item"])
def test_theta_works_as_a_users_by_items_array(propensity):
    class Weighting(Model):
        def learn(self, observed, seed):
            theta, clicks = observed.theta, observed.clicks.toarray()
            whole = np.asarray(theta)
            assert whole.shape == theta.shape == observed.shape
            assert (theta[3, 4], (theta == whole).all(), np.mean(theta)) == (whole[3, 4], True, whole.mean())
            assert np.allclose(observed.clicks / theta, clicks * (1 / theta))
            theta *= 2
            assert np.array_equal(theta, 2 * np.asarray(observed.theta))
            return (clicks / observed.theta).sum(axis=0)

    observed = WORLD.observe()
    expected = Model.kinds["ips_popularity"](propensity=propensity).fit(observed).scores()
    assert Weighting(propensity=propensity).fit(observed).scores() == pytest.approx(expected)


def test_logged_propensities_work_as_an_array():
    table = {"user": [0, 1], "item": [0, 1], "propensity": [0.5, 0.25]}
    theta = read_log(pd.DataFrame(table)).theta
    assert (1 / theta).tolist() == [[2, 4], [2, 4]]
    with pytest.raises(AttributeError, match="asarray"):
        theta.mean()
