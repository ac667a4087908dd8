"""What a method is told beyond the clicks, so that reports can mark privileged knowledge."""

from typing import Any, ClassVar, Self

from testbed.core.kinds import Part
from testbed.estimators.propensities import Auto, Propensity

TRUE_THETA, DISTORTED_THETA = "true θ", "distorted θ"
TRUE_GAMMA, TRUE_PRIOR, IMPRESSIONS = "true γ", "true prior", "impressions"


class Privileges(str):
    """What a method knew that one with only the clicks would not, in words: `true θ and impressions`."""

    @classmethod
    def of(cls, *parts: str) -> Self:
        return cls(" and ".join(filter(None, parts)))

    @classmethod
    def of_row(cls, row: Any) -> Self:
        """Read a table's `privileges` and `impressions` columns. Runs of earlier versions lack the second."""
        return cls.of(row.privileges, IMPRESSIONS if getattr(row, "impressions", False) else "")

    @property
    def theta(self) -> bool:
        """Whether it is given θ, true or distorted."""
        return TRUE_THETA in self or self.distorted

    @property
    def distorted(self) -> bool:
        return DISTORTED_THETA in self

    @property
    def gamma(self) -> bool:
        return TRUE_GAMMA in self

    @property
    def prior(self) -> bool:
        return TRUE_PRIOR in self

    @property
    def impressions(self) -> bool:
        return IMPRESSIONS in self

    @property
    def is_reference(self) -> bool:
        """Whether it knows so much that it is a yardstick for the others, and no contestant."""
        return self.gamma or self.prior


class Method(Part):
    """An estimator or a model. It declares whether it uses propensities, and whether it sees the true relevance."""

    uses_propensity: ClassVar[bool] = True
    uses_relevance: ClassVar[bool] = False
    uses_impressions: ClassVar[bool] = False

    propensity: Propensity = Auto()
    """Where θ comes from."""

    @classmethod
    def options(cls) -> dict[str, Any]:
        return {name: field for name, field in super().options().items() if name != "propensity" or cls.uses_propensity}

    def needs(self) -> tuple[Propensity | None, bool]:
        """The source of θ if it uses one, and whether it sees γ."""
        return (self.propensity if self.uses_propensity else None), self.uses_relevance

    @property
    def needs_impressions(self) -> bool:
        return self.uses_impressions

    def privileges(self) -> str:
        """The value of the tables' `privileges` column."""
        propensity, sees_relevance = self.needs()
        return privileges_of(propensity.privilege if propensity else "", sees_relevance)


def privileges_of(theta: str, sees_relevance: bool) -> str:
    return str(Privileges.of(theta, TRUE_GAMMA if sees_relevance else ""))
