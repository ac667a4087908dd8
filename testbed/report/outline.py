"""The report's elements, in order."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from testbed.core.finished import Run, once_a_run, value_text
from testbed.display.blocks import Alert, Answer, Aside, Chart, Code, Element, Heading, Table, Text
from testbed.display.numbers import count, listing
from testbed.display.parts import scenario_yaml
from testbed.display.presenter import Presenter
from testbed.report import overview
from testbed.report.answer import table_of
from testbed.report.glossary import glossary
from testbed.report.overview import presenters


def subtitle(run: Run) -> str:
    parts = [part for presenter in presenters(run) for part in presenter.subtitle()]
    parts += [f"{run.worlds} worlds"] if run.worlds > 1 else []
    parts += [f"{run.key_title(key)}: {_values(run, key)}" for key in run.swept]
    parts += [] if "seed" in run.swept else [f"seed {run.points[-1]['scenario']['seed']}"]
    return " · ".join(dict.fromkeys(parts))


def first_screen(run: Run) -> list[Element]:
    """The answer, any alerts, the main findings, one picture, and the terms that these use."""
    alerts = [Alert(each.name, each.note, each.tone) for each in overview.alerts(run)]
    charts = charts_of(run)
    pictures = [charts[name] for name in _main_figures(run) if name in charts][:1]
    return _with_terms([*map(Answer, overview.answers(run)), *alerts, *main_tables(run), *pictures])


def _with_terms(elements: list[Element], earlier: Sequence[Element] = ()) -> list[Element]:
    """End each section with the terms that it is the first to use."""
    starts = [place for place, element in enumerate(elements) if isinstance(element, Heading) and place]
    explained: list[Element] = []
    for start, stop in pairwise([0, *starts, len(elements)]):
        terms = glossary(_words_of(elements[start:stop]), _words_of([*earlier, *elements[:start]]))
        explained += [*elements[start:stop], *([Aside(terms)] if terms else [])]
    return explained


def main_tables(run: Run) -> list[Table]:
    return [table_of(question) for question in overview.questions(run) if question.is_main]


def score_tables(run: Run) -> list[Table]:
    """The tables behind the main findings, for the terminal and notebooks, which have no sections."""
    elements = [element for presenter in overview.focus_first(run) for element in _sections(run)[presenter]]
    return [element for element in elements if isinstance(element, Table) and not element.folded]


def _words_of(elements: Sequence[Element]) -> str:
    words = []
    for each in elements:
        if isinstance(each, Table):
            words += [each.caption, *each.header, *(cell for row in each.rows for cell in row), *each.notes]
        elif isinstance(each, Chart):
            words += [each.caption, *each.legend]
        elif isinstance(each, Answer | Text):
            words.append(each.text)
    return " ".join(words)


def charts_of(run: Run) -> dict[str, Chart]:
    """Return the charts by name, the main ones first."""
    charts = {element.name: element for element in sections(run) if isinstance(element, Chart)}
    return {name: charts[name] for name in _main_figures(run) if name in charts} | charts


@once_a_run
def _main_figures(run: Run) -> list[str]:
    return [name for presenter in overview.focus_first(run) for name in presenter.main_figures()]


def sections(run: Run) -> list[Element]:
    return [element for elements in _sections(run).values() for element in elements]


@once_a_run
def _sections(run: Run) -> dict[Presenter[Any], list[Element]]:
    return {presenter: list(filter(None, presenter.section())) for presenter in presenters(run)}


def outline(run: Run) -> list[Element]:
    """The first screen is all that comes before the first heading."""
    opening = first_screen(run)
    rest: list[Element] = [Heading("Further findings")]
    rest += [table_of(question) for question in overview.questions(run) if not question.is_main]
    rest += [element for element in sections(run) if not any(element is shown for shown in opening)]
    rest = [*_with_terms(rest, opening), *_failures(run), Heading("Methods")]
    for study in presenters(run):
        rest += [element for element in study.methods() if element not in rest]
    rest += _reproduction(run)
    # A heading can have nothing under it, or have lost it to the first screen.
    kept = [element for element, below in pairwise(rest) if not element.type == below.type == "heading"]
    return [*opening, *kept, rest[-1]]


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
