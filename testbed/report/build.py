"""Render the outline as one offline HTML file and one PDF, with each figure and table in files of its own."""

import re
from dataclasses import replace
from functools import partial

from testbed.core.finished import Run
from testbed.core.parallel import in_forks, ordered_map, use_threads
from testbed.display.blocks import Chart, Element, Table
from testbed.display.layout import COLUMN, width_of
from testbed.report import pages
from testbed.report.drawing import chart_svgs
from testbed.report.latex import latex_bytes
from testbed.report.outline import first_screen, outline, score_tables, sections, subtitle
from testbed.report.overview import offered_settings
from testbed.report.pages import Shown
from testbed.report.typesetting import converted
from testbed.studies.registry import without_csv

PNG_PIXELS_PER_INCH = 220
LONGEST_SUFFIX = 60

Files = dict[str, bytes]


def report_files(run: Run, cores: int = 1) -> Files:
    """Return each file's content, by its path within the run's folder."""
    elements = outline(run)
    settings = offered_settings(run)
    others = {point: _at_other_setting(run, point, elements) for point in list(settings)[:-1]} if elements else {}
    suffixes = _suffixes(settings)
    placed = [(element, "") for element in elements]
    placed += [(element, suffixes[point]) for point, differing in others.items() for element in differing]
    drawn = in_forks([partial(_drawn, run, *each) for each in placed], cores)
    with use_threads(cores):
        rendered = list(ordered_map(lambda job: _rendered(run, *job[0], job[1]), zip(placed, drawn, strict=True)))
    shown = iter(each for each, _ in rendered)
    blocks = [next(shown) for _ in elements]
    variants = {point: [next(shown) for _ in differing] for point, differing in others.items()}
    document = pages.Document(run.manifest["name"], subtitle(run), blocks, settings, variants, len(run.points))
    files = {path: content for _, own in rendered for path, content in own.items()}
    return files | {"report.pdf": document.pdf(), "report.html": document.html().encode()}


def notebook_html(run: Run) -> str:
    """Render the first screen and the tables of scores."""
    blocks = [
        pages.shown(each, {}, *(chart_svgs(each, width_of(each), COLUMN) if isinstance(each, Chart) else ()))
        for each in (*first_screen(run), *score_tables(run))
    ]
    return pages.Document(run.manifest["name"], subtitle(run), blocks).html("notebook.html")


def _drawn(run: Run, element: Element, suffix: str) -> list[bytes]:
    """Give a table's LaTeX, or a chart's SVGs for the page, for a phone and for a paper."""
    if isinstance(element, Table):
        return [latex_bytes(replace(element, name=element.name + suffix), run.manifest["name"])]
    if isinstance(element, Chart):
        width = width_of(element)
        return chart_svgs(element, width, COLUMN, run.report_option("figure_width") or width)
    return []


def _rendered(run: Run, element: Element, suffix: str, drawn: list[bytes]) -> tuple[Shown, Files]:
    """Return the element as the templates take it, and its own files."""
    if not isinstance(element, Chart | Table):
        return pages.shown(element, {}), {}
    has_csv = run.has(element.source) and element.source not in without_csv()
    data = {"CSV": f"{element.source}.csv"} if has_csv else {}
    if isinstance(element, Table):
        path = f"tables/{element.name}{suffix}.tex"
        return pages.shown(element, {"LaTeX": path} | data), {path: drawn[0]}
    svg, narrow, for_paper = drawn
    stem = f"figures/{element.name}{suffix}"
    png = converted(svg, "png", PNG_PIXELS_PER_INCH)
    files = {f"{stem}.pdf": converted(for_paper, "pdf"), f"{stem}.svg": svg, f"{stem}.png": png}
    return pages.shown(element, {path[-3:].upper(): path for path in files} | data, svg, narrow), files


def _suffixes(settings: dict[int, str]) -> dict[int, str]:
    """End a file's name with its setting, in letters that any system takes, or with its number if two would clash."""
    words = {
        point: re.sub(r"[^a-z0-9.-]+", "_", text.lower())[:LONGEST_SUFFIX].strip("_.")
        for point, text in settings.items()
    }
    is_telling = len(set(words.values())) == len(words)
    return {point: f"_at_{text}" if is_telling else f"_at_setting_{point}" for point, text in words.items()}


def _at_other_setting(run: Run, point: int, usual: list[Element]) -> list[Element]:
    """Return the named elements that differ at this point. A chart's caption says which setting it shows."""

    def content(element: Element) -> object:
        return element.caption if isinstance(element, Chart) else element

    known = {key: content(element) for element in usual if (key := pages.key_of(element))}
    named = {key: each for each in sections(replace(run, chosen=point)) if (key := pages.key_of(each)) in known}
    return [element for key, element in named.items() if content(element) != known[key]]
