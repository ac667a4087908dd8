"""What the report asks of a study. A presenter words a typed result and computes no statistic."""

from collections.abc import Iterable
from typing import ClassVar, Generic, TypeVar

from testbed.core.finished import Run
from testbed.display.blocks import Element, Finding, Table

AnyResult = TypeVar("AnyResult")


class Presenter(Generic[AnyResult]):
    """If one `leads`, the first screen is its own, and its section comes first."""

    # The names of charts in its section that show the answer. The first that exists opens the report.
    main_figures: ClassVar[tuple[str, ...]] = ()
    # Whether the run's folder gets its scenario as diagnosis.yaml, to edit.
    leaves_scenario: ClassVar[bool] = False

    def __init__(self, result: AnyResult, run: Run) -> None:
        self.result, self.run = result, run

    @property
    def leads(self) -> bool:
        return False

    @property
    def has_focus(self) -> bool:
        """Whether it is about a method in `report.focus`."""
        return False

    def subtitle(self) -> Iterable[str]:
        return ()

    def notes(self) -> Iterable[str]:
        """What was read, for the terminal."""
        return ()

    def warnings(self) -> Iterable[str]:
        return ()

    def answer(self) -> Iterable[str]:
        """Up to three sentences that someone from another field could repeat, the most important first."""
        return ()

    def findings(self) -> Iterable[Finding]:
        return ()

    def headline(self) -> Iterable[Table]:
        """Tables for the first screen. The section need not repeat them."""
        return ()

    def section(self) -> Iterable[Element | None]:
        return ()

    def methods(self) -> Iterable[Element]:
        return ()
