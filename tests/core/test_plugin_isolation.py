"""No plug-in can change, or take down, what is not its own."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_tables, command, rating_matrices, run, triples, without_workers

from testbed.estimators import EstimatedPropensity, Estimator, PairwiseEstimator, PointwiseEstimator
from testbed.models import Model
from testbed.testing import assert_unbiased
from testbed.worlds import Exposure, Synthetic, World
from testbed.worlds.predictions import Prediction

WORLD = {"users": 30, "items": 12}
AUDIT = {"replications": 20, "predictions": ["noisy_truth", "popularity"]}
EDITS = {
    "nothing": lambda seen: None,
    "data": lambda seen: seen.clicks.data.fill(0),
    "indices": lambda seen: seen.clicks.indices.fill(0),
    "indptr": lambda seen: seen.clicks.indptr[1:-1].fill(0),
    "setdiag": lambda seen: (seen.clicks.setdiag(0), seen.clicks.eliminate_zeros()),
    "clicked cells": lambda seen: seen.clicked_cells[1].fill(0),
    "theta": lambda seen: [array.fill(1) for name, array in vars(seen.theta).items() if name != "shape"],
    "ids": lambda seen: seen.item_ids.rename("edited", inplace=True),
}


class Editor(Model):
    edit: str = "nothing"

    def learn(self, observed, seed):
        scores = observed.clicks.sum(axis=0)
        EDITS[self.edit](observed)
        return scores


class Counted(EstimatedPropensity):
    offsets: list[float] = [1.0]
    scale: dict[str, float] = {"all": 1.0}
    edits: bool = False

    def estimate(self, clicks):
        counts = clicks.sum(axis=0) + sum(self.offsets)
        if self.edits:
            clicks.data[::2] = 0
            clicks.eliminate_zeros()
        return self.scale["all"] * counts / counts.max()


def spoil(edits, *arrays):
    for array in arrays if edits else ():
        array *= 0.5


class Weights:
    def weights(self, click, cells):
        relevant = click / cells.theta + 0.1 * cells.gamma
        spoil(self.edits, cells.theta, cells.gamma)
        return relevant, 1 - relevant


class Pointwise(Weights, PointwiseEstimator):
    uses_relevance = True
    edits: bool


class Pairwise(Weights, PairwiseEstimator):
    uses_relevance = True
    edits: bool


class Whole(Estimator):
    uses_relevance = True
    edits: bool

    def estimate(self, clicks, cells, losses):
        value = np.mean(clicks / cells.theta * (losses.if_relevant - losses.if_irrelevant) + losses.if_irrelevant)
        spoil(self.edits, clicks, cells.theta, cells.gamma, *losses)
        return value


class Shown(Exposure):
    edits: bool

    def theta(self, audience):
        theta = audience.gamma**0.5 / audience.item_rank
        spoil(self.edits, audience.gamma, audience.item_rank, audience.user_rank)
        return theta


class Guess(Prediction):
    edits: bool

    def values(self, world, block, seed):
        guess = 0.1 + 0.4 * (block.gamma + world.item_click_rates)
        spoil(self.edits, block.gamma, block.theta, block.click_chance, world.item_click_rates)
        return guess


@pytest.fixture
def log(here):
    def written(name):
        """Each run reads its own file, so that neither is served what the other has cached."""
        events = triples(rating_matrices()[0])
        events.assign(propensity=0.2 + 0.6 * (1 + events["item"]) ** -0.5).to_csv(name, index=False)
        return {"train": name, "threshold": 4}

    return written


@pytest.mark.parametrize("edit", [edit for edit in EDITS if edit not in ("nothing", "ids")])
def test_a_model_that_edits_its_input_changes_no_score(edit, log):
    def scores(edit):
        data = log(f"{edit}.csv")
        triples(rating_matrices()[1]).to_csv("test.csv", index=False)
        pd.DataFrame({"user": np.repeat(range(40), 30), "item": np.tile(range(30), 40), "score": range(1200)}).to_csv(
            "scores.csv", index=False
        )
        models = [Editor(edit=edit, label="editor"), "ips_popularity", {"kind": "scores", "path": "scores.csv"}]
        benchmark = {"models": models, "metrics": "dcg@5", "replications": 1}
        return run({"data": data | {"test": "test.csv", "candidates": "all"}, "benchmark": benchmark}).benchmark_runs

    pd.testing.assert_frame_equal(scores(edit), scores("nothing"), check_exact=True)


def test_a_model_gets_its_own_ids():
    observed = Synthetic(**WORLD).build().observe()
    assert Editor(edit="ids").fit(observed).item_ids.name is None


def test_a_propensity_that_edits_the_clicks_changes_no_score(log):
    def scores(edits):
        models = [{"kind": "ips_popularity", "propensity": Counted(edits=edits)}, "popularity"]
        data = log(f"{edits}.csv") | {"propensity": Counted(edits=edits)}
        return run({"data": data, "benchmark": {"models": models, "replications": 2}}).benchmark_runs

    pd.testing.assert_frame_equal(scores(True), scores(False), check_exact=True)


@pytest.mark.parametrize("editor", [Pointwise, Pairwise, Whole, Shown, Guess, Counted])
def test_a_plugin_that_edits_its_input_gives_the_tables_of_one_that_does_not(editor):
    def tables(editor):
        def part(kind):
            return kind(edits=kind is editor, label=kind.__name__)

        estimated = [{"kind": "ips", "propensity": own} for own in (part(Counted), "user_item")]
        estimators = [*map(part, (Pointwise, Pairwise, Whole)), estimated[0] | {"label": "counted"}, estimated[1]]
        trained = {"kind": "mf", "estimator": part(Pointwise), "rounds": 1, "trials": 1}
        return run(
            {
                "world": WORLD | {"exposure": part(Shown)},
                "audit": {"replications": 3, "estimators": estimators, "predictions": [part(Guess), "popularity"]},
                "benchmark": {
                    "models": [trained, {"kind": "ips_popularity", "propensity": part(Counted)}],
                    "replications": 1,
                },
            }
        )

    edited = tables(editor)
    assert edited.problems == []
    assert_same_tables(edited, tables(None))


def test_assert_unbiased_is_not_misled_by_an_estimator_that_edits_its_input():
    assert_unbiased(Whole(edits=True), examples=10)


def test_what_is_too_large_to_copy_is_read_only(monkeypatch):
    monkeypatch.setattr("testbed.core.plugins.MAX_COPIED_CELLS", 5)
    observed = Synthetic(**WORLD, exposure="log_uniform").build().observe()
    with pytest.raises(ValueError, match="read-only"):
        Editor(edit="theta").fit(observed)
    assert observed.theta.matrix.flags.writeable


def test_a_world_does_not_hand_out_its_own_arrays():
    with pytest.raises(ValueError, match="read-only"):
        World.from_arrays([[0.5]], [[0.5]]).block(slice(0, 1)).gamma.fill(0)


def test_a_propensity_with_a_list_and_a_dict_option_works_everywhere(log):
    first, second = Counted(offsets=[1, 2]), Counted(offsets=[30], scale={"all": 0.5})

    def results(*propensities):
        estimators = [{"kind": "ips", "propensity": own, "label": str(own.offsets)} for own in propensities]
        sections = {
            "audit": AUDIT | {"estimators": estimators},
            "metric_audit": {"replications": 3, "propensity": propensities[0]},
            "benchmark": {"models": {"kind": "ips_popularity", "propensity": propensities[0]}, "replications": 1},
        }
        return run({"world": WORLD} | sections)

    both, alone = results(first, second), results(second)
    assert both.problems == []
    assert list(both.audit.mc_mean[1::2]) == list(alone.audit.mc_mean) != list(both.audit.mc_mean[::2])
    assert both.propensities.log_rmse[1] == alone.propensities.log_rmse[0] != both.propensities.log_rmse[0]
    assert run({"data": log("log.csv") | {"propensity": first}, "benchmark": {"models": "popularity"}}).problems == []


class Raises(PointwiseEstimator):
    def weights(self, click, cells):
        return {}["oops"]


class Infinite(PairwiseEstimator):
    def weights(self, click, cells):
        return click / (0 * cells.theta), 1 - click


class RarelyUndefined(PointwiseEstimator):
    def weights(self, click, cells):
        return np.where((cells.theta < 1e-8) & (click > 0), np.nan, click), 1 - click


class Undefined(Estimator):
    uses_propensity = False

    def estimate(self, clicks, cells, losses):
        return np.nan


class Zero(EstimatedPropensity):
    def estimate(self, clicks):
        return np.zeros(clicks.shape[1])


class NoGuess(Prediction):
    def values(self, world, block, seed):
        raise KeyError("no guess")


@pytest.mark.filterwarnings("ignore:The task", "ignore::RuntimeWarning")
class TestABrokenEstimator:
    @pytest.mark.parametrize(
        "broken",
        [
            [Raises(label="a")],
            [Infinite(label="a")],
            [RarelyUndefined(label="a")],
            [Undefined(label="a")],
            [{"kind": "ips", "propensity": Zero(), "label": "a"}, Raises(label="b")],
        ],
        ids=["raises", "infinite", "undefined where never drawn", "undefined", "two"],
    )
    def test_leaves_every_other_number_as_it_was(self, broken):
        world = WORLD | {"exposure": {"power": 8}}
        sound = ["naive", "ips", "ubpr", {"kind": "clipped_ips", "propensity": "popularity"}]
        found = dict(run({"world": world, "audit": AUDIT | {"estimators": [sound[0], *broken, *sound[1:]]}}))
        failures = found.pop("failures")
        assert_same_tables(found, run({"world": world, "audit": AUDIT | {"estimators": sound}}))
        assert {task.split()[1] for task in failures.task} == set("ab"[: len(broken)])
        assert failures.traceback.str.startswith("Traceback").all()

    def test_is_reported_by_every_run_and_meets_no_expectation(self, here, no_figures):
        (here / "faulty.py").write_text(
            "from testbed.estimators import IPS\nclass Loss(IPS):\n    def weights(self, *_): return {}['oops']\n"
        )
        audit = "{estimators: [naive, {kind: 'faulty:Loss', label: mine}], expect: {mine: unbiased}}"
        (here / "s.yaml").write_text(f"world: {{users: 9, items: 9}}\naudit: {audit}")
        for _ in range(2):
            with without_workers():
                result = command("run", "s.yaml", "--jobs", 1)
            assert result.exit_code == 1
            for words in "{}['oops']", "estimator mine in audit, seed 0", "Expected mine to be unbiased, but it failed":
                assert words in result.stderr
            assert set(pd.read_csv("reports/s/audit.csv").estimator) == {"naive"}

    def test_is_named_even_if_all_are_broken(self):
        results = run({"world": WORLD, "audit": AUDIT | {"estimators": [Raises(label="a"), Undefined(label="b")]}})
        assert {task.split()[1] for task in results.failures.task} == {"a", "b"}

    def test_is_not_blamed_for_a_broken_prediction(self):
        results = run({"world": WORLD, "audit": {"estimators": ["naive", "wmf"], "predictions": NoGuess()}})
        assert list(results.failures.task) == ["audit, seed 0"]
