"""The first screen: findings, then the tables that matter most."""

import pkgutil
from typing import Any

from testbed.display.blocks import Finding, Table
from testbed.display.presenter import Presenter
from testbed.finished import Run
from testbed.studies.registry import problems, results_of


def presenters(run: Run) -> list[Presenter[Any]]:
    found = [
        pkgutil.resolve_name(study.presenter)(result, run)
        for study, result in results_of(run).items()
        if result.has_rows
    ]
    return sorted(found, key=lambda presenter: not presenter.leads)


def warnings_of(run: Run) -> list[str]:
    return [text for presenter in presenters(run) for text in presenter.warnings()]


def findings(run: Run, with_problems: bool = True) -> list[Finding]:
    found = [Finding("Problem", text, "problem") for text in problems(run) if with_problems]
    found += [Finding("Warning", text, "inconclusive") for text in warnings_of(run)]
    found += [finding for presenter in _on_first_screen(run) for finding in presenter.findings()]
    if not found and not problems(run):
        return [Finding("Nothing was compared", "add a study's section, such as `audit`, to the scenario.")]
    return found


def headline_tables(run: Run) -> list[Table]:
    return [table for presenter in _on_first_screen(run) for table in presenter.headline()]


def _on_first_screen(run: Run) -> list[Presenter[Any]]:
    everyone = presenters(run)
    return [presenter for presenter in everyone if presenter.leads] or everyone
