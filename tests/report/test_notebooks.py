"""Results from Python: in a real kernel, saved and loaded, and compared."""

import json
import shutil
from dataclasses import replace

import nbformat
import numpy as np
import pytest
from helpers import ROOT, assert_same_tables, run
from nbclient import NotebookClient

import testbed
from testbed import InputError
from testbed.display.numbers import percent
from testbed.worlds import Synthetic, World

AUDIT = {"estimators": ["naive", "ips"], "losses": "log", "predictions": "popularity", "replications": 300}
SCENARIO = {"world": {"users": 40, "items": 20}, "audit": AUDIT}


@pytest.mark.slow
def test_the_example_runs_in_a_kernel(tmp_path):
    notebook = nbformat.read(ROOT / "docs/example.ipynb", 4)
    NotebookClient(notebook, resources={"metadata": {"path": str(tmp_path)}}).execute()
    cells = [cell.outputs[-1].data for cell in notebook.cells if cell.cell_type == "code" and cell.outputs]
    assert "smoothed is biased" in cells[0]["text/html"]
    assert "<img" in cells[0]["text/html"]
    assert len(cells[1]["image/png"]) > 10_000
    assert "audit.estimators.smoothed.offset" in cells[-1]["text/html"]


def test_a_saved_run_loads_whole_and_loading_writes_nothing(here, no_figures):
    results = run(SCENARIO)
    results.save("first")
    shutil.rmtree("first/.testbed")
    before = sorted(here.rglob("*"))
    loaded = testbed.load("first")
    assert sorted(here.rglob("*")) == before
    loaded.save("second")
    assert_same_tables(testbed.load("second"), results)
    assert (loaded.findings, loaded.answer) == (results.findings, results.answer)
    with pytest.raises(InputError, match="holds no finished run"):
        testbed.load(here)


def test_findings_hold_their_numbers_as_plain_data():
    results = testbed.load(ROOT / "tests/stored/run-1")
    rows = results.audit.query("estimator == 'wmf'")
    value = next(each.value for each in results.findings if each.subject == "WMF")
    assert value["biased"]["exact"] == pytest.approx(list(rows.exact_bias / rows.ideal))
    json.dumps([each.value for each in results.findings], skipkeys=True)


def test_a_figure_shows_the_setting_asked_for():
    results = run(SCENARIO | {"sweep": {"world.exposure.power": [0, 1]}})
    assert [results.figure(setting=point).axes[0].texts[0].get_text().split()[0] for point in (0, 1)] == [
        percent(share, signed=True) for share in results.audit.eval("exact_bias / ideal")[::2]
    ]
    for arguments, message in ({"name": "wrold"}, "Did you mean 'world'"), ({"setting": 2}, "from 0 to 1"):
        with pytest.raises(InputError, match=message):
            results.figure(**arguments)


def test_compare_matches_equal_settings_and_tells_change_from_noise():
    before = run(SCENARIO)
    wider = testbed.compare(before, run(SCENARIO | {"sweep": {"world.exposure.power": [0.5, 1]}}))
    assert wider.settings.values.tolist() == [["world.exposure.power", "0.5", "0.5, 1"]]
    assert (set(wider.numbers.setting), wider.numbers.before.isna().all()) == ({"world.exposure.power = 1"}, True)
    redrawn = testbed.compare(before, run(SCENARIO | {"seed": 1, "world_seed": 0})).numbers
    assert list(redrawn.beyond_noise) == [False, False]
    after = run(SCENARIO, overrides={"world.exposure.power": 0})
    naive = testbed.compare(before, after).numbers.iloc[0]
    assert (naive.row, naive.beyond_noise, naive.verdict_after) == ("popularity, log, naive", True, "unbiased")
    assert naive.change == after.audit.mc_bias[0] - before.audit.mc_bias[0] > 0
    backwards = testbed.compare(after, before).numbers.iloc[0]
    assert (backwards.row, backwards.beyond_noise, backwards.change) == (naive.row, True, -naive.change)


def test_compare_keeps_labels_as_text_and_reads_the_first_format():
    odd = run(SCENARIO | {"audit": AUDIT | {"estimators": {"kind": "ips", "label": "<b>x"}}})
    changes = testbed.compare(ROOT / "tests/stored/run-1", odd)
    assert ("<b>" in changes._repr_html_(), "<b>x" in repr(changes)) == (False, True)
    assert "<b>" not in odd._repr_html_()


RECIPE = Synthetic(users=30, items=12, no_support=0.2, click_noise={"irrelevant": 0.1})
WORLDS = {
    "built": RECIPE.build(seed=7),
    "changed": replace(RECIPE.build(seed=7), confounding=3.0),
    "ranked": Synthetic(users=30, items=12, exposure="ranked").build(seed=7),
    "from arrays": World.from_arrays(*np.random.default_rng(0).random((2, 30, 12))),
}


@pytest.mark.parametrize("name", WORLDS)
def test_a_built_world_is_the_scenarios_world(name):
    world = WORLDS[name]
    found = run({"world": world}).world.iloc[0]
    clicks = world.stack(lambda block: block.click_chance).sum()
    assert (found.mean_theta, found.mean_gamma, found.expected_clicks) == pytest.approx(
        (world.theta().mean(), world.gamma().mean(), clicks)
    )


def test_plain_arrays_are_a_world_and_one_world_cannot_be_many():
    assert run({"world": {"theta": np.full((3, 2), 0.5), "gamma": np.eye(3, 2)}}).world.expected_clicks.item() == 1
    with pytest.raises(InputError, match="fixes one world"):
        run({"world": WORLDS["built"], "worlds": 2})


@pytest.mark.parametrize(("long_work", "wanted", "shown"), [(0, True, True), (0, False, False), (1e99, True, False)])
def test_only_a_long_run_shows_progress(long_work, wanted, shown, monkeypatch, capsys):
    monkeypatch.setattr("testbed.runs.runner.LONG_WORK", long_work)
    monkeypatch.setattr("testbed.runs.runner.LONG_SECONDS", 1e6)
    run(SCENARIO, progress=wanted)
    assert ("0/3 tasks" in capsys.readouterr().err) == shown
