"""What a run found: its presenters, their questions, and the answer."""

import pkgutil
from typing import Any

from testbed.core.finished import Run, once_a_run
from testbed.display.findings import Finding, Question
from testbed.display.presenter import Presenter
from testbed.report.answer import answers_to
from testbed.studies.registry import problems, results_of

NOTHING = Finding("Nothing was compared", "warning", note="Add a study's section, such as `audit`, to the scenario.")


@once_a_run
def presenters(run: Run) -> list[Presenter[Any]]:
    found = [
        pkgutil.resolve_name(study.presenter)(result, run)
        for study, result in results_of(run).items()
        if result.has_rows
    ]
    return sorted(found, key=lambda presenter: not presenter.leads)


def on_first_screen(run: Run) -> list[Presenter[Any]]:
    everyone = presenters(run)
    shown = [presenter for presenter in everyone if presenter.leads] or everyone
    return sorted(shown, key=lambda presenter: not presenter.has_focus)


@once_a_run
def questions(run: Run) -> list[Question]:
    """The main ones come first."""
    found = [each for presenter in on_first_screen(run) for each in presenter.questions() if each.findings]
    return sorted(found, key=lambda question: not question.is_main)


def answers(run: Run) -> list[str]:
    return answers_to(questions(run))


def answer(run: Run) -> str:
    return " ".join(answers(run))


def warnings_of(run: Run) -> list[str]:
    return [text for presenter in presenters(run) for text in presenter.warnings()]


def alerts(run: Run) -> list[Finding]:
    found = [Finding("Problem", "failed", note=text) for text in problems(run)]
    found += [Finding("Warning", "warning", note=text) for text in warnings_of(run)]
    return found if found or questions(run) else [NOTHING]


def findings(run: Run) -> list[Finding]:
    """A row that two tables share is listed once."""
    return list(dict.fromkeys(alerts(run) + [each for question in questions(run) for each in question.findings]))
