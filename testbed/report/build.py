"""Render the outline as one offline HTML file and one PDF, with figures and LaTeX tables beside them."""

from dataclasses import replace
from functools import partial

import numpy as np

from testbed.core.finished import Run
from testbed.core.parallel import in_forks
from testbed.display.blocks import Chart, Element, Table
from testbed.report import pages
from testbed.report.drawing import chart_files
from testbed.report.latex import latex_bytes
from testbed.report.outline import first_screen, outline, sections, subtitle
from testbed.report.overview import presenters


def report_files(run: Run, cores: int = 1) -> dict[str, bytes]:
    """Return each file's content, by its path within the run's folder. No path holds any text of the user's."""
    elements = outline(run)
    settings = _offered_settings(run)
    others = {point: _at_other_setting(run, point, elements) for point in list(settings)[:-1]} if elements else {}
    charts = [element for element in elements if isinstance(element, Chart)]
    variants = [element for differing in others.values() for element in differing if isinstance(element, Chart)]
    jobs = [partial(chart_files, chart, ("svg", "png", "pdf"), run.report_option("figure_width")) for chart in charts]
    drawn = in_forks(jobs + [partial(chart_files, chart, ("svg",), None) for chart in variants], cores)
    files = {
        f"figures/{chart.name}.{kind}": content
        for chart, by_kind in zip(charts, drawn, strict=False)
        for kind, content in by_kind.items()
    }
    title = run.manifest["name"]
    files |= {
        f"tables/{element.name}.tex": latex_bytes(element, title) for element in elements if isinstance(element, Table)
    }
    pictures = {id(chart): by_kind["svg"] for chart, by_kind in zip(charts + variants, drawn, strict=True)}
    document = pages.Document(title, subtitle(run), elements, pictures, settings, others, len(run.points))
    return files | {"report.pdf": document.pdf(), "report.html": document.html().encode()}


def notebook_html(run: Run) -> str:
    """Render the first screen alone."""
    elements = first_screen(run)
    pictures = {id(each): chart_files(each, ("svg",), None)["svg"] for each in elements if isinstance(each, Chart)}
    return pages.Document(run.manifest["name"], subtitle(run), elements, pictures).html("notebook.html")


def _offered_settings(run: Run) -> dict[int, str]:
    """Name the settings that a reader can choose, by point. The last is the one that the report shows anyway."""
    spread = np.linspace(len(run.points) - 1, 0, run.report_option("settings", 6)).round().astype(int)
    return {int(point): run.setting(point) for point in np.unique(spread)}


def _at_other_setting(run: Run, point: int, usual: list[Element]) -> list[Element]:
    """Return the named elements that differ at this point. A chart's caption says which setting it shows."""

    def content(element: Element) -> object:
        return element.caption if isinstance(element, Chart) else element

    there = replace(run, chosen=point)
    known = {key: content(element) for element in usual if (key := pages.key_of(element))}
    elements = [*sections(there), *(table for presenter in presenters(there) for table in presenter.headline())]
    named = {key: element for element in elements if (key := pages.key_of(element)) in known}
    return [element for key, element in named.items() if content(element) != known[key]]
