"""What the loops showed, as values."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from testbed.core.differences import Verdict
from testbed.core.finished import label_of
from testbed.core.given import Given
from testbed.core.intervals import LEVEL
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


@dataclass(frozen=True)
class Race:
    """A model against the baseline in clicks per round. `verdict` holds in every round from `since` to the last.

    `was_opposite` tells whether it was clearly the other way in some earlier round. `total` is over all rounds.
    """

    model: str
    baseline: str
    verdict: Verdict
    since: int
    was_opposite: bool
    total: tuple[float, float, float]


@dataclass(frozen=True)
class Worth:
    """The best debiased model's clicks a user, over all rounds, minus those of the best that corrects nothing."""

    model: str
    baseline: str
    difference: float
    low: float
    high: float
    verdict: Verdict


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
    """The loops' conclusions at the sweep point in focus."""

    @cached_property
    def options(self) -> dict[str, Any]:
        return self.run.scenario("feedback")["feedback"]

    @cached_property
    def totals(self) -> pd.DataFrame:
        return self.run.at_focus("feedback_totals")

    def here(self, table: str) -> pd.DataFrame:
        """Return a table's rows at the point in focus. If it has none, no other point stands in."""
        rows = self.run.tables.get(table, pd.DataFrame(columns=["point", "model", "baseline"]))
        return rows[rows.point == self.run.focus("feedback")]

    @cached_property
    def given(self) -> dict[str, Given]:
        fits = pd.concat([self.run.tables["feedback_fits"], self.here("feedback_fits")])
        return {row.model: Given(row.given) for row in fits.drop_duplicates("model", keep="last").itertuples()}

    @cached_property
    def kinds(self) -> dict[str, str]:
        return {label: part["kind"] for label, part in self.run.parts("feedback", "models").items()}

    @cached_property
    def yardsticks(self) -> set[str]:
        return {label for label, given in self.given.items() if given.is_reference}

    @property
    def repeats(self) -> bool:
        """Whether a clicked item may be shown again. A stored run without this option allowed it."""
        return self.options["repeats"]

    @property
    def failed_loops(self) -> dict[str, int]:
        """For each model in focus or named as the baseline that has no figures here: how many of its loops failed."""
        listed = list(map(label_of, self.options["models"]))
        named = [*self.run.named("focus", listed), *self.run.named("baseline", listed)]
        finished = self.here("feedback_fits").query("round == 1").model
        return {
            label: self.loops - int((finished == label).sum()) for label in named if label not in set(self.totals.model)
        }

    @property
    def loops(self) -> int:
        """The number of loops that each model runs."""
        return self.options["replications"] * self.run.worlds

    @cached_property
    def contestants(self) -> list[str]:
        """The models that did not see γ, the best first."""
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
        if any(_is_withheld(gaps[label]) for label in others):
            return None
        ahead = [label for label in others if gaps[label].verdict == Verdict.BETTER]
        row = self.totals.set_index("model").loc[best]
        level = [label for label in others if label not in ahead]
        return TopEarner(best, row.clicks, ahead, level, math.isfinite(row.ci_low))

    @cached_property
    def debiased(self) -> list[str]:
        """The contestants that correct for exposure, the best first."""
        fits = self.here("feedback_fits")
        return [label for label in self.contestants if fits.debiased[fits.model == label].any()]

    @property
    def worth(self) -> Worth | None:
        # Random is no baseline for debiasing, since any model beats it.
        plain = [label for label in self.contestants if label not in self.debiased and self.kinds[label] != "random"]
        if not (plain and self.debiased):
            return None
        gaps = self.here("feedback_total_differences")
        (gap,) = gaps[(gaps.model == self.debiased[0]) & (gaps.baseline == plain[0])].itertuples()
        if not gap.verdict:
            return None
        return Worth(gap.model, gap.baseline, gap.difference, gap.ci_low, gap.ci_high, Verdict(gap.verdict))

    @property
    def repeated_shares(self) -> dict[str, float]:
        """The share of each contestant's clicks that are on an item which that user had clicked before."""
        totals = self.totals.set_index("model").loc[self.contestants].query("clicks > 0")
        return (1 - totals.first_clicks / totals.clicks).dropna().to_dict()

    @property
    def races(self) -> list[Race]:
        """Race each model in focus against its baseline. Without a focus, race the debiased ones, the best first."""
        baselines = {label: self._baseline_for(label) for label in self.in_focus or self.debiased}
        found = [self._race(label, baseline) for label, baseline in baselines.items() if baseline and baseline != label]
        return [race for race in found if race.verdict]

    def _baseline_for(self, model: str) -> str | None:
        """Pick the baseline named, or else one that corrects nothing and has impressions just if the model does."""

        def unlikeness(label: str) -> tuple[bool, bool]:
            return self.given[label].impressions != self.given[model].impressions, self.kinds[label] != "naive_mf"

        choices = self.run.named("baseline", list(self.totals.model))
        choices += sorted((label for label in self.contestants if label not in self.debiased), key=unlikeness)
        choices += self.contestants if self.in_focus else []
        return next((label for label in choices if label not in self.in_focus), None)

    def _race(self, model: str, baseline: str) -> Race:
        rounds, total = (
            gaps[(gaps.model == model) & (gaps.baseline == baseline)]
            for gaps in map(self.here, ("feedback_differences", "feedback_total_differences"))
        )
        verdicts = rounds.verdict.to_numpy()
        last = Verdict(verdicts[-1])
        since = int(np.flatnonzero(np.append(True, verdicts != last))[-1])
        was_opposite = last.is_clear and last.reversed in verdicts
        ends = total.difference.item(), total.ci_low.item(), total.ci_high.item()
        return Race(model, baseline, last, since + 1, was_opposite, ends)

    @property
    def narrowings(self) -> list[Narrowing]:
        """Without repeats there are none: users run out of clicked items, which changes any model's slates."""
        if not self.repeats:
            return []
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
        """Find each model's best share of random slates, with any other swept key at its last value."""
        if (rows := self.run.tables.get("feedback_exploration")) is None:
            return []
        for key in (key for key in self.run.swept if key != EXPLORATION):
            rows = rows[rows[key] == self.run.values_of(key)[-1]]
        return [
            BestShare(str(model), by_share.best.iloc[0], list(by_share[EXPLORATION][by_share.verdict != Verdict.WORSE]))
            for model, by_share in rows.groupby("model", sort=False)
            if model not in self.yardsticks and not any(map(_is_withheld, by_share.itertuples()))
        ]

    @property
    def log_biases(self) -> list[LogBias]:
        rows = self.here("feedback_audit").dropna(subset="relative_bias")
        found = []
        last_round = rows[rows["round"] == rows["round"].max()]
        for (estimator, form), group in last_round.groupby(["estimator", "form"], sort=False):
            by_model = group.set_index("model")
            biased = (by_model.expected_bias.abs() > TOLERANCE) | (
                by_model.expected_bias.isna() & (by_model.p_holm < LEVEL)
            )
            figures = by_model.relative_bias.to_dict(), by_model.expected_bias.dropna().to_dict()
            found.append(LogBias(estimator, form, *figures, list(by_model.index[biased])))
        return found


def _is_withheld(gap: Any) -> bool:
    """Whether a difference was tested and still has no verdict. One replication allows no test, and is told as such."""
    return gap.verdict == Verdict.WITHHELD and not math.isnan(gap.p_holm)
