"""A finding is a row, and a question is a table of them. The words for every verdict are here, and nowhere else."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, NamedTuple


class Tone(StrEnum):
    GOOD = auto()
    BAD = auto()
    UNSURE = auto()


class Wording(NamedTuple):
    """`phrase` follows "is" or "are", and `link` leads on to a rival."""

    tone: Tone
    phrase: str
    link: str = "against"


VERDICTS = {
    "unbiased": Wording(Tone.GOOD, "unbiased"),
    "unbiased here": Wording(Tone.GOOD, "unbiased in the cases tried"),
    "biased": Wording(Tone.BAD, "biased"),
    "biased for other predictions": Wording(Tone.BAD, "within the margin only for these predictions"),
    "unconfirmed": Wording(Tone.UNSURE, "unbiased in theory but unconfirmed"),
    "untested": Wording(Tone.UNSURE, "untested"),
    "inconclusive": Wording(Tone.UNSURE, "without a firm verdict"),
    "debiased": Wording(Tone.GOOD, "free of exposure bias"),
    "most accurate": Wording(Tone.GOOD, "the most accurate"),
    "joint most accurate": Wording(Tone.GOOD, "among the most accurate"),
    "better": Wording(Tone.GOOD, "better", "than"),
    "worse": Wording(Tone.BAD, "worse", "than"),
    "unclear": Wording(Tone.UNSURE, "not clearly different", "from"),
    "no gain": Wording(Tone.UNSURE, "less than 2% better", "than"),
    "narrows": Wording(Tone.BAD, "narrowing"),
    "widens": Wording(Tone.GOOD, "widening"),
    "enough": Wording(Tone.GOOD, "enough"),
    "too little": Wording(Tone.BAD, "too little"),
    "holds": Wording(Tone.GOOD, "borne out"),
    "fails": Wording(Tone.BAD, "contradicted"),
    "unchecked": Wording(Tone.UNSURE, "unchecked"),
    "withheld": Wording(Tone.UNSURE, "not judged"),
    "failed": Wording(Tone.BAD, "not judged"),
    "warning": Wording(Tone.UNSURE, "in doubt"),
}


@dataclass(frozen=True)
class Finding:
    """`verdict` is a key of VERDICTS, or empty for a plain figure. `where` has the settings, unless it covers all.

    `given` is what the method knew beyond the clicks, `note` has any cause and cure in whole sentences, and `value` the
    numbers behind the row.
    """

    name: str
    verdict: str = ""
    figure: str = ""
    interval: str = ""
    given: str = ""
    rival: str = ""
    where: str = ""
    note: str = ""
    in_answer: bool = field(default=True, repr=False, compare=False)
    value: Any = field(default=None, repr=False, compare=False)

    @property
    def subject(self) -> str:
        return f"{self.name} against {self.rival}" if self.rival else self.name

    @property
    def tone(self) -> str:
        return VERDICTS[self.verdict].tone if self.verdict else ""

    @property
    def text(self) -> str:
        """The row on one line."""
        cells = [
            f"{self.verdict} {self.where}".strip(),
            self.figure,
            f"interval {self.interval}" if self.interval else "",
            f"given {self.given}" if self.given else "",
        ]
        row = "; ".join(filter(None, cells))
        return f"{row}. {self.note}".strip() if row else self.note


@dataclass(frozen=True)
class Question:
    """`figure` and `interval` head those columns, `caption` says what they hold, and `source` names their stored table.

    A main question is on the first screen. One with an `opening` is also answered in words, which start with it. Its
    `conclusion` follows them, and says what to do.
    """

    name: str
    text: str
    findings: list[Finding]
    figure: str = "Figure"
    interval: str = "95% interval"
    caption: str = ""
    source: str = ""
    is_main: bool = False
    opening: str = ""
    conclusion: str = ""
