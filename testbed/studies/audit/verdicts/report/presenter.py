"""What the reports of the two audits share."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd

from testbed.display import canvas
from testbed.display.blocks import Chart, Finding, Panels, Table, Text
from testbed.display.canvas import FAINT, INK, look
from testbed.display.layout import paged
from testbed.display.numbers import count, metric_title, number, percent, sentences_if
from testbed.display.presenter import Presenter
from testbed.display.sweeps import Along, Side
from testbed.studies.audit.verdicts.report import answer, wording
from testbed.studies.audit.verdicts.result import TOLERANCE, BiasConclusion, BiasResult, mean_of_all

LEFT_OUT = "Simulated figures that miss the heaviest weights are left out."
PLURALS = {"prediction": "predictions", "loss": "losses", "ranker": "rankers"}
MAX_PANELS = 6
RMSE_COLUMN = 5

AnyAudit = TypeVar("AnyAudit", bound=BiasResult)


class BiasPresenter(Presenter[AnyAudit]):
    """`truth` is what estimates are set against, `in_plain_words` the same for outsiders, and `audited` of what."""

    truth: ClassVar[str]
    in_plain_words: ClassVar[str]
    audited: ClassVar[str]

    def case_title(self, first: str, second: str) -> str:
        raise NotImplementedError

    @property
    def rows(self) -> pd.DataFrame:
        """The audit's rows at the point in focus."""
        return self.run.focused(self.result.rows)

    def subtitle(self) -> Iterator[str]:
        yield f"{count(int(self.rows.replications.iloc[0]), 'draw')} of clicks"

    @property
    def has_focus(self) -> bool:
        return bool(self.result.in_focus)

    def answer(self) -> Iterator[str]:
        found = self.result.conclusions
        found = [each for each in found if each.estimator in self.result.in_focus] or found
        if len(found) == 1:
            yield answer.about_one(self.run, found[0], self._subject, self.in_plain_words)
        else:
            yield answer.about_all(self.run, found, self._subject, self.in_plain_words)

    @property
    def _bias_comes_and_goes(self) -> bool:
        claims = (set(each.by_point.values()) for each in self.result.conclusions)
        return any("biased" in each and each - {"biased", "unclear"} for each in claims)

    def lowest_error(self, rows: pd.DataFrame) -> set[str]:
        """The estimators that have or share the lowest RMSE in every case of these rows."""
        return set()

    def findings(self) -> Iterator[Finding]:
        failed = [label for _, label in self.result.unjudged]
        for found in sorted(self.result.conclusions, key=lambda each: each.estimator not in self.result.in_focus):
            sentences = [wording.claim(found), *wording.caveats(found)]
            if found.depends_on_setting:
                sentences.append(f"It is {wording.condition(self.run, found)}.")
            if times := failed.count(found.estimator):
                sentences.append(f"This leaves out {count(times, 'sweep point')} where it failed.")
            tone = wording.TONES.get(found.claim, "inconclusive")
            is_in_table = len(sentences) == 1 and tone != "inconclusive"
            yield Finding(self._subject(found), " ".join(sentences), tone, found, is_in_table)

    def headline(self) -> Iterator[Table]:
        found = self.result.conclusions
        body = []
        for each in found:
            bias, *others = each.figures
            words = [self._subject(each) + answer.other_target(each), wording.verdict(each), wording.given(each)]
            figures = [wording.figure_over_cases(bias, signed=True), *map(wording.figure_over_cases, others)]
            body.append([*words, *figures])
        *fewest, most = sorted({min(each.settings for each in found), max(each.settings for each in found)})
        notes = {
            f"Verdicts over {' to '.join([*map(str, fewest), count(most, 'case')])} each{self._cases}.": True,
            f"Figures are shares of the {self.truth}, exact unless marked (sim.) as simulated.": True,
            LEFT_OUT: (self.result.rows.test == "none").any(),
            f"“Here” means for these {self.audited} only.": any(each.claim == "unbiased_here" for each in found),
        }
        header = ["Estimator", "Verdict", "Is given", "Bias", "Std. deviation", "RMSE"]
        tones = [wording.TONES.get(each.claim, "inconclusive") for each in found]
        table = Table(f"{self.result.name}_verdicts", sentences_if(notes), header, body, 3, tones)
        yield self._with_lowest_in_bold(table, [each.estimator for each in found], self.result.rows)

    @property
    def _cases(self) -> str:
        """What makes a case, as in ` (2 settings × 3 predictions)`."""
        rows = self.result.rows
        sizes = {"settings": rows.point.nunique(), "worlds": self.run.worlds}
        sizes |= {PLURALS[key]: rows[key].nunique() for key in self.result.case if key in PLURALS}
        factors = " × ".join(f"{size:,} {name}" for name, size in sizes.items() if size > 1)
        return f" ({factors})" if factors else ""

    def _with_lowest_in_bold(self, table: Table, labels: list[str], rows: pd.DataFrame) -> Table:
        lowest = self.lowest_error(rows)
        bold = {(place, RMSE_COLUMN) for place, label in enumerate(labels) if label in lowest}
        return replace(table, bold=bold, key="Bold: the lowest RMSE, or level with it." if bold else "")

    def details(self) -> Iterator[Table]:
        if len(pooled := self.run.at_focus(name := f"{self.result.name}_pooled")):
            body = [
                [self.run.title(row["estimator"]), self.case_title(*(row[key] for key in self.result.case))]
                + [percent(row[column], signed=True) for column in ("relative_bias", "ci_low", "ci_high")]
                + [f"{row['biased']} of {row['worlds']}"]
                for row in pooled.to_dict("records")
            ]
            caption = (
                f"Mean bias over worlds{self.run.where(name)}, as a share of the {self.truth}, with its 95% interval."
            )
            yield Table(name, caption, ["Estimator", "Case", "Bias", "From", "To", "Biased in"], body, 2, folded=True)
        header = ["Estimator", "Verdict", "True value", "Exact bias", "Simulated bias", "Simulated RMSE"]
        if self.rows.max_weight_error.notna().any():
            header.append("Weight error")
        for index, (case, rows) in enumerate(self.rows.groupby(self.result.case, sort=False), 1):
            body = [
                [
                    self.run.title(row.estimator),
                    "within the margin here" if row.hidden else row.verdict,
                    number(row.ideal, 4),
                    percent(row.exact_bias / row.scale, signed=True),
                    _with_error(row.mc_bias / row.scale, row.mc_se / row.scale, signed=True),
                    _with_error(row.rmse / row.scale, row.rmse_se / row.scale),
                    number(0.0 if row.max_weight_error < TOLERANCE else row.max_weight_error, 2),
                ][: len(header)]
                for row in rows.itertuples()
            ]
            notes = {
                f"{self.result.case[0].title()} {self.case_title(*case)}{self.run.where(self.result.name)}.": True,
                "± is one Monte Carlo standard error.": True,
                "– marks a figure with no closed form.": rows.exact_bias.isna().any(),
                LEFT_OUT: rows.too_rare.any(),
            }
            tones = list(rows.verdict.mask(rows.hidden, "inconclusive"))
            table = Table(f"{self.result.name}_{index}", sentences_if(notes), header, body, 2, tones, folded=True)
            yield self._with_lowest_in_bold(table, list(rows.estimator), rows)

    def verdict_rule(self) -> Text:
        row = self.rows.iloc[0]
        return Text(
            f"A verdict is biased if zero bias is rejected at level {row.alpha:g}, with Holm's correction over all "
            "rows of its table. It is unbiased if not, and if two one-sided tests put the bias within "
            f"{percent(row.margin)} of the true value, and otherwise inconclusive. The tests are z-tests where the "
            "exact variance is known and t-tests where it is not. If rare, heavy weights make the normal approximation "
            "unsafe, Bernstein's bound replaces the z-test, and the t-test gives no verdict. A verdict that the exact "
            "bias refutes is inconclusive too."
        )

    def bias_intervals(self) -> list[Chart]:
        return paged(self.rows, "estimator", self._bias_intervals)

    def _bias_intervals(self, rows: pd.DataFrame) -> Chart:
        run = self.run
        name = self.result.name
        groups = list(rows.groupby(self.result.case, sort=False))
        labels = list(rows.estimator.unique())
        names = [run.title(label) for label in labels]
        shown = groups[:MAX_PANELS]

        def plot(grid: list[Any]) -> None:
            for axes, (case, case_rows) in zip(grid, shown, strict=True):
                axes.axvspan(-case_rows.margin.iloc[0], case_rows.margin.iloc[0], color="#E6EEF5", lw=0)
                axes.axvline(0, color=FAINT, lw=0.8)
                for row in case_rows.itertuples():
                    place = labels.index(row.estimator)
                    style = look(run, row.estimator)
                    axes.plot(
                        np.array([row.bias_low, row.bias_high]) / row.scale, [place] * 2, color=style["color"], lw=2
                    )
                    axes.plot(row.mc_bias / row.scale, place, **style)
                    axes.plot(row.exact_bias / row.scale, place, marker="|", color=INK, ms=11)
                axes.set_title(canvas.clip(self.case_title(*case), 40))
                canvas.name_rows(axes, names)
            canvas.signed_log(
                grid[0], "x", rows[["bias_low", "bias_high", "mc_bias", "exact_bias"]].div(rows.scale, axis=0)
            )
            grid[0].figure.supxlabel("Bias, as a share of the true value (logarithmic beyond ±1%)")

        caption = (
            f"Simulated bias{run.where(name)}, with the {100 - 200 * rows.alpha.iloc[0]:.10g}% interval that the "
            "verdict uses. The black tick is the exact bias, and the band is the margin for calling it unbiased."
        )
        if len(shown) < len(groups):
            caption += f" The first {len(shown)} of {len(groups)} panels are shown."
        panels = Panels(len(shown), 2, canvas.rows_height(names), 0.3, {"sharex": True, "sharey": True})
        return Chart(f"{name}_bias", caption, "Each estimator's bias with its interval and exact value.", panels, plot)

    def curves(self, shown: pd.DataFrame, words: str) -> Iterator[Chart]:
        """Chart bias and RMSE along each swept key, for the cases that these rows show."""
        rows = self.result.rows.merge(shown[self.result.case].drop_duplicates())
        if self.run.worlds > 1:
            by_setting = rows.groupby(["point", *self.run.swept, "estimator"], sort=False, as_index=False)
            rows = by_setting[["bias", "error"]].agg(mean_of_all)
            words += f", mean of {self.run.worlds} worlds"
        for index, key in enumerate(self.run.swept, 1):
            yield from paged(rows, "estimator", partial(self._curves, Along(self.run, key), index, words))

    def _curves(self, along: Along, index: int, words: str, rows: pd.DataFrame) -> Chart:
        legend = {self.run.title(label): look(self.run, label) for label in rows.estimator.unique()}

        def plot(along: Along, biases: Side, errors: Side) -> None:
            for axes, panel_rows in biases:
                axes.axhline(0, color=FAINT, lw=0.8)
                along.draw(axes, panel_rows, "estimator", "bias")
            for axes, panel_rows in errors:
                along.draw(
                    axes, panel_rows.assign(error=panel_rows.error.where(panel_rows.error > 1e-9)), "estimator", "error"
                )
            canvas.signed_log(biases[0][0], "y", rows.bias)
            canvas.plain_log(errors[0][0], "y", shares=True)
            biases[0][0].set_ylabel("Bias (logarithmic)")
            errors[0][0].set_ylabel("RMSE (logarithmic)")

        alt = f"Curves of bias and RMSE along {along.title}."
        caption = f"Bias and RMSE along {along.title}, as shares of the true value ({words}).{along.note()}"
        return Chart(f"{self.result.name}_sweep_{index}", caption, alt, *along.chart(rows, plot), legend)

    def _subject(self, found: BiasConclusion) -> str:
        title = self.run.title(found.estimator)
        return f"{title} {metric_title(found.metric)}" if found.metric else title


def _with_error(share: float, error: float, signed: bool = False) -> str:
    return percent(share) if np.isnan(share) else f"{percent(share, signed=signed)} ± {percent(error)}"
