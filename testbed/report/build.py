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
    """By path within the run's folder. No path holds any text of the user's."""
    blocks, settings = outline(run), _offered_settings(run)
    others = {point: _at_other_setting(run, point, blocks) for point in list(settings)[:-1]} if blocks else {}
    charts = [block for block in blocks if isinstance(block, Chart)]
    variants = [block for own in others.values() for block in own if isinstance(block, Chart)]
    jobs = [partial(chart_files, chart, ("svg", "png", "pdf"), run.report_option("figure_width")) for chart in charts]
    drawn = in_forks(jobs + [partial(chart_files, chart, ("svg",), None) for chart in variants], cores)
    files = {
        f"figures/{chart.name}.{kind}": content
        for chart, own in zip(charts, drawn, strict=False)
        for kind, content in own.items()
    }
    title = run.manifest["name"]
    files |= {f"tables/{block.name}.tex": latex_bytes(block, title) for block in blocks if isinstance(block, Table)}
    pictures = {id(chart): own["svg"] for chart, own in zip(charts + variants, drawn, strict=True)}
    document = pages.Document(title, subtitle(run), blocks, pictures, settings, others)
    files |= {"report.pdf": document.pdf(), "report.html": document.html().encode()}
    return files | {name: content for presenter in presenters(run) for name, content in presenter.files().items()}


def notebook_html(run: Run) -> str:
    """The first screen alone."""
    blocks = first_screen(run)
    pictures = {id(each): chart_files(each, ("svg",), None)["svg"] for each in blocks if isinstance(each, Chart)}
    return pages.Document(run.manifest["name"], subtitle(run), blocks, pictures).html("notebook.html")


def _offered_settings(run: Run) -> dict[int, str]:
    """By point. The last is the one that the report shows anyway."""
    spread = np.linspace(len(run.points) - 1, 0, run.report_option("settings", 6)).round().astype(int)
    return {int(point): run.setting(point) for point in np.unique(spread)}


def _at_other_setting(run: Run, point: int, usual: list[Element]) -> list[Element]:
    """The named blocks that differ there. A chart's caption says which setting it shows."""

    def content(block: Element) -> object:
        return block.caption if isinstance(block, Chart) else block

    there, known = replace(run, chosen=point), {key: content(block) for block in usual if (key := pages.key_of(block))}
    blocks = [*sections(there), *(table for presenter in presenters(there) for table in presenter.headline())]
    named = {key: block for block in blocks if (key := pages.key_of(block)) in known}
    return [block for key, block in named.items() if content(block) != known[key]]
