"""The HTML page, the PDF, the figures and the findings in them."""

import csv
import html
import json
import re
import shutil
import subprocess

import pandas as pd
import pytest
from awkward_run import AWKWARD, LABELS
from helpers import ROOT, TESTBED, assert_no_missing_figure, by_subject, command, require_program, run
from page_reader import Page
from playwright.sync_api import sync_playwright
from pypdf import PdfReader

from testbed.display.canvas import look
from testbed.display.numbers import number, percent, percent_at_most, with_margin

BROWSERS = "chromium", "chromium-browser", "google-chrome"
CORNERS_OF_FORMULAS = """[...document.querySelectorAll('.formula')].map(image => {
    const context = document.createElement('canvas').getContext('2d');
    context.drawImage(image, 0, 0);
    return [...context.getImageData(1, 1, 1, 1).data];
})"""
# In pixels on the screen.
SMALLEST_TYPE_IN_CHARTS = r"""[...document.querySelectorAll('picture img')]
.filter(image => image.offsetWidth).map(image => {
    const svg = atob(image.currentSrc.split(',')[1]);
    const sizes = [...svg.matchAll(/font(?:-size)?: ([\d.]+)px/g)].map(found => +found[1]);
    return Math.min(...sizes) * image.width / +svg.match(/viewBox="0 0 ([\d.]+)/)[1];
})"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Twelve estimators with awkward labels and a two-key sweep, run as a user would."""
    top = tmp_path_factory.mktemp("awkward")
    (top / "s.yaml").write_text(json.dumps(AWKWARD))
    subprocess.run([TESTBED, "run", "s.yaml", "--jobs", "2"], cwd=top, check=True, capture_output=True)
    assert sorted(path.name for path in top.iterdir()) == ["reports", "s.yaml"]
    (only,) = (top / "reports").iterdir()
    return only


def squeezed(text):
    return re.sub(r"[\s\u200b]", "", text)


