"""The report of the audit of losses."""

from collections import Counter
from collections.abc import Callable, Iterator

import pandas as pd

from testbed.core.finished import Run
from testbed.display.blocks import Chart, Element, Finding, Formula, Heading, Text, folded
from testbed.display.conditions import by_condition, where
from testbed.display.layout import paged
from testbed.display.numbers import listing, number_range
from testbed.display.parts import parts_table
from testbed.display.sweeps import FEWEST_ON_A_CURVE
from testbed.display.words import some_of
from testbed.estimators import Estimator
from testbed.studies.audit.losses.report import sampling, tables, tradeoffs
from testbed.studies.audit.losses.result import AuditResult, ErrorRatio, LowestRmse
from testbed.studies.audit.verdicts.report.answer import predicate
from testbed.studies.audit.verdicts.report.presenter import BiasPresenter

ALL_TOLD = "Counting noise as well as bias"
IDEAL = Formula(
    'cal(L)_"ideal" = 1/N sum_(u,i) [gamma_(u i) delta^1_(u i) + (1 - gamma_(u i)) delta^0_(u i)], quad '
    "hat(cal(L)) = 1/N sum_(u,i) [w^1_(u i) delta^1_(u i) + w^0_(u i) delta^0_(u i)]",
    "The ideal loss is the mean of γδ¹ + (1−γ)δ⁰; an estimate is the mean of w¹δ¹ + w⁰δ⁰.",
)
MOMENTS = Formula(
    'EE[hat(cal(L))] = 1/N sum (ell_0 + p b), quad "Var"[hat(cal(L))] = 1/N^2 sum p (1 - p) b^2, quad '
    "b = ell_1 - ell_0",
    "The mean is Σ(ℓ₀ + pb)/N and the variance is Σp(1−p)b²/N², with b = ℓ₁ − ℓ₀.",
)
PAIRS = Formula(
    'cal(L)_"pair" = op("mean", limits: #true)_(u, i != j) gamma_(u i) (1 - gamma_(u j)) '
    '(-log sigma(s_(u i) - s_(u j))), quad s = "logit" r',
    "The ideal pairwise loss is the mean over pairs of γᵢ(1−γⱼ) times −log σ(sᵢ − sⱼ).",
)


