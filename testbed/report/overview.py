"""What a run found: its presenters, their questions, and the answer."""

import pkgutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from testbed.core.finished import Run, once_a_run
from testbed.display.conditions import where
from testbed.display.findings import Finding, Question
from testbed.display.presenter import Presenter
from testbed.report.answer import answers_to
from testbed.studies.registry import problems, results_of

NOTHING = Finding("Nothing was compared", "warning", note="Add a study's section, such as `audit`, to the scenario.")


@once_a_run
def presenters(run: Run) -> list[Presenter[Any]]:
    return [
        pkgutil.resolve_name(study.presenter)(result, run)
        for study, result in results_of(run).items()
        if result.has_rows
    ]


def focus_first(run: Run) -> list[Presenter[Any]]:
    return sorted(presenters(run), key=lambda presenter: not presenter.has_focus)


@once_a_run
def questions(run: Run) -> list[Question]:
    """The main ones come first."""
    found = [each for presenter in focus_first(run) for each in _asked(presenter) if each.findings]
    return sorted(found, key=lambda question: not question.is_main)


def offered_settings(run: Run) -> dict[int, str]:
    """Name the settings that a reader can choose, by point. The last is the one that the report shows anyway."""
    spread = np.linspace(len(run.points) - 1, 0, run.report_option("settings", 6)).round().astype(int)
    return {int(point): run.setting(point) for point in np.unique(spread)}


def _asked(presenter: Presenter[Any]) -> Iterator[Question]:
    """Repeat a question about one setting for each, unless it has the same answer in all."""
    run = presenter.run
    if not (run.swept and run.has(presenter.asks_at_points_of)):
        yield from presenter.questions()
        return
    known = set(run.tables[presenter.asks_at_points_of].point)
    by_name = defaultdict[str, dict[int, Question]](dict)
    for point in sorted(known & {*offered_settings(run), max(known)}):
        there = replace(run, chosen=point)
        for question in type(presenter)(replace(presenter.result, run=there), there).questions():
            by_name[question.name][point] = question
    for name, by_point in by_name.items():
        first, *others = by_point.values()
        if len(by_point) == len(run.points) and all(each == first for each in others):
            yield first
            continue
        for point, question in by_point.items():
            rows = [replace(each, where=where(run, [point])) for each in question.findings]
            yield replace(question, name=f"{name}_{point + 1}", findings=rows)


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