@pytest.mark.slow
@pytest.mark.xdist_group("awkward")
class TestAwkwardRun:
    def test_text_stays_text_in_both_reports(self, folder):
        page = (folder / "report.html").read_text("utf-8")
        pdf = squeezed("".join(each.extract_text() for each in PdfReader(folder / "report.pdf").pages))
        assert "<script" not in page
        for label in [*LABELS, AWKWARD["name"], "@SUM(1)"]:
            assert html.escape(label) in page
            assert squeezed(label) in pdf
        for heading in re.findall(r"<h2.*?>(.*?)</h2>", page):
            assert squeezed(html.unescape(heading)) in pdf
        for kind in "Figure", "Table":
            assert set(re.findall(rf"{kind} (A?\d+)\.", page)) == set(re.findall(rf"{kind}(A?\d+)\.", pdf))
        assert pdf.index("Table1.") < pdf.index("Appendix") < pdf.index("TableA1.")

    def test_text_stays_text_in_figures_latex_and_spreadsheets(self, folder):
        figure = (folder / "figures/distributions.svg").read_text("utf-8")
        assert {label for label in LABELS if len(label) < 23} <= set(
            map(html.unescape, re.findall(r">(.*?)</text>", figure))
        )
        assert ("<script" in figure, "oblique" in figure.lower()) == (False, False)
        assert "#panic()" in PdfReader(folder / "figures/distributions.pdf").pages[0].extract_text()
        latex = (folder / "tables/audit_verdicts.tex").read_text("utf-8")
        for escaped in r"50\%\_a\&b", r"\$x\textasciicircum{}2", r"\#panic()", r"\$a\$ \textbackslash{}frac":
            assert escaped in latex
        cells = {
            cell
            for path in folder.glob("*.csv")
            for row in csv.reader(path.read_text("utf-8").splitlines())
            for cell in row
        }
        assert {"'=1+1", "'@SUM(1)", "'=2+$2"} <= cells
        assert not [cell for cell in cells if cell.startswith(("=", "@", "+"))]

    def test_the_folder_holds_tidy_tables_at_full_precision(self, folder):
        table, stored = (
            pd.read_csv(folder / "audit.csv", engine="pyarrow"),
            pd.read_parquet(folder / "results/audit.parquet"),
        )
        assert list(table.columns[:5]) == [*AWKWARD["sweep"], "prediction", "loss", "estimator"]
        assert len(table) == 4 * 2 * 12
        assert list(table.mc_mean) == list(stored.mc_mean)
        assert len(pd.read_parquet(folder / "results/audit_draws.parquet")) == 200 * len(table)
        expected = {
            "world",
            "distributions",
            "audit_bias",
            "bias_variance",
            "audit_sweep_2",
            "break_even",
        }
        assert expected | {"clipping", "popularity_split", "models", "models_sweep_1"} <= {
            p.stem for p in folder.glob("figures/*.png")
        }

    def test_reports_are_rebuilt_from_stored_results_alone(self, folder, tmp_path, svg_only):
        copy = shutil.copytree(
            folder, tmp_path / "copy", ignore=shutil.ignore_patterns(".testbed", "report.*", "*.csv")
        )
        assert command("report", copy).exit_code == 0
        for name in "report.html", "audit.csv":
            assert (copy / name).read_bytes() == (folder / name).read_bytes()

    @pytest.mark.parametrize("width", [1280, 390], ids=["desktop", "phone"])
    def test_in_a_browser(self, folder, width):
        chromium = require_program(*BROWSERS)
        errors, requests = [], []
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=chromium).new_page(
                viewport={"width": width, "height": 800}
            )
            page.on("console", lambda message: errors.append(message.text))
            page.on("pageerror", errors.append)
            page.on("dialog", errors.append)
            page.on("request", lambda request: requests.append(request.url))
            page.goto((folder / "report.html").as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            if width < 400:
                page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
                boxes = "[...document.querySelectorAll('.wide, pre')]"
                assert page.evaluate(f"{boxes}.filter(box => box.scrollWidth > box.clientWidth + 1).length") == 0
                assert min(page.evaluate(SMALLEST_TYPE_IN_CHARTS)) >= 10
                definition = page.locator("td[data-column=Definition]", has_text="Inverse propensity").first
                assert definition.bounding_box()["width"] > 0.8 * width
            # A formula brings its own white, so a darkened page cannot hide it.
            assert page.evaluate(CORNERS_OF_FORMULAS) == [[255, 255, 255, 255]] * page.locator(".formula").count()
            assert "of 4 settings;" in page.locator("#choice").inner_text()
            images = page.evaluate("[...document.images].map(image => [image.alt.length, image.naturalWidth])")
            assert page.locator("h1").inner_text() == AWKWARD["name"]
        assert len(images) > 10
        assert all(alt > 10 and drawn > 0 for alt, drawn in images)
        assert errors == []
        assert [url for url in requests if not url.startswith("data:")] == [(folder / "report.html").as_uri()]

    def test_a_reader_chooses_the_setting_and_unfolds_tables_without_scripts(self, folder):
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=require_program(*BROWSERS))
            page = browser.new_page(java_script_enabled=False)
            page.goto((folder / "report.html").as_uri())

            def first_figure():
                figure = page.locator("figure:visible", has_text="relevance = ", has=page.locator("img")).first
                return (
                    figure.inner_text(),
                    figure.locator("img").get_attribute("src"),
                    page.locator("img:visible").count(),
                )

            last = first_figure()
            page.select_option("select", label="exposure skew = 0.5, relevance = beta")
            first = first_figure()
            assert ("skew = 1, relevance = =2+$2" in last[0], "skew = 0.5, relevance = beta" in first[0]) == (
                True,
                True,
            )
            assert (first[1] != last[1], first[2]) == (True, last[2])
            assert "skew = 1, relevance" not in "".join(page.locator("summary:visible").all_inner_texts())
            tables = page.locator("table:visible").count()
            page.locator("summary:visible").first.click()
            assert page.locator("table:visible").count() == tables + 1
            page.select_option("select", index=1)
            assert page.locator("table:visible").count() == tables + 1

    def test_each_table_and_figure_links_to_its_own_files_for_every_setting(self, folder):
        links = Page((folder / "report.html").read_text("utf-8")).links
        own = {str(path.relative_to(folder)) for part in ("figures", "tables") for path in (folder / part).iterdir()}
        assert {link for link in links if "/" in link} == own
        assert all((folder / link).is_file() for link in links)
        other = "_at_exposure_skew_0.5_relevance_beta"
        assert {f"figures/models{other}.pdf", f"tables/models_all{other}.tex", "audit.csv", "report.pdf"} <= set(links)
        assert "relevance = beta" in (folder / f"tables/models_all{other}.tex").read_text("utf-8")

    def test_the_answer_comes_first_then_the_findings_and_one_figure(self, folder):
        body = re.sub(r"base64,[^\"]*", "", (folder / "report.html").read_text("utf-8")).partition("<body")[2]
        marks = ['class="answer"', "Table 1.", "Figure 1.", "θ is the chance", "</h2>", "Figure 2."]
        assert [body.index(mark) for mark in marks] == sorted(body.index(mark) for mark in marks)
        assert "world.exposure" not in body.partition("How to reproduce</h2>")[0]


