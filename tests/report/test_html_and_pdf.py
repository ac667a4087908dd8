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
from helpers import TESTBED, assert_no_missing_figure, command, require_program, run, sentences
from playwright.sync_api import sync_playwright
from pypdf import PdfReader

from testbed.display.canvas import look
from testbed.display.numbers import number, percent, percent_at_most, with_margin
from testbed.report.overview import headline_tables

BROWSERS = "chromium", "chromium-browser", "google-chrome"
CORNERS_OF_FORMULAS = """[...document.querySelectorAll('.formula')].map(image => {
    const context = document.createElement('canvas').getContext('2d');
    context.drawImage(image, 0, 0);
    return [...context.getImageData(1, 1, 1, 1).data];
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
        drawn = re.findall(r"<!-- (.*?) -->", (folder / "figures/running_mean.svg").read_text("utf-8"))
        assert set(LABELS[:9]) <= set(map(html.unescape, drawn))
        assert "Oblique" not in (folder / "figures/running_mean.svg").read_text("utf-8")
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
            "running_mean",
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

    @pytest.mark.parametrize("width", [1280, 375], ids=["desktop", "phone"])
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

    def test_the_answer_comes_first_then_one_figure_and_the_table(self, folder):
        body = re.sub(r"base64,[^\"]*", "", (folder / "report.html").read_text("utf-8")).partition("<body")[2]
        marks = ['class="answer"', "θ is the chance", "Figure 1.", "Table 1.", ">Findings</h2>", "Figure 2."]
        assert [body.index(mark) for mark in marks] == sorted(body.index(mark) for mark in marks)
        assert body.index("θ") == body.index("θ is the chance")
        assert "world.exposure" not in body.partition("How to reproduce</h2>")[0]


def test_findings_follow_from_the_numbers():
    options = {"estimators": ["wmf", "expomf", "ips"], "losses": "log", "predictions": "noisy_truth"}
    scenario = {"world": {"users": 300, "items": 50}, "audit": options}
    table, said = run(scenario).audit.set_index("estimator"), sentences(scenario)
    share = 100 * table.exact_bias / table.ideal
    assert said["WMF"] == f"overstates the loss by {share['wmf']:.0f}%."
    assert said["ExpoMF"] == f"understates the loss by {-share['expomf']:.0f}%."
    bound = float(re.fullmatch(r"unbiased within ±(.*)%, given true θ\.", said["IPS"])[1])
    assert 1 <= bound / (100 * max(-table.bias_low["ips"], table.bias_high["ips"]) / table.ideal["ips"]) < 1.1
    assert "replications would decide" in sentences(scenario | {"audit": options | {"replications": 5}})["IPS"]


def test_a_prediction_of_one_half_does_not_pass_the_naive_loss_as_unbiased():
    estimated = {"kind": "ips", "propensity": "popularity", "label": "estimated"}
    scenario = {
        "world": {"users": 20, "items": 10},
        "audit": {"estimators": ["naive", "ips", estimated], "predictions": "constant"},
    }
    results, said = run(scenario), sentences(scenario)
    assert set(results.audit.verdict) == {"unbiased"}
    assert "but it is not unbiased" in said["Naive"]
    assert said["IPS"].startswith("unbiased")
    assert "0.5 everywhere hides wrong weights" in said["estimated"]
    assert [row[1] for row in headline_tables(results._run)[0].rows] == [
        "biased for other predictions",
        "unbiased",
        "untested",
    ]


def test_a_simulation_that_missed_its_heaviest_weights_wins_nothing():
    world = {"users": 20, "items": 30, "exposure": {"kind": "log_uniform", "floor": 1e-7}}
    results = run({"world": world, "audit": {"estimators": ["naive", "ips", "nonnegative_ips"], "replications": 100}})
    assert set(results.lowest_rmse.estimator) == {"naive", "ips"}
    assert headline_tables(results._run)[0].rows[2][3:] == ["–"] * 3


def test_equal_models_show_no_clear_difference():
    models = ["popularity", {"kind": "popularity", "label": "twin"}, "random"]
    said = sentences({"world": {"users": 200, "items": 40}, "benchmark": {"models": models}})
    assert said["nDCG@10, all items"].endswith("with no clear difference from twin.")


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
