"""Another library can be judged on exactly the draws that a plug-in gets."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import command, rating_matrices, run, triples
from scipy import sparse

from testbed import InputError
from testbed.models import Model
from testbed.worlds import Synthetic

THEIRS = {"kind": "scores", "path": "out/{draw}/scores.csv", "label": "m", "as_probabilities": True}
ORIGINS = {
    "worlds": {"worlds": 2, "world": {"items": 15}, "sweep": {"world.users": [20, 30]}},
    "log": {"data": {"train": "log.csv", "threshold": 2, "columns": {"user": "user"}}},
}


def shares(clicks):
    return (clicks.sum(axis=0) + clicks.sum(axis=1)[:, None] + 1) / (sum(clicks.shape) + 2)


class Shares(Model):
    uses_propensity, probabilities = False, True

    def learn(self, observed, seed):
        return shares(observed.clicks)


def exported(here, origin):
    triples(rating_matrices()[0]).to_csv("log.csv", index=False)
    scenario = origin | {"benchmark": {"replications": 3, "models": [THEIRS]}}
    (here / "s.yaml").write_text(json.dumps(scenario))
    assert command("export", "s.yaml", "--out", "out").exit_code == 0
    return scenario, pd.read_csv("out/draws.csv")


@pytest.mark.slow
@pytest.mark.parametrize("origin", ORIGINS)
def test_scores_for_each_draw_give_the_same_results_as_a_plug_in(here, origin):
    scenario, draws = exported(here, ORIGINS[origin])
    for row in draws.itertuples():
        shape = (40, 30) if origin == "log" else np.load(f"out/{row.world_folder}/gamma.npy").shape
        events = pd.read_csv(f"out/{row.draw}/clicks.csv")
        clicks = sparse.coo_array((np.ones(len(events)), (events.user, events.item)), shape).toarray()
        triples(shares(clicks)).rename(columns={"rating": "score"}).to_csv(f"out/{row.draw}/scores.csv", index=False)
    ours = run(scenario, overrides={"benchmark.models": [Shares(label="m")]})
    with warnings.catch_warnings(record=True) as warned:
        theirs = run(scenario)
    assert not [warning for warning in warned if "draw" in str(warning.message)]
    for name in {"benchmark", "model_error"} & set(ours):
        pd.testing.assert_frame_equal(ours[name], theirs[name])
    with pytest.raises(InputError, match=r"no scores for draw-0-\w+\. If the scenario's clicks have changed"):
        run(scenario, overrides={"seed": 1})


def test_the_world_is_written_and_nothing_is_written_over(here):
    _, draws = exported(here, {"world": {"users": 9, "items": 7}})
    world = Synthetic(users=9, items=7).build()
    assert np.array_equal(np.load("out/world-0/theta.npy"), world.theta())
    assert np.array_equal(np.load("out/world-0/gamma.npy"), world.gamma())
    assert sparse.load_npz(f"out/{draws.draw[2]}/clicks.npz").shape == (9, 7)
    again = command("export", "s.yaml", "--out", "out")
    assert (again.exit_code, "not empty" in again.stderr) == (2, True)
    assert sorted(path.name for path in here.iterdir()) == ["log.csv", "out", "s.yaml"]


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.csv")}


@pytest.mark.parametrize("moves", [0, 3, 8])
def test_an_export_that_is_stopped_in_its_last_step_is_completed_and_keeps_new_scores(here, monkeypatch, moves):
    exported(here, {"world": {"users": 9, "items": 7}})
    move = Path.replace
    allowed = iter(range(moves))

    def interrupted(file, place):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        move(file, place)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", interrupted)
        assert command("export", "s.yaml", "--out", "again").exit_code == 130
    assert not (here / "again/draws.csv").exists()
    (here / "again/mine.txt").write_text("kept")
    assert command("export", "s.yaml", "--out", "again").exit_code == 0
    assert files_in(here / "again") == files_in(here / "out")
    assert {path.name for path in (here / "again").iterdir()} - {path.name for path in (here / "out").iterdir()} == {
        "mine.txt"
    }


def test_what_a_killed_export_left_is_cleared(here):
    (here / "out/UNFINISHED/files/world-0").mkdir(parents=True)
    (here / "out/UNFINISHED/files/world-0/junk").touch()
    exported(here, {"world": {"users": 9, "items": 7}})
    assert not [*here.glob("**/junk"), *here.glob("**/UNFINISHED"), *here.glob("**/.*")]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_stops_an_export_with_a_message(here, monkeypatch):
    (here / "s.yaml").write_text("world: {users: 9, items: 7}")
    real = Path.open
    monkeypatch.setattr(
        Path,
        "open",
        lambda path, *rest, **options: real(Path("/dev/full") if path.suffix == ".npy" else path, *rest, **options),
    )
    result = command("export", "s.yaml", "--out", "out")
    assert (result.exit_code, "No space left" in result.stderr, "unfinished" in result.stderr) == (1, True, True)


@pytest.mark.parametrize(("requests", "message"), [(10**7, "--requests"), (10**6, "GB are free")])
def test_a_log_beyond_the_limit_or_the_disk_is_refused(here, requests, message):
    (here / "s.yaml").write_text("world: {users: 10000000, items: 20, exposure: ranked}")
    result = command("export", "s.yaml", "--requests", requests)
    assert (result.exit_code, message in result.stderr, (here / "exports").exists()) == (2, True, False)
