"""A benchmark in which some θ is measured on a random sample."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import run, verdicts

from testbed.core.errors import InputError
from testbed.core.given import Given
from testbed.core.seeds import Seed
from testbed.estimators.propensities import SampleEstimate
from testbed.models import NaiveMF, RelMF
from testbed.models.sample_rivals import RescaledMF, SampleMeans
from testbed.protocols.dataset import load
from testbed.protocols.log_protocols import protocol_of
from testbed.protocols.options import Data
from testbed.studies.benchmark.result import BenchmarkResult
from testbed.studies.benchmark.rivals import with_sample_rivals
from testbed.worlds import Synthetic

QUICK = {"link": "identity", "factors": 2, "rounds": 3, "trials": 1}


def measured(share, kind="relmf", **options):
    return {"kind": kind, "propensity": {"kind": "random_sample", "share": share}} | options


@pytest.mark.parametrize("link", ["identity", "sigmoid"])
def test_rescaled_mf_is_naive_mf_over_theta(link):
    world = Synthetic(users=60, items=20).build()
    observed = replace(world.observe(), random_sample=world.random_sample(0.2, Seed(0)))
    options, propensity = QUICK | {"link": link}, SampleEstimate(share=0.2)
    naive = NaiveMF(**options).fit(observed).scores()
    chances = naive if link == "identity" else 1 / (1 + np.exp(-naive))
    expected = chances / propensity.resolve(observed, Seed(0)).matrix
    assert RescaledMF(**options, propensity=propensity).fit(observed).scores() == pytest.approx(expected, rel=1e-5)


def test_rivals_are_added_once_for_each_size_with_the_options_of_naive_mf():
    models = [RelMF(propensity=SampleEstimate(share=share), label=str(share)) for share in (0.1, 0.2)]
    models += [SampleMeans(share=0.2), NaiveMF(factors=3)]
    added = with_sample_rivals(models)[len(models) :]
    assert [(each.kind, each.needs().random_share) for each in added] == [
        ("sample_means", 0.1),
        ("rescaled_mf", 0.1),
        ("rescaled_mf", 0.2),
    ]
    assert {each.factors for each in added[1:]} == {3}
    assert with_sample_rivals([RelMF(propensity="naive_bayes")]) == [RelMF(propensity="naive_bayes")]


def test_the_first_screen_sets_a_model_against_the_rivals_that_got_its_rows():
    world = {"users": 400, "items": 40, "relevance": {"spread": 0}, "exposure": {"power": 1}}
    models = [{"kind": "naive_mf"} | QUICK, measured(0.5, **QUICK), measured(0.01, label="thin", **QUICK)]
    results = run({"world": world, "benchmark": {"replications": 4, "metrics": "ndcg@10", "models": models}})
    fits = results.fits.drop_duplicates("model").set_index("model")
    assert list(fits.sample_rows) == [0, 8000, 160, 160, 160, 8000, 8000]
    assert list(fits.privileges) == ["", *[str(Given.RANDOM_SAMPLE)] * 6]
    assert list(verdicts(results, "Rel-MF against Naive MF")) == ["better"]
    rivals = {each.rival for each in results.findings if each.name == "thin"}
    assert {each for each in rivals if "%" in each} == {"Sample means, 1%", "Rescaled MF, 1%"}


def test_the_ceiling_is_not_set_against_models_that_saw_a_sample():
    world = {"users": 60, "items": 20, "exposure": {"power": 1.5}}
    models = ["popularity", measured(0.9, "ips_popularity"), {"kind": "ceiling", "steps": 600}]
    results = run({"world": world, "benchmark": {"replications": 2, "metrics": "ndcg@5", "models": models}})
    assert [room.model for room in BenchmarkResult(results._run).headrooms] == ["popularity"]


def real_data(candidates):
    """Returns the `data` section and each pair's outcome."""
    world = Synthetic(users=60, items=20).build()
    liked = np.random.default_rng(0).random(world.shape) < world.gamma()
    cells = pd.DataFrame(np.indices(world.shape).reshape(2, -1).T, columns=["user", "item"]).assign(click=liked.ravel())
    train = cells[cells.click].sample(frac=0.4, random_state=0)[["user", "item"]]
    test = {"test": cells.sample(frac=0.5, random_state=1), "complete": cells, "positives": cells[cells.click]}
    data = {"train": train, "test": test[candidates], "candidates": "test" if candidates == "test" else "complete"}
    return data, liked


@pytest.mark.parametrize("candidates", ["test", "complete", "positives"])
def test_on_real_data_the_sample_has_true_outcomes_and_is_not_scored(candidates):
    data, liked = real_data(candidates)
    protocol = protocol_of(load(Data(**data)))

    def scored(split):
        found = np.zeros(liked.shape, bool)
        for rows in split.blocks:
            items, _, is_candidate = split.judgements(rows)
            found[rows, items] = is_candidate
        return found

    split = protocol.split(Seed(0), 0.25)
    sample = split.observed.random_sample.ratings
    assert len(sample.users) == (150 if candidates == "test" else 300)
    assert list(sample.outcomes) == list(liked[sample.users, sample.items])
    expected = scored(protocol.split(Seed(0)))
    expected[sample.users, sample.items] = False
    assert (scored(split) == expected).all()
    models = [measured(0.25, "ips_popularity")]
    results = run({"data": data, "benchmark": {"replications": 2, "metrics": "ndcg@5", "models": models}})
    assert (results.problems, set(results.fits.sample_rows)) == ([], {0, len(sample.users)})


@pytest.mark.parametrize("model", [measured(0.1), "sample_means"])
def test_a_log_without_a_random_test_is_refused(model):
    with pytest.raises(InputError, match="needs a `test` file"):
        run({"data": {"train": real_data("test")[0]["train"]}, "benchmark": {"models": [model]}})