class AuditPresenter(BiasPresenter[AuditResult]):
    truth = "ideal loss"
    in_plain_words = "a model's true error"
    audited = "predictions"

    @property
    def main_figures(self) -> tuple[str, ...]:  # type: ignore[override]
        """Lead with the picture of whatever the sweep changes. Two settings make no curve."""
        if len(self.run.points) < FEWEST_ON_A_CURVE:
            return ("distributions",)
        if self._bias_comes_and_goes:
            return "bias_map", "audit_sweep_1", "distributions"
        if self._winner_changes:
            return "break_even", "audit_sweep_1", "distributions"
        return ("distributions",)

    @property
    def _winner_changes(self) -> bool:
        """Whether each sweep point has a winner, and none wins at all of them."""
        winners = [set(labels) for labels in self.result.lowest.by_point.values()] if self.result.lowest else []
        return bool(winners) and all(winners) and not set.intersection(*winners)

    def case_title(self, first: str, second: str) -> str:
        return f"{_prediction_title(first)}, {second} loss"

    def answer(self) -> Iterator[str]:
        yield from super().answer()
        title = self.run.title
        by_label = {each.estimator: each for each in self.result.conclusions}
        for each in self.result.error_ratios[:1]:
            rival = f"{title(each.baseline)}, which {predicate(self.run, by_label[each.baseline])}"
            yield f"{ALL_TOLD}, the error of {title(each.estimator)} is {_times(each)} that of {rival}."
        if not self.has_focus and (found := self.result.lowest) and found.wins:
            yield f"{ALL_TOLD}, {self._smallest_error(found)}."

    def _smallest_error(self, found: LowestRmse) -> str:
        def name(label: str) -> str:
            return self.run.title(label) + (" (given relevance)" if label in found.given_relevance else "")

        labels, times = found.most_often
        if self._winner_changes:
            # Where several are level, the one that wins most often stands for them.
            wins = Counter(label for level in found.by_point.values() for label in level)
            winners = {point: name(max(level, key=wins.__getitem__)) for point, level in found.by_point.items()}
            return f"the smallest error is that of {by_condition(self.run, winners)}"
        cases = found.cases
        shared = any(len(level) > 1 and labels[0] in level for level in found.wins)
        verb = ("has or shares" if shared else "has") if len(labels) == 1 else "each have or share"
        share = f" in {times} of {cases} cases" if times < cases else " in every case" if cases > 1 else ""
        return f"{some_of(list(map(name, labels)))} {verb} the smallest error{share}"

    def lowest_error(self, rows: pd.DataFrame) -> set[str]:
        return self.result.lowest_throughout(rows)

    def findings(self) -> Iterator[Finding]:
        yield from super().findings()
        run = self.run
        yield from _naive_bayes_findings(run)
        for each in self.result.error_ratios:
            subject = f"{run.title(each.estimator)} against {run.title(each.baseline)}"
            yield Finding(subject, f"its RMSE is {_times(each)} as large.", value=each)
        if found := self.result.lowest:
            wins = {" ≈ ".join(map(run.title, labels)): times for labels, times in found.wins.items()}
            wins |= {"unknown": found.withheld} if found.withheld else {}
            shares = listing(f"{names} in {times}" for names, times in wins.items())
            text = f"{shares} of {found.cases} cases." if found.cases > 1 else f"{listing(wins)}."
            for note, labels in (
                ("Given γ or a distortion of it", found.given_relevance),
                ("Without an RMSE where the heaviest weights were too rare to simulate", found.too_rare),
                ("Left out where it failed", dict.fromkeys(label for _, label in self.result.unjudged)),
            ):
                if labels:
                    text += f" {note}: {listing(map(run.title, labels))}."
            yield Finding("Lowest RMSE", text, value=found, background=True)

    def section(self) -> Iterator[Element | None]:
        run = self.run
        rows = self.result.featured
        words = f"prediction: {_prediction_title(rows.prediction.iloc[0])}; {' and '.join(rows.loss.unique())} loss"
        yield Heading("Are the losses unbiased?")
        yield from self.headline()
        # Figures show shares of the ideal loss.
        if not self.rows.scale.notna().all():
            yield from self.details()
            return
        if self.rows.prediction.nunique() > 1:
            yield Text("Biases can cancel, so a figure of one prediction shows the one with the largest mean RMSE.")

        def charts(make: Callable[[Run, pd.DataFrame, str], Chart]) -> list[Chart]:
            return paged(rows, "estimator", lambda page: make(run, page, words))

        yield from (*charts(sampling.distributions), *self.bias_intervals())
        # A mean that has yet to meet its heaviest weights would look biased.
        if len(settled := rows[~rows.too_rare]):
            yield from paged(settled, "estimator", lambda page: sampling.running_means(run, page, words))
        yield from self.details()
        yield Heading("What do bias and variance cost?")
        yield from (*charts(tradeoffs.bias_and_variance), *self.curves(rows, words))
        if len(run.swept) > 1:
            yield from charts(lambda run, page, words: tradeoffs.bias_map(run, self.result.rows, page, words))
        if len(run.swept) > 1 and self.result.lowest:
            yield tradeoffs.break_even_map(run, self.result.rmses, rows)
        if self._has("popularity_split"):
            with_split = rows[rows.estimator.isin(run.at_focus("popularity_split").estimator)]
            yield from paged(with_split, "estimator", lambda page: tradeoffs.popularity_split(run, page, words))
        if self._has("clipping"):
            yield tradeoffs.clipping_curve(run, rows)
            yield from folded(tables.best_floor_table(run))
        if self._has("propensities"):
            yield from folded(tables.propensity_table(run))
        if self._has("limits"):
            yield from folded(tables.limits_table(run))

    def methods(self) -> Iterator[Element]:
        yield Text(
            "A prediction r costs δ¹ if the item is relevant and δ⁰ if not: −log r and −log(1−r), or (1−r)² and r². "
            "Over N cells, an estimator replaces the unknown γ and 1−γ by weights that depend on the click:"
        )
        yield IDEAL
        yield parts_table(self.run, "audit", "estimators", Estimator)
        yield Text(
            "With p the chance of a click, and ℓ₀ and ℓ₁ a cell's loss without and with one, the exact moments follow. "
            "The simulation draws clicks and never uses them. The weight error is the largest of |E[w¹] − γ| and "
            "|E[w⁰] − (1−γ)| over cells; only if it is 0 is an estimator unbiased for every prediction."
        )
        yield MOMENTS
        if "impressions" in self.result.rows:
            yield Text(
                "Some estimators also know a, the chance that the user looked at the cell in this draw, and ĝ, an "
                "imputed relevance. Their moments are summed over every outcome of a and Y in the same way."
            )
        if (self.result.rows.loss == "pairwise").any():
            yield Text("Pairwise estimators are compared with the ideal pairwise loss:")
            yield PAIRS
        yield self.verdict_rule()

    def _has(self, table: str) -> bool:
        return self.run.has(table) and self.run.focus(table) == self.run.focus("audit")


def _times(found: ErrorRatio) -> str:
    span = number_range(found.ratios, 2)
    return f"{span} times" if found.exact else f"about {span} times"


def _prediction_title(label: str) -> str:
    return "noisy truth" if label == "noisy_truth" else label


BREACHES = {
    "": "exposure depends on relevance alone, as they assume",
    "uneven exposure": "exposure also differs between equally relevant cells, which they cannot correct",
    "accidental clicks": "irrelevant items are clicked too, which they cannot correct",
    "missed clicks": "relevant items are sometimes seen and not clicked, which suits only estimators on clicks alone",
}


def _naive_bayes_findings(run: Run) -> Iterator[Finding]:
    if not run.has("outcome_propensities"):
        return
    for breach, rows in run.tables["outcome_propensities"].drop_duplicates("point").groupby("breach"):
        place = "here" if len(rows) == len(run.points) else f"{where(run, rows.point)},"
        yield Finding("Naive-Bayes propensities", f"{place} {BREACHES[str(breach)]}.", "inconclusive" if breach else "")
