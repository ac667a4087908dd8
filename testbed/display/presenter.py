"""What the report asks of a study. A presenter turns a result into rows and charts, and computes no statistic."""

from collections.abc import Iterable
from typing import ClassVar, Generic, TypeVar

from testbed.core.finished import Run
from testbed.display.blocks import Element
from testbed.display.findings import Question

AnyResult = TypeVar("AnyResult")


class Presenter(Generic[AnyResult]):
    # Whether the run's folder gets its scenario as diagnosis.yaml, to edit.
    leaves_scenario: ClassVar[bool] = False
    # If its questions are about one setting: the table whose points they are asked at, each in turn.
    asks_at_points_of: ClassVar[str] = ""

    def __init__(self, result: AnyResult, run: Run) -> None:
        self.result, self.run = result, run

    @property
    def has_focus(self) -> bool:
        """Whether it is about a method in `report.focus`."""
        return False

    def main_figures(self) -> Iterable[str]:
        """The names of charts in its section that show the answer. The first that exists opens the report."""
        return ()

    def subtitle(self) -> Iterable[str]:
        return ()

    def notes(self) -> Iterable[str]:
        """What was read, for the terminal."""
        return ()

    def warnings(self) -> Iterable[str]:
        return ()

    def questions(self) -> Iterable[Question]:
        return ()

    def section(self) -> Iterable[Element | None]:
        return ()

    def methods(self) -> Iterable[Element]:
        return ()