@pytest.mark.slow
def test_the_quickstarts_answer_findings_and_picture_fit_one_screen():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require_program(*BROWSERS))
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.goto((ROOT / "reports/example/report.html").as_uri())
        for part in page.locator("#opening :is(.answer, table, img):visible").all():
            assert part.bounding_box()["y"] + part.bounding_box()["height"] <= 800
        assert page.locator("#opening img:visible").count() == 1


def test_findings_follow_from_the_numbers():
    options = {"estimators": ["wmf", "expomf", "ips"], "losses": "log", "predictions": "noisy_truth"}
    scenario = {"world": {"users": 300, "items": 50}, "audit": options}
    results = run(scenario)
    table, said = results.audit.set_index("estimator"), by_subject(results)
    for label, subject, verdict in ("wmf", "WMF", "biased"), ("expomf", "ExpoMF", "biased"), ("ips", "IPS", "unbiased"):
        shown = re.findall(r"-?[\d.]+", f"{said[subject].figure} {said[subject].interval}".replace("−", "-"))
        shares = 100 * table.loc[label, ["exact_bias", "bias_low", "bias_high"]] / table.ideal[label]
        assert (said[subject].verdict, list(map(float, shown))) == (verdict, pytest.approx(list(shares), 0.03, 1e-6))
    assert (
        "replications would decide" in by_subject(run(scenario | {"audit": options | {"replications": 5}}))["IPS"].note
    )


def test_a_prediction_of_one_half_does_not_pass_the_naive_loss_as_unbiased():
    estimated = {"kind": "ips", "propensity": "popularity", "label": "estimated"}
    audit = {"estimators": ["naive", "ips", estimated], "predictions": "constant"}
    results = run({"world": {"users": 20, "items": 10}, "audit": audit})
    assert set(results.audit.verdict) == {"unbiased"}
    assert [each.verdict for each in results.findings[:3]] == ["biased for other predictions", "unbiased", "untested"]


def test_a_simulation_that_missed_its_heaviest_weights_wins_nothing():
    world = {"users": 20, "items": 30, "exposure": {"kind": "log_uniform", "floor": 1e-7}}
    results = run({"world": world, "audit": {"estimators": ["naive", "ips", "nonnegative_ips"], "replications": 100}})
    assert set(results.lowest_rmse.estimator) == {"naive", "ips"}
    assert (by_subject(results)["Non-negative IPS"].figure, results.findings[-1].verdict) == ("", "withheld")


def test_equal_models_show_no_clear_difference():
    models = ["popularity", {"kind": "popularity", "label": "twin"}, "random"]
    results = run({"world": {"users": 200, "items": 40}, "benchmark": {"models": models}})
    assert by_subject(results)["Popularity against twin"].verdict == "unclear"


def test_each_method_has_its_own_look():
    finished = run(AWKWARD | {"sweep": {}})._run
    examination = {label: tuple(look(finished, label).values()) for label in finished.methods}
    assert examination.pop("relmf") == examination["ips"]
    assert len({colour for colour, _ in examination.values()}) == len(examination)


@pytest.mark.slow
@pytest.mark.parametrize(
    "world",
    [{"users": 1, "items": 1}, {"users": 3, "items": 4, "exposure": {"kind": "uniform", "level": 0}}],
    ids=["one cell", "no clicks"],
)
def test_degenerate_worlds_are_reported_without_nan(world, tmp_path, svg_only):
    models = ["popularity", {"kind": "relmf", "rounds": 1, "trials": 1}]
    sections = {
        "audit": {"replications": 3},
        "metric_audit": {"replications": 3},
        "benchmark": {"replications": 1, "models": models},
    }
    results = run({"world": world} | sections, out=tmp_path)
    assert results.problems == []
    assert_no_missing_figure(results)
    assert not re.search(r"\b(nan|inf)\b", re.sub(r"base64,[^\"]*", "", (tmp_path / "report.html").read_text("utf-8")))


def test_numbers():
    assert [number(12345.6), number(0.000012345, 2), percent(-0.3149, True), percent(1e-15)] == [
        "12,346",
        "1.2e−5",
        "−31%",
        "0%",
    ]
    assert [percent_at_most(0.00411), with_margin(0.5, 0.00001), with_margin(0.0042, 0.0003)] == [
        "0.42%",
        "0.500 ± 0.001",
        "0.0042 ± 0.0003",
    ]
