"""The first screen: the answer, the figure and the tables that show it, and then the findings."""

import pkgutil
from typing import Any

from testbed.core.finished import Run, once_a_run
from testbed.display.blocks import Finding, Table
from testbed.display.presenter import Presenter
from testbed.studies.registry import problems, results_of

SENTENCES = 3


@once_a_run
def presenters(run: Run) -> list[Presenter[Any]]:
    found = [
        pkgutil.resolve_name(study.presenter)(result, run)
        for study, result in results_of(run).items()
        if result.has_rows
    ]
    return sorted(found, key=lambda presenter: not presenter.leads)


def answer(run: Run) -> str:
    """Every study gets its first sentence, and further ones go round until there are three."""
    offered = [
        (rank, place, sentence)
        for place, presenter in enumerate(_on_first_screen(run))
        for rank, sentence in enumerate(presenter.answer())
    ]
    kept = [each for index, each in enumerate(sorted(offered)) if each[0] == 0 or index < SENTENCES]
    return " ".join(each[2] for each in offered if each in kept)


def main_figures(run: Run) -> list[str]:
    return [name for presenter in _on_first_screen(run) for name in presenter.main_figures]


def warnings_of(run: Run) -> list[str]:
    return [text for presenter in presenters(run) for text in presenter.warnings()]


def alerts(run: Run, with_problems: bool = True) -> list[Finding]:
    found = [Finding("Problem", text, "problem") for text in problems(run) if with_problems]
    return found + [Finding("Warning", text, "inconclusive") for text in warnings_of(run)]


def findings(run: Run, with_problems: bool = True) -> list[Finding]:
    """The alerts come first."""
    found = alerts(run, with_problems) + [each for presenter in _on_first_screen(run) for each in presenter.findings()]
    if not found and not problems(run):
        return [Finding("Nothing was compared", "add a study's section, such as `audit`, to the scenario.")]
    return found


def headline_tables(run: Run) -> list[Table]:
    return [table for presenter in _on_first_screen(run) for table in presenter.headline()]


def _on_first_screen(run: Run) -> list[Presenter[Any]]:
    everyone = presenters(run)
    shown = [presenter for presenter in everyone if presenter.leads] or everyone
    return sorted(shown, key=lambda presenter: not presenter.has_focus)
