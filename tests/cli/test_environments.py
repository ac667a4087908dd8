"""The places where people run it: other encodings, notebooks, read-only installations and batch jobs."""

import os
import re
import subprocess
import sys

import pytest
from helpers import ROOT, command

from testbed.core.compiling import compiled

NOTEBOOK_BACKEND = "module://matplotlib_inline.backend_inline"
PLUGIN = """
import os, threading
from typing import Any
from pydantic import Field
from testbed.models import Model

class Mine(Model):
    uses_propensity = False
    {option}
    def learn(self, observed, seed):
        {statement}
        return observed.clicks.sum(axis=0)
"""


def python(*arguments, typed=None, **variables):
    return subprocess.run([sys.executable, *arguments], env=os.environ | variables, input=typed, capture_output=True)


def write_plugin(folder, statement, option=""):
    (folder / "own_model.py").write_text(PLUGIN.format(statement=statement, option=option))
    (folder / "s.yaml").write_text(
        "world: {users: 30, items: 10}\nbenchmark: {replications: 1, models: own_model:Mine }"
    )


def test_help_and_a_missing_argument():
    """Some pairs of Typer and Click versions fail on just these."""
    assert "--jobs" in command("run", "--help").stdout
    assert "Missing argument" in command("run").stderr


@pytest.mark.slow
def test_python_m_spells_out_what_cp1252_lacks():
    result = python("-m", "testbed", "list", PYTHONIOENCODING="cp1252")
    assert result.returncode == 0, result.stderr
    assert "theta" in result.stdout.decode("cp1252")


@pytest.mark.slow
def test_a_whole_run_in_an_ascii_locale_with_a_notebooks_backend(here):
    (here / "s.yaml").write_text("name: θ 東\nworld: {users: 30, items: 10}\naudit: {estimators: naive}", "utf-8")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = python("-m", "testbed", "run", "s.yaml", "--jobs=1", "--out=out", MPLBACKEND=NOTEBOOK_BACKEND, **locale)
    assert result.returncode == 0, result.stderr
    assert "θ 東" in (here / "out/report.html").read_text("utf-8")


@pytest.mark.parametrize("package", ["testbed.studies", "testbed.report"])
@pytest.mark.parametrize("backend", [NOTEBOOK_BACKEND, "svg"])
def test_any_backend_imports_and_a_valid_one_stays_the_users(package, backend):
    code = (
        f"import {package}, os, matplotlib; print(os.environ['MPLBACKEND'], dict.get(matplotlib.rcParams, 'backend'))"
    )
    result = python("-c", code, MPLBACKEND=backend)
    assert result.returncode == 0, result.stderr
    variable, chosen = result.stdout.decode().split(maxsplit=1)
    assert variable == backend
    if backend == "svg":
        assert chosen.strip() == "svg"


def test_loops_compile_where_nothing_is_writable(monkeypatch):
    def refuse(locator):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)
    assert compiled()(lambda number: number + 1)(1) == 2
    assert [path.name for path in ROOT.glob("testbed/**/*.py") if b"cache=True" in path.read_bytes()] == [
        "compiling.py"
    ]


@pytest.mark.slow
def test_a_plugin_that_exits_on_one_core_is_a_failed_task(here, monkeypatch):
    write_plugin(here, "os._exit(0)")
    code = "from testbed.runs import execute; execute.ATTEMPTS = 1; from testbed.cli import app; app()"
    result = python("-c", code, "run", "s.yaml", "--jobs=1", "--out=out")
    assert result.returncode == 1
    assert b"worker died" in result.stderr
    assert (here / "out/report.html").exists()


@pytest.mark.slow
def test_a_plugin_can_be_debugged_on_one_core(here):
    write_plugin(here, "breakpoint()")
    result = python("-m", "testbed", "run", "s.yaml", "--jobs=1", typed=b"p observed.shape\ncontinue\n")
    assert result.returncode == 0, result.stderr
    assert b"(30, 10)" in result.stdout


def test_a_plugin_that_cannot_be_sent_still_runs_on_one_core(here, no_figures):
    write_plugin(here, "pass", "_lock: Any = None\n    def model_post_init(self, _): self._lock = threading.Lock()")
    assert "use --jobs 1" in command("run", "s.yaml", "--jobs", 2).stderr
    assert command("run", "s.yaml", "--jobs", 1).exit_code == 0


def test_the_documented_dask_workers_are_not_held_to_a_share_of_memory():
    workers = re.findall(r"dask worker .*", (ROOT / "docs/long-runs.md").read_text("utf-8"))
    assert workers
    assert all("--memory-limit 0" in worker for worker in workers)


WITHOUT_TORCH = """
import importlib.machinery
finder = importlib.machinery.PathFinder
find = finder.find_spec
finder.find_spec = lambda name, *rest: None if name == "torch" else find(name, *rest)
import testbed

print(testbed.run({"world": {"users": 30, "items": 10}, "audit": {"estimators": "naive"}}, jobs=1).answer)
models = [{"kind": "neural", "network": "mine:Towers"}, "dr_jl", "mrdr"]
try:
    testbed.run({"audit": {"steps": "mine:step"}, "benchmark": {"models": models}})
except testbed.InputError as error:
    print(error)
try:
    import testbed.torch
except ImportError as error:
    print(error)
"""


@pytest.mark.slow
def test_without_pytorch_the_rest_works_and_its_kinds_say_what_to_install():
    printed = python("-c", WITHOUT_TORCH, PYTHONIOENCODING="utf-8").stdout.decode()
    assert "Naive is biased" in printed
    for subject in "`neural`", "`dr_jl`", "`mrdr`", "The audit of a training step", "testbed.torch":
        assert f"{subject} needs PyTorch. Run `pip install torch`" in printed


@pytest.mark.slow
def test_a_run_leaves_the_start_method_of_processes_to_its_caller():
    code = (
        "import multiprocessing, testbed; testbed.run({'world': {'users': 9, 'items': 5}}, jobs=1); "
        "multiprocessing.set_start_method('spawn')"
    )
    result = python("-c", code)
    assert result.returncode == 0, result.stderr
