"""Every file in scenarios/ runs at a small size, meets its `expect`, and can be reported."""

import numpy as np
import pytest
from helpers import ROOT, rating_matrices, run, triples

from testbed.report.terminal import summary

SMALL_MODELS = {"benchmark.replications": 2, "world.users": 30, "world.items": 30}
SMALL = {
    "quickstart": {"world.users": 150, "world.items": 60, "benchmark.replications": 1, "world.exposure.power": 0.5},
    "clipping": {"world.users": 200},
    "wrong_propensities": {"world.users": 100, "world.items": 60, "audit.replications": 1000, "audit.margin": 0.02},
    "confounding": {"world.users": 100},
    "click_noise": {"world.users": 150},
    "no_support": {"world.users": 100},
    "slates": {"world.users": 150},
    "pairwise": {"world.users": 100, "world.items": 30},
    "offline_metrics": {
        "world.users": 150,
        "metric_audit.metrics": "dcg@10",
        "metric_audit.replications": 1000,
        "metric_audit.margin": 0.03,
    },
    "break_even": {"sweep.world.users": [3, 100], "sweep.world.exposure.power": [0.75, 2]},
    "taste_only": SMALL_MODELS,
    "likelihood_mf": SMALL_MODELS
    | {"benchmark.replications": 1, "benchmark.models": {"kind": "likelihood_mf", "trials": 1}},
    "semi_synthetic": {"benchmark.replications": 1, "sweep.world.power": [0.5, 2]},
    "coat": {"benchmark.replications": 1},
    "coat_published": {"benchmark.replications": 2},
    "yahoo_r3": {"benchmark.replications": 1},
}


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """Generated files in the layouts of the real data sets."""
    folder = tmp_path_factory.mktemp("data")
    for name in "coat", "yahoo-r3", "ml-latest-small":
        (folder / name).mkdir()
    for part, matrix in zip(("train", "test"), rating_matrices(), strict=True):
        np.savetxt(folder / f"coat/{part}.ascii", matrix, "%d")
        yahoo = folder / f"yahoo-r3/ydata-ymusic-rating-study-v1_0-{part}.txt"
        triples(matrix, 1).to_csv(yahoo, sep="\t", header=False, index=False)
    triples(rating_matrices()[0], 1).to_csv(folder / "ml-latest-small/ratings.csv", index=False)
    return folder


@pytest.mark.parametrize("path", sorted(ROOT.glob("scenarios/*.yaml")), ids=lambda path: path.stem)
def test_it_meets_its_expectations(path, stand_ins):
    results = run(path, overrides=SMALL[path.stem], data_dir=stand_ins)
    assert results.problems == []
    assert "nan" not in summary(results._run).lower().split()
    if "benchmark" in results:
        assert results.benchmark.query("metric != 'log_loss' and slice == 'all'")["mean"].notna().all()
    else:
        assert (results.get("audit", results.get("metric_audit")).expected != "").any()


def test_the_yahoo_scenario_gives_the_papers_two_tables(stand_ins, tmp_path):
    overrides = {"benchmark.replications": 1, "benchmark.models": "wmf"}
    run(ROOT / "scenarios/yahoo_r3.yaml", overrides=overrides, data_dir=stand_ins, out=tmp_path)
    for part in "all", "rare":
        assert r"Model & DCG@5 & Recall@5 & MAP@5 \\" in (tmp_path / f"tables/models_{part}.tex").read_text()
    assert "convention saito2020" in (tmp_path / "report.html").read_text("utf-8")
