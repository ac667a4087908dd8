"""Every command and snippet in the manual runs, in the order in which its page gives them."""

import glob
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest
from examples_in_docs import RESULTS_OF_PAGE
from helpers import ROOT, TESTBED, case, command, require_program, without_workers
from page_reader import Page
from small_sizes import SMALL

from benchmarks import tuning
from benchmarks.results import markdown
from benchmarks.results.__main__ import TABLES
from testbed.core.titles import TITLES
from testbed.report import build
from testbed.scenario import documents, reference, sweep
from testbed.scenario.sweep import load

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# SLURM is one local process. .ci/run really installs and really runs make; here they only have to be understood.
OFFLINE = "--dry-run --no-deps --no-index --no-build-isolation"
STAND_INS = {
    "testbed": f'#!/bin/sh\nexec "{TESTBED}" "$@" --set=world.users=30 --set=audit=false',
    "make": f'#!/bin/sh\nexec {shutil.which("make")} -C "{ROOT}" --dry-run "$@"',
    "pip": f'#!/bin/sh\ncd "{ROOT}" && exec "{sys.executable}" -m pip "$@" {OFFLINE}',
    "srun": '#!/bin/sh\nexec "$@"',
    "hostname": "#!/bin/sh\necho 127.0.0.1",
}
NUMBER = r"\d+(?:,\d{3})*(?:\.\d+)?"


def run_command(line):
    """In this process, with shipped scenarios shrunk, and drawing left to the tests of reports."""
    arguments = [(glob.glob(word) or [word])[0] for word in shlex.split(line)[1:]]  # noqa: PTH207
    if arguments[1:] and arguments[1].startswith("scenarios/"):
        arguments += [f"--set={key}={json.dumps(value)}" for key, value in SMALL[Path(arguments[1]).stem].items()]
    if arguments[0] in ("run", "diagnose"):
        arguments.append("--jobs=1")
    outline = build.outline if {"mine.yaml", "paper.yaml"} & set(arguments) else lambda run: []
    with without_workers(), mock.patch.object(build, "outline", outline):
        result = command(*arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def run_block(code, folder):
    """What it printed. A block that starts a cluster needs one shell for all its lines."""
    if "dask" in code:
        return shell(code, folder)
    lines = code.replace(" && testbed", "\ntestbed").splitlines()
    return "".join(run_command(line) if line.startswith("testbed ") else shell(line, folder) for line in lines)


def assert_printed(shown, printed):
    """Each line that the page shows. Fitted figures vary a little between processors."""

    def parts(line):
        numbers = [float(each.replace(",", "")) for each in re.findall(NUMBER, line)]
        return re.sub(NUMBER, "#", line).split(), numbers

    lines = list(map(parts, printed.splitlines()))
    for words, numbers in map(parts, filter(None, shown.splitlines())):
        assert (words, pytest.approx(numbers, rel=0.1, abs=0.003)) in lines, printed


def shell(script, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    path = os.pathsep.join([str(folder / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    settings = {"PATH": path, "HOST": "127.0.0.1", "PORT": str(port), "SLURM_CPUS_PER_TASK": "1"}
    with (folder / "output").open("w") as output:
        process = subprocess.Popen(
            ["bash", "-ec", script], env=os.environ | settings, stdout=output, stderr=output, start_new_session=True
        )
    try:
        assert process.wait(300) == 0, (folder / "output").read_text("utf-8")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return (folder / "output").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        case(page, needs_torch=page.stem in ("training-code", "networks"), id=page.stem)
        for page in PAGES
        if page.stem != "api" and "```" in page.read_text("utf-8")
    ],
)
def test_the_page_runs(page, here, stand_ins, monkeypatch, capsys):
    if page.stem == "notebooks":
        require_program("pdflatex")
    for source, name in (ROOT / "scenarios", "scenarios"), (stand_ins, "data"):
        shutil.copytree(source, here / name)
    (here / "bin").mkdir()
    for name, script in STAND_INS.items():
        (here / "bin" / name).write_text(script, "utf-8")
        (here / "bin" / name).chmod(0o755)
    monkeypatch.syspath_prepend(here)
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    namespace, printed = {}, ""
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M):
        if named := re.match(r"[#%] (\w+\.(py|yaml|tex))\n", code):
            (here / named[1]).write_text(code, "utf-8")
        elif language == "yaml":
            (here / "snippet.yaml").write_text(code, "utf-8")
            assert load("snippet.yaml").points
        elif language == "python":
            exec(code, namespace)
        elif language == "text":
            assert_printed(code, printed + capsys.readouterr().out)
        else:
            assert language == "sh"
            printed = run_block(code, here)
    if assert_good := RESULTS_OF_PAGE.get(page.stem):
        assert_good(here / "reports", namespace)
    assert page.stem != "extending" or "half corrected" in (here / "reports/mine/report.html").read_text("utf-8")


def test_the_readme_quotes_the_example_report():
    quoted = " ".join(re.findall(r"^> (.*)", (ROOT / "README.md").read_text("utf-8"), re.M))
    assert quoted == " ".join(Page((ROOT / "reports/example/report.html").read_text("utf-8")).answers)


def test_the_scenario_reference_is_true_to_the_schema():
    text = (ROOT / "docs/scenario.md").read_text("utf-8")
    assert text.endswith(reference.MARKER + reference.markdown()), "run `make reference`"
    for limit in documents.MAX_BYTES, documents.MAX_DEPTH, documents.MAX_VALUES, sweep.MAX_POINTS:
        assert f"| {limit:,} " in text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r'(?:\]\(|<img src=")(?!http)([^)#"]*)#?([^)"]*)[)"]', page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_table_of_the_results_is_written_by_a_command():
    page = (ROOT / "docs/results.md").read_text("utf-8")
    assert set(markdown.names_in(page)) == set(TABLES)
    assert "|---" not in markdown.TABLE.sub("", page)


def test_refreshing_a_table_keeps_the_pages_rows_and_columns():
    page = "<!-- table: t -->\n| Model | A |\n|---|---|\n| y | 1 |\n<!-- end -->"
    whole = markdown.table([{"Model": "x", "A": 2, "B": 3}, {"Model": "y", "A": 4, "B": 5}])
    assert markdown.with_table(page, "t", whole) == page.replace("| 1 |", "| 4 |")
    assert markdown.with_table(page, "other", whole) == page


def test_the_table_on_tuning_has_the_models_that_its_command_would_fit():
    page = (ROOT / "docs/results.md").read_text("utf-8")
    rows = page.split("<!-- table: tuning -->\n")[1].split("<!-- end -->")[0].splitlines()[2:]
    assert sorted(row.split("|")[1].strip() for row in rows) == sorted(TITLES[kind] for kind in tuning.KINDS)
