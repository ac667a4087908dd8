"""The split of a model's error, against closed forms."""

from itertools import product

import numpy as np
import pytest
from helpers import run
from scipy import stats
from scipy.special import expit, logit, rel_entr

from testbed.data.cells import Stored
from testbed.display.blocks import Table
from testbed.models import Model
from testbed.models.fitted import Learned
from testbed.studies.benchmark.report.errors import error_section
from testbed.studies.benchmark.result import BenchmarkResult

GAMMA = np.random.default_rng(0).uniform(0.1, 0.9, (20, 10))
THETA = np.tile([0.9] * 2 + [0.1] * 8, (20, 1))
WORLD = {"kind": "arrays", "theta": THETA, "gamma": GAMMA}


class Clicked(Model):
    """0.8 where there is a click, and 0.1 elsewhere."""

    probabilities = True

    def learn(self, observed, seed):
        return 0.1 + 0.7 * observed.clicks.toarray().astype(float)


def divergence(p, q):
    return rel_entr(p, q) + rel_entr(1 - p, 1 - q)


def exact(loss):
    p = THETA * GAMMA
    if loss == "squared":
        return (0.1 + 0.7 * p - GAMMA) ** 2, 0.49 * p * (1 - p)
    centre = expit(p * logit(0.8) + (1 - p) * logit(0.1))
    return divergence(GAMMA, centre), p * divergence(centre, 0.8) + (1 - p) * divergence(centre, 0.1)


def split(replications, **scenario):
    benchmark = {"models": Clicked(label="m"), "replications": replications, "metrics": "log_loss"}
    return run({"world": WORLD, "benchmark": benchmark} | scenario).model_error


def test_the_split_matches_the_closed_form_for_both_losses_and_each_slice():
    table, head = split(60).set_index(["loss", "slice"]), np.argsort(-(THETA * GAMMA).sum(axis=0))[:2]
    columns = {"all": np.arange(10), "head": head, "tail": np.setdiff1d(np.arange(10), head)}
    for loss, part in product(("squared", "log"), columns):
        row, (bias, variance) = table.loc[loss, part], (own[:, columns[part]].mean() for own in exact(loss))
        assert abs(row.bias - bias) < 3 * row.bias_se < 0.1 * (bias + variance)
        assert abs(row.variance - variance) < 3 * row.variance_se < 0.1 * (bias + variance)
        assert row.error == pytest.approx(row.bias + row.variance)


@pytest.mark.slow
def test_four_replications_give_no_excess_bias_and_honest_errors():
    """The plain estimate would be too large by a quarter of the variance, which is 14 of these standard errors."""
    rows = split(4, sweep={"seed": range(40)}).query("loss == 'squared' and slice == 'all'")
    for part, truth in zip(("bias", "variance"), exact("squared"), strict=True):
        assert abs(rows[part].mean() - truth.mean()) < 3 * stats.sem(rows[part]) < exact("squared")[1].mean() / 4
        assert np.sqrt((rows[f"{part}_se"] ** 2).mean()) == pytest.approx(rows[part].std(), rel=0.35)


def test_too_few_replications_leave_figures_empty():
    assert list(split(1).iloc[0][["bias", "error", "error_se"]].isna()) == [True, False, True]
    assert list(split(2).iloc[0][["bias", "bias_se", "error_se"]].isna()) == [False, True, False]


def test_a_sample_of_cells_stands_for_all(monkeypatch):
    monkeypatch.setattr("testbed.studies.benchmark.model_error.SAMPLE_CELLS", 100)
    row = split(20).iloc[0]
    assert abs(row.bias - exact("squared")[0].mean()) < 3 * row.bias_se
    assert row.bias_se == pytest.approx(exact("squared")[0].std() * np.sqrt(0.5 / 100), rel=0.25)


@pytest.mark.slow
def test_who_gets_which_split_and_naive_mf_has_the_larger_bias():
    models = [
        "popularity",
        *({"kind": kind, "rounds": 4, "trials": 2} for kind in ("wmf", "expomf", "naive_mf", "relmf")),
    ]
    scenario = {"world": {"users": 200, "items": 40}, "benchmark": {"models": models, "replications": 3}}
    results = run(scenario)
    rows = results.model_error.query("slice == 'all'")
    both = ["squared", "log"]
    assert rows.groupby("model").loss.agg(list).to_dict() == {
        "wmf": both[:1],
        "expomf": both[:1],
        "naive_mf": both,
        "relmf": both,
    }
    naive, ips = (rows[rows.model == label].iloc[0] for label in ("naive_mf", "relmf"))
    assert (naive.bias > 1.5 * ips.bias, ips.variance > 1.5 * naive.variance) == (True, True)
    assert results.predicted_relevance.query("model == 'naive_mf' and slice == 'tail'").predicted.max() < 0.2


def test_declared_probabilities_get_a_log_loss_and_are_checked():
    class Counts(Clicked):
        def learn(self, observed, seed):
            return np.arange(10)

    with pytest.warns(UserWarning, match="outside 0 to 1"):
        table = run({"world": WORLD, "benchmark": {"models": [Clicked(), Counts()], "metrics": "log_loss"}}).benchmark
    clicked, unclicked = (-GAMMA * np.log(r) - (1 - GAMMA) * np.log(1 - r) for r in (0.8, 0.1))
    assert table["mean"][0] == pytest.approx(np.mean(unclicked + THETA * GAMMA * (clicked - unclicked)), rel=0.02)


class Scattered(Model):
    """The right logit on average, so that all of its error is variance."""

    spread: float

    def learn(self, observed, seed):
        return Learned(Stored(logit(GAMMA) + seed.generator().normal(0, self.spread, GAMMA.shape)), logits=True)


@pytest.mark.parametrize(("spread", "replications", "rough"), [(0.5, 2, False), (6, 2, True), (3, 60, False)])
def test_a_split_of_the_log_loss_is_right_or_withheld(spread, replications, rough):
    benchmark = {"models": Scattered(spread=spread), "replications": replications, "metrics": "log_loss"}
    results = run({"world": WORLD, "benchmark": benchmark})
    row = results.model_error.query("loss == 'log' and slice == 'all'").iloc[0]
    assert row.rough == rough and row.error > 0
    assert np.isnan(row.bias) if rough else abs(row.bias) < 0.2 * row.error
    tables = [block for block in error_section(BenchmarkResult(results._run)) if isinstance(block, Table)]
    assert [table.rows[0][1] == "–" for table in tables] == [False, rough]
