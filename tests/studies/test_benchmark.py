import json

import numpy as np
import pytest
from helpers import ROOT, run
from scipy import stats

from testbed import FitError, InputError
from testbed.core.seeds import Seed
from testbed.models import Model, RelMF, load_model
from testbed.models.search import next_octave
from testbed.worlds import Synthetic

WORLD = {"users": 80, "items": 40}


class FailsOnce(Model):
    def learn(self, observed, seed):
        if seed.path[-1] == 1:
            raise FitError("No luck.")
        return np.arange(observed.shape[1])


class Snoop(Model):
    uses_propensity = False

    def learn(self, observed, seed):
        assert observed.gamma is None
        assert observed.theta is None
        return np.zeros(observed.shape[1])


def benchmark(models, **options):
    return run({"world": WORLD, "benchmark": {"models": models, "replications": 3} | options})


@pytest.mark.slow
def test_default_models_reach_the_reference_quality_where_only_factors_help():
    overrides = {"benchmark.models": ["ips_popularity", "naive_mf", "relmf"], "benchmark.replications": 2}
    table = run(ROOT / "scenarios/taste_only.yaml", overrides=overrides).benchmark
    ndcg = table.query("metric == 'ndcg@10' and slice == 'all'").set_index("model")["mean"]
    assert ndcg["ips_popularity"] < 0.36
    assert ndcg["naive_mf"] > 0.67 - 0.02
    assert ndcg["relmf"] > 0.74 - 0.02


def test_a_world_ranks_unclicked_items_by_gamma():
    model, world, seed = RelMF(rounds=3, trials=1), Synthetic(**WORLD).build(), Seed(0, ("benchmark", 0))
    values = (
        benchmark(model, metrics=["dcg@1", "log_loss"])
        .benchmark_runs.query("replication == 0 and slice == 'all'")
        .value
    )
    observed, gamma = world.observe(seed), world.gamma()
    scores, unclicked = model.fit(observed, seed).scores(), observed.clicks.toarray() == 0
    top, r = np.where(unclicked, scores, -np.inf).argmax(axis=1), 1 / (1 + np.exp(-scores))
    log_loss = -(gamma * np.log(r) + (1 - gamma) * np.log(1 - r)).mean()
    assert list(values) == pytest.approx([gamma[np.arange(80), top].mean(), log_loss])


def test_intervals_and_differences_are_paired_t():
    results = benchmark(["popularity", "ips_popularity"], metrics="ndcg@5")
    runs = results.benchmark_runs.query("slice == 'all'").pivot(index="replication", columns="model", values="value")
    row, gap = results.benchmark.iloc[0], results.differences.iloc[0]
    paired = stats.ttest_rel(runs.popularity, runs.ips_popularity)
    assert runs.popularity.nunique() == 3
    assert (row.ci_low, row.ci_high) == pytest.approx(stats.ttest_1samp(runs.popularity, 0).confidence_interval())
    assert (gap.ci_low, gap.ci_high, gap.p_value) == pytest.approx((*paired.confidence_interval(), paired.pvalue))


def test_untuned_relmf_is_reported_as_diverged_and_has_no_mean():
    table = benchmark(
        ["relmf", {"kind": "relmf", "tune": False, "l2": 0.5, "label": "untuned"}], metrics="log_loss"
    ).benchmark
    table = table.query("slice == 'all'").set_index("model")
    assert list(table.diverged) == [0, 3]
    assert list(table["mean"].isna()) == [False, True]


def test_a_failed_fit_is_neither_dropped_nor_redrawn():
    with pytest.warns(UserWarning, match="replication 1.*No luck"):
        results = benchmark([FailsOnce(label="flaky"), "popularity"], metrics="ndcg@5")
    assert list(results.fits.status) == ["ok", "failed", "ok"] + ["ok"] * 3
    flaky, other = results.benchmark.iloc[0], results.benchmark.iloc[1]
    assert np.isnan(flaky["mean"])
    assert flaky.note == "1 of 3 fits failed"
    assert other["mean"] > 0


def test_a_model_gets_only_what_it_declares_and_is_marked_for_it():
    table = benchmark(
        [Snoop(label="snoop"), "ips_popularity", {"kind": "oracle", "rounds": 1}], metrics="log_loss"
    ).benchmark
    assert list(table.privileges[:3]) == ["", "true θ", "true γ"]
    assert list(table.note[:3]) == ["its scores are not probabilities"] * 2 + [""]
    assert list(table["mean"][:3].isna()) == [True, True, False]


def test_a_grid_is_searched_as_given():
    # Tastes are strong, and only the lower penalty leaves any factors.
    world = {"users": 300, "items": 60, "relevance": {"rank": 2, "spread": 3}, "exposure": {"power": 0.2}}
    model = {"kind": "relmf", "tune": {"l2": [1000, 3], "factors": [2, 4]}}
    fits = run({"world": world, "benchmark": {"models": model, "replications": 3}}).fits
    assert set(fits.trials) == {4}
    assert {json.loads(chosen)["l2"] for chosen in fits.chosen} == {3}


def test_options_that_change_the_loss_are_not_chosen_by_that_loss():
    """By its own held-out loss, the lowest floor would lose or win on scale alone."""
    world = {"users": 300, "items": 60, "relevance": {"quality": 2}, "exposure": {"power": 0.7}}
    fits = run(
        {"world": world, "benchmark": {"models": {"kind": "clipped_relmf", "l2": 100, "tune": {"floor": [1, 0.01]}}}}
    ).fits
    assert {json.loads(chosen)["floor"] for chosen in fits.chosen} == {0.01}


FAR_ABOVE = pytest.mark.xfail(
    strict=True, raises=AssertionError, reason="It ends 0.4 octaves off: its first steps up are short."
)


@pytest.mark.parametrize("best", [-3.2, 0.1, 1.2, pytest.param(2.4, marks=FAR_ABOVE)])
def test_the_search_closes_in_on_the_best_l2(best):
    losses = {}
    for _ in range(7):
        octave = next_octave(losses)
        losses[octave] = (octave - best) ** 2
    assert len(losses) == 7
    assert abs(min(losses, key=losses.get) - best) <= 0.3


@pytest.mark.slow
def test_tuning_is_not_misled_by_weights_that_were_never_drawn(monkeypatch):
    world = Synthetic(users=200, items=100, exposure={"kind": "popularity_activity", "power": 1, "activity": 1}).build()

    def true_loss():
        fits = [RelMF().fit(world.observe(seed), seed).scores() for seed in range(6)]
        return np.mean([np.logaddexp(0, scores) - world.gamma() * scores for scores in fits])

    # Holding back runaways would rescue some of the misled fits.
    monkeypatch.setattr(RelMF, "has_run_away", lambda *_: False)
    guarded = true_loss()
    monkeypatch.setattr("testbed.models.noise.GradientNoise.is_mostly_unseen", False)
    assert guarded < true_loss() - 0.01


def test_a_file_that_is_no_model_is_refused(tmp_path):
    np.savez(tmp_path / "pickled.npz", header=np.array([{}]))
    (tmp_path / "text").write_text("hello")
    for name in "pickled.npz", "text", "missing":
        with pytest.raises(InputError, match="not a saved model"):
            load_model(tmp_path / name)
