"""What a method knew beyond the clicks, as tables store it and reports word it."""

from collections.abc import Iterable
from typing import Any, Self

TRUE_THETA, DISTORTED_THETA = "true θ", "distorted θ"
TRUE_GAMMA, DISTORTED_GAMMA = "true γ", "distorted γ"
TRUE_PRIOR, IMPRESSIONS = "true prior", "impressions"
RANDOM_SAMPLE = "outcomes of a random sample"


class Privileges(str):
    """What a method knew that one with only the clicks would not, in words: `true θ and impressions`."""

    @classmethod
    def of(cls, *parts: str) -> Self:
        return cls(" and ".join(filter(None, parts)))

    @classmethod
    def of_row(cls, row: Any) -> Self:
        """Read a table's `privileges` and `impressions` columns. Runs of earlier versions lack the second."""
        return cls.of(row.privileges, IMPRESSIONS if getattr(row, "impressions", False) else "")

    @classmethod
    def merged(cls, several: Iterable[str]) -> list[Self]:
        """Join those that differ only in being true or distorted, as over a sweep: `true or distorted θ`."""
        alike: dict[str, list[list[str]]] = {}
        for each in dict.fromkeys(filter(None, several)):
            alike.setdefault(each.replace("distorted", "true"), []).append(each.split(" and "))

        def either(forms: tuple[str, ...]) -> str:
            return forms[0] if len(set(forms)) == 1 else f"true or distorted {forms[0][-1]}"

        return [cls.of(*map(either, zip(*group, strict=True))) for group in alike.values()]

    @property
    def theta(self) -> bool:
        """Whether it is given θ, true or distorted."""
        return TRUE_THETA in self or self.distorted

    @property
    def distorted(self) -> bool:
        return DISTORTED_THETA in self

    @property
    def gamma(self) -> bool:
        """Whether it is given γ, true or distorted."""
        return TRUE_GAMMA in self or DISTORTED_GAMMA in self

    @property
    def prior(self) -> bool:
        return TRUE_PRIOR in self

    @property
    def impressions(self) -> bool:
        return IMPRESSIONS in self

    @property
    def random_sample(self) -> bool:
        return RANDOM_SAMPLE in self

    @property
    def is_reference(self) -> bool:
        """Whether it knows so much that it is a yardstick for the others, and no contestant."""
        return self.gamma or self.prior
