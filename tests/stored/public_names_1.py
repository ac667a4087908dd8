"""A user's program, written against the first release, that uses every public name. Never edit it to make it pass.

Run it in an empty folder: it writes its own input files.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import strategies

import testbed
from testbed import data, estimators, models, testing, worlds


class Smoothed(estimators.PointwiseEstimator):
    offset: float = 0.05

    def weights(self, click, cells):
        relevant = click / (cells.theta + self.offset)
        return relevant, 1 - relevant


class Ideal(estimators.Estimator):
    uses_propensity = False
    uses_relevance = True

    def estimate(self, clicks, cells, losses):
        return np.mean(cells.gamma * losses.if_relevant + (1 - cells.gamma) * losses.if_irrelevant)


class FirstCorrected(estimators.PairwiseEstimator):
    def weights(self, click, cells):
        return click / cells.theta, 1 - click


class Smooth(estimators.EstimatedPropensity):
    def estimate(self, clicks):
        counts = clicks.sum(axis=0) + 5
        return counts / counts.max()


class FrontPage(worlds.Exposure):
    def theta(self, audience):
        assert isinstance(audience, worlds.Audience)
        assert audience.generator.random(audience.gamma.shape).shape[0] == len(audience.user_rank)
        return np.where(audience.item_rank <= 5, 0.9, 0.4)


class RandomFactors(models.Model):
    uses_propensity = False

    def learn(self, observed, seed):
        users, items = observed.clicks.shape
        return data.Factored(seed.generator().random((users, 2)), seed.generator().random((items, 2)))


class Broken(models.Model):
    def learn(self, observed, seed):
        raise testbed.FitError("No fit.")


def raised(kind, function, *arguments):
    try:
        function(*arguments)
    except kind as error:
        return str(error)
    raise SystemExit(f"Expected {kind.__name__}.")


def require(results, **tables):
    for name, columns in tables.items():
        assert len(results[name]), name
        assert set(columns.split()) <= set(getattr(results, name).columns), name


# Worlds.
recipe = worlds.Synthetic(users=30, items=20, exposure={"kind": "popularity", "power": 0.25})
world = recipe.build(seed=1)
observed = world.observe(seed=2)
assert isinstance(observed, data.Observed)
assert world.shape == world.theta().shape == world.gamma().shape == (30, 20)
np.save("theta.npy", world.theta())
np.save("gamma.npy", world.gamma())
assert np.array_equal(worlds.Arrays(theta="theta.npy", gamma="gamma.npy").build().gamma(), world.gamma())
noise = data.ClickNoise(relevant=0.9, irrelevant=0.1)
assert worlds.World.from_arrays([[1, 0.5]], [[0.2, 0.8]], click_noise=noise).shape == (1, 2)

# Logs.
generator = np.random.default_rng(0)
ratings = pd.DataFrame(np.argwhere(np.ones((20, 12))), columns=["user", "item"])
ratings["rating"] = generator.integers(1, 6, len(ratings))
in_training = generator.random(len(ratings)) < 0.6
ratings[in_training].to_csv("train.csv", index=False)
ratings[~in_training].to_csv("test.csv", index=False)
log = data.read_log("train.csv", threshold=4)
assert log.clicks.nnz == (ratings[in_training].rating >= 4).sum()
assert "train.csv" in log.note
Path("events.txt").write_text("account;video;watched\nann;007;3\nbob;NA;1\n")
roles = {"user": "account", "item": "video", "value": "watched"}
assert data.read_log("events.txt", 2, columns=roles, separator=";", header=True, layout="log").clicks.nnz == 1
assert data.read_log(ratings).clicks.shape == data.read_log(np.eye(20, 12)).clicks.shape
assert "absent.csv" in raised(testbed.InputError, data.read_log, "absent.csv")
assert worlds.SemiSynthetic(ratings="train.csv", rank=2, min_item_ratings=1).build().shape == (20, 12)

# Estimators.
losses = estimators.LocalLosses(np.array([[1.0, 1.0]]), np.array([[0.5, 2.0]]))
assert estimators.IPS().estimate(np.array([[1.0, 0.0]]), estimators.Cells(np.full((1, 2), 0.5)), losses) == 1.75
testing.assert_unbiased(estimators.IPS, examples=5)
always_seen = testing.worlds(max_users=1, max_items=2, theta=strategies.just(1.0), gamma=strategies.just(0.5))
testing.assert_unbiased(estimators.Naive(), always_seen, examples=5)
assert "is biased" in raised(AssertionError, testing.assert_unbiased, Smoothed, always_seen)

# Models.
small = {"factors": 2, "rounds": 2, "trials": 1}
for model in [
    models.Random(),
    models.Popularity(),
    models.IPSPopularity(propensity=Smooth()),
    models.MF(estimator=Smoothed(offset=0.1), **small),
    models.NaiveMF(**small),
    models.WMF(weight=3, **small),
    models.ExpoMF(**small),
    models.RelMF(**small),
    models.ClippedRelMF(floor=0.2, **small),
    models.MFDU(**small),
    models.BPR(**small),
    models.UBPR(**small),
    models.UPL(**small),
]:
    assert model.fit(observed, seed=3).scores().shape == world.shape
fitted = models.LikelihoodMF(**small).fit(log)
assert isinstance(fitted, models.Fitted)
assert {"l2", "rounds"} <= set(fitted.chosen)
fitted.save("model.npz")
loaded = models.load_model("model.npz")
assert loaded.recommend("7", k=3).equals(fitted.recommend(user=7, k=3))
assert list(loaded.recommend("7", include_clicked=True).columns) == ["item", "score"]
scores = pd.DataFrame(loaded.scores(), loaded.user_ids, loaded.item_ids).stack()
scores.rename_axis(["user", "item"]).rename("score").to_csv("scores.csv")

# Runs.
audited = [
    estimators.Naive(),
    estimators.WMF(weight=3),
    estimators.ExpoMF(),
    estimators.IPS(),
    estimators.IPS(propensity=Smooth(), label="smooth"),
    estimators.ClippedIPS(floor=0.5),
    estimators.AffineIPS(click_noise=noise),
    estimators.NonNegativeIPS(),
    estimators.BPR(),
    estimators.UBPR(),
    estimators.UPL(),
    Smoothed(label="smoothed"),
    Ideal(label="ideal"),
    FirstCorrected(label="first corrected"),
]
scenario = {
    "world": {"users": 30, "items": 20, "exposure": FrontPage()},
    "sweep": {"world.users": [30]},
    "audit": {"estimators": audited, "losses": "log", "predictions": "random"},
    "metric_audit": {"replications": 5, "metrics": ["dcg@5"]},
    "benchmark": {"replications": 2, "models": [RandomFactors(label="mine"), "popularity"], "metrics": ["ndcg@5"]},
}
results = testbed.run(scenario, jobs=1, overrides={"audit.replications": 5}, out=None, scheduler=None)
assert results.problems == []
assert len(results.audit) == len(audited)
moments = "ideal exact_mean exact_bias exact_variance mc_mean mc_bias mc_se mc_variance rmse verdict"
require(
    results,
    audit=f"world.users prediction loss estimator max_weight_error {moments}",
    audit_draws="estimator",
    lowest_rmse="rmse lowest ratio_to_best_other",
    popularity_split="exact_bias exact_variance",
    clipping="floor exact_mse best",
    limits="estimator limit_ndcg",
    propensities="log_rmse effective_clicks",
    metric_audit=f"ranker metric estimator {moments}",
    ranker_choice="metric estimator picks_best",
    benchmark="model metric slice mean ci_low ci_high diverged failed note",
    differences="metric slice difference ci_low ci_high p_value",
    benchmark_runs="replication value",
    fits="replication status chosen",
    world="users items",
)

Path("mine.yaml").write_text("data: {train: train.csv, test: test.csv}\nbenchmark: {replications: 1}\n")
compared = {"benchmark.models": [models.Scores(path="scores.csv"), Broken(label="broken")]}
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    results = testbed.run("mine.yaml", jobs=1, overrides=compared, data_dir=Path.cwd())
assert results.problems
assert any("failures" in str(warning.message) for warning in caught)
assert {"scores", "random", "popularity"} <= set(results.benchmark.model)
require(results, data="", failures="message traceback")
