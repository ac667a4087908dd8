"""The report of the audit of losses."""

from collections.abc import Callable, Iterator

import pandas as pd

from testbed.core.finished import Run
from testbed.display.blocks import Chart, Element, Formula, Heading, Text, folded
from testbed.display.findings import Question
from testbed.display.layout import paged
from testbed.display.parts import parts_table
from testbed.display.sweeps import FEWEST_ON_A_CURVE
from testbed.estimators import Estimator
from testbed.studies.audit.losses.report import findings, sampling, tables, tradeoffs
from testbed.studies.audit.losses.result import AuditResult
from testbed.studies.audit.verdicts.report.presenter import BiasPresenter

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
    question = "Are the losses unbiased?"
    truth = "ideal loss"
    in_plain_words = "a model's true error"

    def main_figures(self) -> list[str]:
        """Lead with the picture of whatever the sweep changes. Two settings make no curve."""
        if len(self.run.points) < FEWEST_ON_A_CURVE:
            return ["distributions"]
        if self._bias_comes_and_goes:
            return ["bias_map", "audit_sweep_1", "distributions"]
        if self.result.winners.estimator.nunique() > 1:
            return ["break_even", "audit_rmse_sweep_1", "distributions"]
        return ["distributions"]

    def case_title(self, first: str, second: str) -> str:
        return f"{_prediction_title(first)}, {second} loss"

    def questions(self) -> Iterator[Question]:
        yield from super().questions()
        yield findings.accuracy(self.result)
        yield findings.naive_bayes(self.run)

    def section(self) -> Iterator[Element | None]:
        run = self.run
        rows = self.result.featured
        words = f"prediction: {_prediction_title(rows.prediction.iloc[0])}; {' and '.join(rows.loss.unique())} loss"
        yield Heading("The losses")
        # Figures show shares of the ideal loss.
        if not self.rows.scale.notna().all():
            yield from self.details()
            return
        if self.rows.prediction.nunique() > 1:
            yield Text("Biases can cancel, so a figure of one prediction shows the one with the largest mean RMSE.")

        def charts(make: Callable[[Run, pd.DataFrame, str], Chart]) -> list[Chart]:
            return paged(rows, "estimator", lambda page: make(run, page, words))

        yield from (*charts(sampling.distributions), *self.bias_intervals())
        yield from self.details()
        yield Heading("Bias against variance")
        yield from (*charts(tradeoffs.bias_and_variance), *self.curves(rows, words))
        if len(run.swept) > 1:
            yield from charts(lambda run, page, words: tradeoffs.bias_map(run, self.result.rows, page, words))
        if len(run.swept) > 1 and len(self.result.winners):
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
            "A click Y needs both exposure and relevance (Saito, Yaginuma, Nishino, Sakata and Nakata, WSDM 2020). "
            "A prediction r costs δ¹ if the item is relevant and δ⁰ if not: −log r and −log(1−r), or (1−r)² and r². "
            "Over N cells, an estimator replaces the unknown γ and 1−γ by weights that depend on the click:"
        )
        yield IDEAL
        yield parts_table(self.run, "audit", "estimators", Estimator, "estimator_definitions")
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


def _prediction_title(label: str) -> str:
    return "noisy truth" if label == "noisy_truth" else label
