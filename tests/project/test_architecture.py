"""A new study needs its own code and one registration, and the frame names no study."""

import ast
import json
import re
import shutil

import jsonschema
import pytest
from distributed import LocalCluster
from helpers import ROOT, assert_same_tables, command, run
from toy_study import Census

from testbed.runs import identity
from testbed.studies.registry import STUDIES

# Every cell is clicked.
SCENARIO = """
world: {items: 4, exposure: {kind: uniform, level: 1}, relevance: {offset: 50, spread: 0, quality: 0}}
sweep: {world.users: [3, 5], census.draws: [1, 2]}
census:
"""


@pytest.fixture
def scenario(here, monkeypatch):
    monkeypatch.setitem(STUDIES, "census", Census)
    (here / "s.yaml").write_text(SCENARIO)
    return here / "s.yaml"


@pytest.mark.slow
def test_a_toy_study_gets_its_section_sweeps_resume_and_report(scenario, here):
    first = command("run", "s.yaml", "--jobs", 1, "--out", "out")
    assert (first.exit_code, "In the census, a draw scores 20 clicks." in first.stdout) == (0, True)
    assert (here / "out/census.csv").read_text().split()[:3] == [
        "world.users,census.draws,clicks",
        "3,1,12.0",
        "3,2,12.0",
    ]
    assert "How many clicks?" in (here / "out/report.html").read_text("utf-8")
    assert (here / "out/figures/census.png").exists()
    again = command("run", "s.yaml", "--jobs", 1, "--out", "out", "--set", "census.at_least=21")
    assert (again.exit_code, "6 stored, 0 to compute" in again.stderr, "Too few" in again.stderr) == (1, True, True)


def test_a_toy_study_gets_its_schema_and_checks(scenario, here):
    schema = json.loads(command("schema").stdout)
    jsonschema.validate({"census": {"draws": 3}}, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"census": {"drafts": 3}}, schema)
    (here / "log.csv").write_text("user,item\na,x\nb,y\n")
    for text, message in ("census: {draw: 1}", "Did you mean 'draws'"), ("data: {train: log.csv}\ncensus:", "line 2"):
        scenario.write_text(text)
        assert message in command("check", "s.yaml").stderr


def test_a_toy_study_runs_on_a_cluster(scenario):
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **local) as cluster:
        assert_same_tables(run(scenario, scheduler=cluster.scheduler_address), run(scenario))


def test_the_frame_names_no_study():
    for path in (path for floor in ("scenario", "runs", "report") for path in (ROOT / "testbed" / floor).glob("*.py")):
        if path.name == "migration.py":
            continue
        text = path.read_text("utf-8")
        assert set(re.findall(r"testbed\.studies\.(\w+)", text)) <= {"base", "registry", "tasks"}, path
        assert not {node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant)} & (
            set(STUDIES) - {"description"}
        ), path


@pytest.mark.parametrize(
    ("edited", "stale"),
    [
        ("studies/audit/losses/report/sampling.py", False),
        ("display/canvas.py", False),
        ("studies/audit/losses/routes.py", True),
    ],
)
def test_only_code_that_computes_makes_stored_tasks_stale(tmp_path, monkeypatch, edited, stale):
    copy = shutil.copytree(ROOT / "testbed", tmp_path / "testbed", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / edited).write_text("# edited")
    original = identity.environment()
    monkeypatch.setattr(identity, "__file__", str(copy / "runs/identity.py"))
    assert (identity.environment.__wrapped__() != original) == stale
