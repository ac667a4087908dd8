"""What the loops showed, as values."""

import math
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from testbed.estimators.privileges import Privileges
from testbed.evaluation.intervals import LEVEL
from testbed.studies.base import Result
from testbed.studies.feedback.tables import EXPLORATION

# As a share of the ideal loss, less is rounding.
TOLERANCE = 1e-9


@dataclass(frozen=True)
class TopEarner:
    """The model with the most clicks a user over all rounds, of those that did not see γ."""

    model: str
    clicks: float
    ahead_of: list[str]
    level_with: list[str]
    has_intervals: bool


class Standing(StrEnum):
    AHEAD = "ahead"
    BEHIND = "behind"
    UNCLEAR = "unclear"


@dataclass(frozen=True)
class Race:
    """A model against the baseline in clicks per round. `standing` holds in every round from `since` to the last.

    Rounds are tested from the last backwards, until one fails, so that claim needs no correction.
    `was_opposite` tells whether it was clearly the other way in some earlier round. `total` is over all rounds.
    """

    model: str
    baseline: str
    standing: Standing
    since: int
    was_opposite: bool
    total: tuple[float, float, float]


@dataclass(frozen=True)
class Narrowing:
    """The share of items in a model's own slates, in the first round and the last. `direction` is 0 if unclear."""

    model: str
    first: float
    last: float
    direction: int


@dataclass(frozen=True)
class BestShare:
    """The share of random slates that earned a model most, and the others that were not clearly worse."""

    model: str
    share: float
    level_with: list[float]


@dataclass(frozen=True)
class LogBias:
    """One estimator and form on each model's whole log, as shares of the ideal loss.

    `expected` is the exact bias given each round's past, where that is known. `biased_in` rests on it where it is, and
    otherwise on the draws.
    """

    estimator: str
    form: str
    measured: dict[str, float]
    expected: dict[str, float]
    biased_in: list[str]


class FeedbackResult(Result):
    """At the point in focus."""

    @cached_property
    def options(self) -> dict[str, Any]:
        return self.run.scenario("feedback")["feedback"]

    @cached_property
    def totals(self) -> pd.DataFrame:
        return self.run.at_focus("feedback_totals")

    def here(self, table: str) -> pd.DataFrame:
        """Empty, rather than from another point, if this one has no such rows."""
        rows = self.run.tables.get(table, pd.DataFrame(columns=["point", "model", "baseline"]))
        return rows[rows.point == self.run.focus("feedback")]

    @cached_property
    def yardsticks(self) -> set[str]:
        fits = self.run.tables["feedback_fits"].drop_duplicates(["model", "privileges"])
        return {row.model for row in fits.itertuples() if Privileges(row.privileges).is_reference}

    @cached_property
    def contestants(self) -> list[str]:
        """The best first."""
        ranked = self.totals.sort_values("clicks", ascending=False, kind="stable").model
        return [label for label in ranked if label not in self.yardsticks]

    @property
    def in_focus(self) -> list[str]:
        return self.run.named("focus", list(self.totals.model))

    @property
    def top_earner(self) -> TopEarner | None:
        if not self.contestants:
            return None
        best, *others = self.contestants
        gaps = {row.baseline: row for row in self.here("feedback_total_differences").itertuples() if row.model == best}
        ahead, row = [label for label in others if gaps[label].p_holm < LEVEL], self.totals.set_index("model").loc[best]
        level = [label for label in others if label not in ahead]
        return TopEarner(best, row.clicks, ahead, level, math.isfinite(row.ci_low))

    @property
    def races(self) -> list[Race]:
        """Of the models in focus, or else the debiased ones, the best first. The baseline is named, or naive."""
        fits = self.here("feedback_fits")
        debiased = [label for label in self.contestants if fits.debiased[fits.model == label].any()]
        kinds = {label: part["kind"] for label, part in self.run.parts("feedback", "models").items()}
        plain = [label for label in self.contestants if label not in debiased]
        choices = self.run.named("baseline", list(self.totals.model))
        choices += sorted(plain, key=lambda label: kinds[label] != "naive_mf") + (self.in_focus and self.contestants)
        if (baseline := next((label for label in choices if label not in self.in_focus), None)) is None:
            return []
        found = [self._race(label, baseline) for label in self.in_focus or debiased if label != baseline]
        return [race for race in found if math.isfinite(race.total[1])]

    def _race(self, model: str, baseline: str) -> Race:
        rounds, total = (
            own[(own.model == model) & (own.baseline == baseline)]
            for own in map(self.here, ("feedback_differences", "feedback_total_differences"))
        )
        signs = (np.sign(rounds.difference) * (rounds.p_value < LEVEL)).to_numpy()
        since = int(np.flatnonzero(np.append(True, signs != signs[-1]))[-1])
        standing = {1: Standing.AHEAD, -1: Standing.BEHIND, 0: Standing.UNCLEAR}[int(signs[-1])]
        earlier = rounds[:since]
        # Any of many rounds would do, so each is held to a share of the level.
        opposite = (earlier.difference * signs[-1] < 0) & (earlier.p_value < LEVEL / max(since, 1))
        ends = total.difference.item(), total.ci_low.item(), total.ci_high.item()
        return Race(model, baseline, standing, since + 1, bool(opposite.any()), ends)

    @property
    def narrowings(self) -> list[Narrowing]:
        rows = self.here("feedback")
        curves = rows[rows.metric == "own_coverage"].groupby("model")["mean"]
        first, last = curves.first(), curves.last()
        return [
            Narrowing(row.model, first[row.model], last[row.model], int(row.coverage_low > 0) - (row.coverage_high < 0))
            for row in self.totals.itertuples()
            if row.model not in self.yardsticks and self.options["rounds"] > 1
        ]

    @property
    def best_shares(self) -> list[BestShare]:
        """With any other swept key at its last value."""
        if (rows := self.run.tables.get("feedback_exploration")) is None:
            return []
        for key in (key for key in self.run.swept if key != EXPLORATION):
            rows = rows[rows[key] == self.run.values_of(key)[-1]]
        return [
            BestShare(str(model), own.best.iloc[0], list(own[EXPLORATION][~(own.p_holm < LEVEL)]))
            for model, own in rows.groupby("model", sort=False)
            if model not in self.yardsticks
        ]

    @property
    def log_biases(self) -> list[LogBias]:
        rows, found = self.here("feedback_audit").dropna(subset="relative_bias"), []
        for (estimator, form), own in rows[rows["round"] == rows["round"].max()].groupby(
            ["estimator", "form"], sort=False
        ):
            own = own.set_index("model")
            biased = (own.expected_bias.abs() > TOLERANCE) | (own.expected_bias.isna() & (own.p_holm < LEVEL))
            figures = own.relative_bias.to_dict(), own.expected_bias.dropna().to_dict()
            found.append(LogBias(estimator, form, *figures, list(own.index[biased])))
        return found
