"""The report's elements, in order."""

from collections.abc import Iterator
from itertools import pairwise

from testbed.core.finished import Run, once_a_run, value_text
from testbed.display.blocks import Answer, Aside, Chart, Code, Element, Findings, Heading, Table, Text
from testbed.display.numbers import count, listing
from testbed.display.parts import scenario_yaml
from testbed.report import overview
from testbed.report.glossary import glossary
from testbed.report.overview import presenters

SETTING = Text(
    "A click Y needs both exposure and relevance, and only clicks are observed (Saito, Yaginuma, Nishino, Sakata and "
    "Nakata, WSDM 2020)."
)


def subtitle(run: Run) -> str:
    parts = [part for presenter in presenters(run) for part in presenter.subtitle()]
    parts += [f"{run.worlds} worlds"] if run.worlds > 1 else []
    parts += [f"{run.key_title(key)}: {_values(run, key)}" for key in run.swept]
    return " · ".join(dict.fromkeys([*parts, f"seed {run.points[-1]['scenario']['seed']}"]))


def first_screen(run: Run) -> list[Element]:
    said = overview.answer(run)
    warned = overview.alerts(run)
    charts = charts_of(run)
    elements: list[Element] = [Answer(said)] if said else []
    elements += [Findings(warned)] if warned else []
    after_the_answer = len(elements)
    elements += [charts[name] for name in overview.main_figures(run) if name in charts][:1]
    elements += overview.headline_tables(run)
    if rest := [each for each in overview.findings(run)[len(warned) :] if not each.background]:
        elements += [Heading("Findings"), Findings(rest)]
    cells = [cell for table in overview.headline_tables(run) for row in (table.header, *table.rows) for cell in row]
    captions = [element.caption for element in elements if isinstance(element, Chart | Table)]
    words = [said, *cells, *captions, *(f"{each.subject} {each.text}" for each in (*warned, *rest))]
    if terms := glossary(" ".join(words)):
        elements.insert(after_the_answer, Aside(terms))
    return elements


def charts_of(run: Run) -> dict[str, Chart]:
    """Return the charts by name, the main ones first."""
    charts = {element.name: element for element in sections(run) if isinstance(element, Chart)}
    main = [name for name in overview.main_figures(run) if name in charts]
    return {name: charts[name] for name in main} | charts


@once_a_run
def sections(run: Run) -> list[Element]:
    return [element for study in presenters(run) for element in study.section() if element]


def outline(run: Run) -> list[Element]:
    elements = first_screen(run)
    shown = {(element.type, element.name) for element in elements if isinstance(element, Chart | Table)}
    elements += [element for element in sections(run) if (element.type, getattr(element, "name", "")) not in shown]
    if background := [each for each in overview.findings(run) if each.background]:
        elements += [Heading("Further findings"), Findings(background)]
    elements += [*_failures(run), Heading("Methods"), SETTING]
    # A heading can have lost all that stood under it to the first screen.
    elements = [
        element for element, below in pairwise([*elements, SETTING]) if not element.type == below.type == "heading"
    ]
    for study in presenters(run):
        elements += [element for element in study.methods() if element not in elements]
    return [*elements, *_reproduction(run)]


def _values(run: Run, key: str) -> str:
    values = [value_text(value) for value in run.values_of(key)]
    return ", ".join(values) if len(values) <= 6 and sum(map(len, values)) < 60 else count(len(values), "value")


def _failures(run: Run) -> Iterator[Element]:
    if len(run.failures):
        yield Heading("Failed tasks")
    for failure in run.failures.drop_duplicates("message").head(10).itertuples():
        yield Text(f"{failure.task}: {failure.message}")


def _reproduction(run: Run) -> Iterator[Element]:
    yield Heading("How to reproduce")
    place = "as scenario.yaml beside its input files" if run.manifest["inputs"] else "as scenario.yaml"
    yield Text(f"Save this scenario, which includes any overrides, {place}, and run: testbed run scenario.yaml")
    yield Code(scenario_yaml(run.manifest["scenario"]).rstrip())
    if keys := [f"“{run.key_title(key)}” is {key}" for key in run.swept if run.key_title(key) != key]:
        yield Text(f"In this scenario, {listing(keys)}.")
    versions = ", ".join(f"{name} {version}" for name, version in run.manifest["versions"].items())
    yield Text(f"Made with {versions}. manifest.json has every option with its default filled in.")
    if sources := run.manifest["inputs"] | run.manifest["plugins"]:
        rows = [[name, (digest or "no source file")[:16]] for name, digest in sources.items()]
        yield Table("inputs", "Input files and plug-ins.", ["Input", "SHA-256 begins"], rows, 2)
