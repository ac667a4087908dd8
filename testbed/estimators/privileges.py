"""What a method is told beyond the clicks, so that reports can mark privileged knowledge."""

from enum import StrEnum
from typing import Any, ClassVar

from testbed.estimators.propensities import Auto, Propensity
from testbed.kinds import Part


class Privileges(StrEnum):
    """The values of the tables' `privileges` column."""

    NONE = ""
    THETA = "true θ"
    DISTORTED = "distorted θ"
    GAMMA = "true γ"
    THETA_AND_GAMMA = "true θ and true γ"
    DISTORTED_AND_GAMMA = "distorted θ and true γ"
    PRIOR = "true θ and true prior"

    @property
    def theta(self) -> bool:
        """Whether it is given θ, true or distorted."""
        return self not in (Privileges.NONE, Privileges.GAMMA)

    @property
    def distorted(self) -> bool:
        return self in (Privileges.DISTORTED, Privileges.DISTORTED_AND_GAMMA)

    @property
    def is_reference(self) -> bool:
        """Whether it knows so much that it is a yardstick for the others, and no contestant."""
        return self.gamma or self is Privileges.PRIOR

    @property
    def gamma(self) -> bool:
        return self in (Privileges.GAMMA, Privileges.THETA_AND_GAMMA, Privileges.DISTORTED_AND_GAMMA)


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
        """One of `Privileges`, as plain text."""
        propensity, sees_relevance = self.needs()
        return privileges_of(propensity.privilege if propensity else "", sees_relevance)


def privileges_of(theta: str, sees_relevance: bool) -> str:
    if not sees_relevance:
        return theta
    return f"{theta} and true γ" if theta else "true γ"
