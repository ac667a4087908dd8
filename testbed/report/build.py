"""Render the outline as one offline HTML file and one PDF, with figures and LaTeX tables beside them."""

import base64
import json
import tempfile
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import typst

from testbed.display.blocks import Block, Chart, Formula, Table
from testbed.finished import Run
from testbed.report.drawing import chart_files
from testbed.report.exports import latex_bytes
from testbed.report.outline import outline, subtitle
from testbed.report.overview import presenters

TEMPLATES = resources.files("testbed.report") / "templates"
FORMULA_PAGE = "#set page(width: auto, height: auto, margin: 4pt, fill: none)\n#set text(size: 12pt)\n"


def report_files(run: Run) -> dict[str, bytes]:
    """By path within the run's folder. No path holds any text of the user's."""
    files = render(run.manifest["name"], subtitle(run), outline(run))
    return files | {name: content for presenter in presenters(run) for name, content in presenter.files().items()}


def render(title: str, subtitle: str, blocks: list[Block]) -> dict[str, bytes]:
    drawn = {block.name: chart_files(block) for block in blocks if isinstance(block, Chart)}
    files = {f"figures/{name}.{kind}": content for name, own in drawn.items() for kind, content in own.items()}
    files |= {f"tables/{block.name}.tex": latex_bytes(block) for block in blocks if isinstance(block, Table)}
    plain = [{key: value for key, value in vars(block).items() if key != "plot"} for block in blocks]
    content = {"title": title, "subtitle": subtitle, "blocks": plain}
    sources = {f"{name}.svg": own["svg"] for name, own in drawn.items()}
    sources["content.json"] = json.dumps(content, default=lambda finding: vars(finding) | {"value": None}).encode()
    files["report.pdf"] = _typeset((TEMPLATES / "report.typ").read_text("utf-8"), sources, "pdf")
    for block, entry in zip(blocks, plain, strict=True):
        if isinstance(block, Chart):
            entry["data"] = base64.b64encode(drawn[block.name]["svg"]).decode()
        elif isinstance(block, Formula):
            entry["data"] = base64.b64encode(_typeset(f"{FORMULA_PAGE}$ {block.source} $", {}, "svg")).decode()
    page = jinja2.Template((TEMPLATES / "report.html").read_text("utf-8"), autoescape=True, trim_blocks=True)
    return files | {"report.html": page.render(content).encode()}


def _typeset(source: str, files: dict[str, bytes], kind: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in (files | {"main.typ": source.encode()}).items():
            (Path(folder) / name).write_bytes(content)
        # System fonts matter only for users' text, which formulas never hold.
        return typst.compile(str(Path(folder) / "main.typ"), format=kind, ignore_system_fonts=kind == "svg")
