"""What the loops showed, as values."""

from functools import cached_property
from typing import Any

import pandas as pd

from testbed.core.finished import label_of
from testbed.core.given import Given
from testbed.core.intervals import LEVEL
from testbed.studies.base import Result

# As a share of the ideal loss, less is rounding.
TOLERANCE = 1e-9


class FeedbackResult(Result):
    """The loops' conclusions at the sweep point in focus."""

    @cached_property
    def options(self) -> dict[str, Any]:
        return self.run.scenario("feedback")["feedback"]

    @cached_property
    def totals(self) -> pd.DataFrame:
        return self.run.at_focus("feedback_totals")

    def table(self, name: str) -> pd.DataFrame:
        return self.run.tables.get(name, pd.DataFrame(columns=["point", "model", "baseline", "verdict", "p_holm"]))

    def here(self, table: str) -> pd.DataFrame:
        """Return a table's rows at the point in focus. If it has none, no other point stands in."""
        rows = self.table(table)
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
        """Whether a clicked item may be shown again."""
        return self.options["repeats"]

    @property
    def failed_at(self) -> dict[str, list[int]]:
        """For each model with a loop that failed, the sweep points at which it therefore has no figures."""
        finished = set(self.table("feedback_totals")[["point", "model"]].itertuples(index=False))
        found = dict[str, list[int]]()
        for point, options in self.run.sections("feedback").items():
            for label in (label for label in map(label_of, options["models"]) if (point, label) not in finished):
                found.setdefault(label, []).append(point)
        return found

    @cached_property
    def ranked(self) -> pd.DataFrame:
        """The totals at every point of the models that did not see γ, the best first."""
        rows = self.run.tables["feedback_totals"].sort_values("clicks", ascending=False, kind="stable")
        return rows[~rows.model.isin(self.yardsticks)]

    @cached_property
    def contestants(self) -> list[str]:
        return list(self.ranked.model[self.ranked.point == self.run.focus("feedback")])

    @property
    def in_focus(self) -> list[str]:
        return self.run.named("focus", self.given)

    @cached_property
    def debiased(self) -> list[str]:
        """The contestants that correct for exposure, the best first."""
        fits = self.here("feedback_fits")
        return [label for label in self.contestants if fits.debiased[fits.model == label].any()]

    @property
    def best_debiased_and_plain(self) -> list[tuple[str, str]]:
        """The best model that corrects for exposure and the best that does not, if there are both."""
        # Random is no baseline for debiasing, since any model beats it.
        plain = [label for label in self.contestants if label not in self.debiased and self.kinds[label] != "random"]
        return list(zip(self.debiased[:1], plain, strict=False))

    @property
    def races(self) -> list[tuple[str, str]]:
        """Pair each model in focus with its baseline. Without a focus, pair the debiased ones, the best first."""
        named = self.run.named("baseline", self.given)
        baselines = {label: named or self._baseline_for(label) for label in self.in_focus or self.debiased}
        return [(label, baseline) for label, own in baselines.items() for baseline in own if baseline != label]

    def _baseline_for(self, model: str) -> list[str]:
        """Pick one that corrects nothing and has impressions just if the model does."""

        def unlikeness(label: str) -> tuple[bool, bool]:
            return self.given[label].impressions != self.given[model].impressions, self.kinds[label] != "naive_mf"

        choices = sorted((label for label in self.contestants if label not in self.debiased), key=unlikeness)
        choices += self.contestants if self.in_focus else []
        return [label for label in choices if label not in self.in_focus][:1]

    @property
    def log_biases(self) -> pd.DataFrame:
        """Each estimator on each model's whole log. `bias` and `verdict` rest on the exact mean, if that is known."""
        rows = self.here("feedback_audit").dropna(subset="relative_bias")
        rows = rows[rows["round"] == rows["round"].max()]
        is_exact = rows.expected_bias.notna()
        is_biased = (rows.expected_bias.abs() > TOLERANCE).where(is_exact, rows.p_holm < LEVEL)
        verdict = is_exact.map({True: "unbiased", False: "inconclusive"}).mask(is_biased, "biased")
        return rows.assign(bias=rows.expected_bias.fillna(rows.relative_bias), verdict=verdict)
