"""The ceiling is the posterior mean, and is offered only where that is the best possible."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import by_subject, run
from scipy.special import expit

from testbed import InputError
from testbed.core.given import Given
from testbed.core.seeds import Seed
from testbed.models import BayesMF, Model
from testbed.models.ceiling import Ceiling, Prior
from testbed.studies.benchmark.conclusions import Limit
from testbed.studies.benchmark.result import BenchmarkResult
from testbed.worlds import Synthetic


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gain", "noticed", "impressions"),
    [("fresh", 1, False), ("realised", 1, False), ("realised", 0.75, False), ("fresh", 0.8, True)],
)
def test_it_matches_importance_sampling_from_the_prior(gain, noticed, impressions):
    relevance = {"rank": 1, "offset": -0.5, "spread": 1.5, "quality": 1}
    exposure = {"power": 0.3, "level": 0.9}
    recipe = Synthetic(users=3, items=3, relevance=relevance, exposure=exposure, click_noise={"relevant": noticed})
    world, generator = recipe.build(1), np.random.default_rng(0)
    observed = world.observe(2, with_impressions=impressions)
    theta = noticed * (observed.impressions.pattern(3).toarray() if impressions else world.theta())
    clicks = observed.clicks.toarray() > 0
    tastes, traits, appeal = generator.normal(size=(3, 400_000, 3))
    gamma = expit(1.5 * tastes[:, :, None] * traits[:, None, :] + appeal[:, None, :] - 0.5)
    weights = np.where(clicks, theta * gamma, 1 - theta * gamma).prod(axis=(1, 2))
    gains = gamma if gain == "fresh" else np.where(clicks, 1, gamma * (1 - theta) / (1 - theta * gamma))
    expected, model = np.average(gains, axis=0, weights=weights), Ceiling(steps=12_000, impressions=impressions)
    found = model.fit(replace(observed, prior=Prior(recipe.latents(1), gain)), Seed(0)).scores()
    assert found == pytest.approx(expected, abs=0.035)
    assert found != pytest.approx(gains.mean(axis=0), abs=0.07), "the prior's mean would pass too"


@pytest.mark.parametrize(
    ("world", "cause"),
    [
        ({"exposure": "correlated"}, "can depend on γ"),
        ({"exposure": "slates"}, "can depend on γ"),
        ({"confounding": 2}, "confounding"),
        ({"relevance": "beta"}, "low_rank"),
        ({"click_noise": {"irrelevant": 0.1}}, "accidental"),
    ],
)
def test_it_is_refused_where_it_would_be_no_ceiling(world, cause):
    with pytest.raises(InputError, match=f"no ceiling here.*{cause}"):
        run({"world": world, "benchmark": {"models": "ceiling"}})


def benchmark(relevance, models, steps=600):
    options = {"models": [*models, {"kind": "ceiling", "steps": steps}], "metrics": "ndcg@10", "replications": 3}
    world = {"users": 150, "items": 40, "relevance": relevance, "exposure": {"kind": "uniform", "level": 0.6}}
    return {"world": world, "benchmark": options}


TASTES = {"rank": 2, "spread": 3, "quality": 0}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("relevance", "model", "limit"),
    [
        ({"spread": 0}, "popularity", Limit.DATA),
        (TASTES, "ips_popularity", Limit.METHOD),
        (TASTES, "popularity", Limit.METHOD_OR_THETA),
    ],
)
def test_it_tells_a_weak_method_from_too_few_data(relevance, model, limit):
    """Without tastes, popularity is the right model. With nothing else, it is useless."""
    (room,) = BenchmarkResult(run(benchmark(relevance, [model]))._run).headrooms
    assert (room.limit, room.model) == (limit, model)


def test_a_ceiling_is_set_only_against_models_that_saw_what_it_saw():
    seeing = {"kind": "ceiling", "impressions": True, "steps": 600, "label": "seeing"}
    scenario = benchmark(TASTES, ["ips_popularity", {"kind": "likelihood_mf", "impressions": True}, seeing])
    results = run(scenario)
    rooms = {room.ceiling: room.model for room in BenchmarkResult(results._run).headrooms}
    assert rooms == {"seeing": "likelihood_mf", "ceiling": "ips_popularity"}
    means = results.benchmark.query("slice == 'all'").set_index("model")["mean"]
    assert means.seeing > max(means.ceiling + 0.01, means.likelihood_mf)
    assert "Likelihood MF (given the impressions) is better than IPS popularity" in results.answer
    assert list(results.benchmark.query("slice == 'all'").impressions) == [False, True, True, False]


class Cheat(Model):
    def learn(self, observed, seed):
        return Synthetic(**benchmark(TASTES, [])["world"]).build().gamma()


def test_a_ceiling_that_is_clearly_beaten_is_not_called_near():
    found = by_subject(run(benchmark(TASTES, [Cheat(label="cheat")])))["Ceiling against cheat"]
    assert (found.verdict, found.value["limit"]) == ("worse", "passed")


def test_chains_that_disagree_are_reported_and_give_no_ceiling():
    said = by_subject(run(benchmark({"rank": 2, "spread": 3}, ["popularity"], steps=15)))
    assert said["Ceiling"].note.startswith("3 of its 3 fits did not converge")
    assert "Ceiling against Popularity" not in said


def test_bayes_mf_comes_near_it_without_the_prior():
    scores = run(benchmark({"rank": 2, "spread": 3}, [BayesMF(steps=600), "popularity"])).benchmark
    bayes, popularity, ceiling = scores.query("slice == 'all'")["mean"]
    assert ceiling - 0.02 < bayes < ceiling + 0.005
    assert popularity < bayes - 0.1
    assert Model.kinds["bayes_mf"]().needs().given == Given.TRUE_THETA
