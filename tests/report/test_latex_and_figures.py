"""Tables under real pdflatex, and figures that fit a page or a column."""

import io
import re
import subprocess

import pytest
from awkward_run import AWKWARD
from helpers import ROOT, require_program, run
from pypdf import PdfReader

import testbed
from testbed.display.blocks import Chart, Table
from testbed.display.canvas import clip, wrap
from testbed.display.layout import MAX_HEIGHT, height_of
from testbed.report.latex import latex_bytes
from testbed.report.outline import outline

pytestmark = pytest.mark.xdist_group("papers")

FOREIGN = ["δ¹ w⁰ uᵀv θ̂ ℓ₁", "Zoë Ångström ðą", "中文 😀", '[1] "a"--b *', "long label " * 18]


@pytest.fixture(scope="module")
def crowded():
    """A hundred estimators, some with labels that differ only at the end."""
    labels = [*FOREIGN, *(f"{'clipped with a floor of one part in ' * (3 if n < 4 else 1)}{n}" for n in range(95))]
    estimators = [{"kind": "clipped_ips", "label": label.strip()} for label in labels]
    audit = {"replications": 20, "losses": "log", "predictions": "popularity", "estimators": estimators}
    return run({"world": {"users": 10, "items": 10}, "audit": audit})


@pytest.fixture(scope="module")
def tables(crowded):
    runs = [*map(testbed.load, sorted(ROOT.glob("tests/stored/run-*"))), crowded, run(AWKWARD)]
    found = [(block, f"run {number}") for number, each in enumerate(runs) for block in outline(each._run)]
    return [latex_bytes(block, name).decode() for block, name in found if isinstance(block, Table)]


def typeset(body, folder, options=""):
    """What LaTeX complained of."""
    source = rf"\documentclass[{options}]{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    (folder / "paper.tex").write_text(source, "utf-8")
    command = [require_program("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "paper"]
    subprocess.run(command, cwd=folder, capture_output=True, check=False)
    log = (folder / "paper.log").read_text("latin-1")
    return re.findall(r"^(?:!|Overfull|Missing character|.*Float too large|.*multiply defined).*(?:\n.*)?", log, re.M)


@pytest.mark.slow
@pytest.mark.parametrize("options", ["onecolumn", "twocolumn"])
def test_every_table_compiles_and_fits(tables, options, tmp_path):
    assert len(tables) > 70
    assert typeset("\\clearpage\n".join(tables), tmp_path, options) == []


@pytest.mark.slow
def test_that_check_sees_a_table_that_is_too_wide(tables, tmp_path):
    widest = max(tables, key=lambda table: table.count("parbox"))
    assert "Overfull" in typeset(re.sub(r"\\parbox\[t\]\{.*?\}", r"\\mbox", widest), tmp_path)[0]


@pytest.mark.slow
def test_tables_have_labels_bold_marks_and_a_form_by_setting(tables):
    by_setting = next(table for table in tables if ":models_by_setting}" in table)
    assert re.search(r"\\label\{tab:run-\d:models_by_setting\}", by_setting)
    assert any(r"\textbf" in table for table in tables)
    assert any(r"\bigtriangledown$ 0." in table for table in tables)


@pytest.mark.slow
def test_no_figure_is_taller_than_a_page_and_none_loses_an_estimator(crowded):
    charts = [block for block in outline(crowded._run) if isinstance(block, Chart)]
    assert max(map(height_of, charts)) <= MAX_HEIGHT
    drawn = [crowded.figure(name) for name in crowded.figure_names if name.startswith("bias_variance")]
    names = [label.get_text() for figure in drawn for label in figure.axes[0].get_yticklabels()]
    assert names == [wrap(label) for label in crowded.audit.estimator]
    assert len(set(names)) == 100
    assert clip("a long name " * 20 + "one", 14) != clip("a long name " * 20 + "two", 14)


@pytest.mark.parametrize(("width", "points"), [("8.5cm", 8.5 / 2.54 * 72), (None, 7.6 * 72)])
def test_a_figure_has_real_text_and_the_width_asked_for(width, points):
    figure, file = testbed.load(ROOT / "tests/stored/run-1").figure("distributions", width=width), io.BytesIO()
    figure.savefig(file, format="pdf")
    (page,) = PdfReader(file).pages
    assert float(page.mediabox.width) == pytest.approx(points)
    assert "share of the ideal loss" in page.extract_text()
    assert {font.get_object()["/Subtype"] for font in page["/Resources"]["/Font"].values()} == {"/Type0"}
    inked = figure.get_tightbbox()
    assert -0.01 < inked.x0 < inked.x1 < points / 72 + 0.01
