"""What the reports of the two audits share."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar, TypeVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from testbed.display import canvas
from testbed.display.blocks import Chart, Table, Text
from testbed.display.findings import VERDICTS, Question
from testbed.display.intervals import Mark, interval_chart
from testbed.display.layout import paged
from testbed.display.numbers import count, number, percent, percent_span
from testbed.display.presenter import Presenter
from testbed.display.sweeps import FEWEST_ON_A_CURVE, Quantity, sweep_charts
from testbed.studies.audit.verdicts.report.findings import bias_findings, share_of, subject_of
from testbed.studies.audit.verdicts.result import TOLERANCE, BiasResult, mean_of_all, verdict_on

PLURALS = {"prediction": "predictions", "loss": "losses", "ranker": "rankers"}

AnyAudit = TypeVar("AnyAudit", bound=BiasResult)


class BiasPresenter(Presenter[AnyAudit]):
    """`truth` is what estimates are set against, and `in_plain_words` the same for outsiders."""

    question: ClassVar[str]
    truth: ClassVar[str]
    in_plain_words: ClassVar[str]

    def case_title(self, first: str, second: str) -> str:
        raise NotImplementedError

    @property
    def rows(self) -> pd.DataFrame:
        """The audit's rows at the point in focus."""
        return self.run.focused(self.result.rows)

    @property
    def has_focus(self) -> bool:
        return bool(self.result.in_focus)

    @property
    def _bias_comes_and_goes(self) -> bool:
        by_point = (self.result.rows.verdict == "biased").groupby([self.result.rows.estimator, self.result.rows.point])
        return bool((by_point.any().groupby("estimator").nunique() > 1).any())

    @property
    def _interval(self) -> str:
        return f"{100 - 200 * self.rows.alpha.iloc[0]:.10g}% interval"

    def subtitle(self) -> Iterator[str]:
        if self.result.rows.replications.nunique() == 1:
            yield f"{count(int(self.rows.replications.iloc[0]), 'draw')} of clicks"

    def questions(self) -> Iterator[Question]:
        name = self.result.name
        rows = self.result.rows
        sizes = {"settings": rows.point.nunique(), "worlds": self.run.worlds}
        sizes |= {PLURALS[key]: rows[key].nunique() for key in self.result.case if key in PLURALS}
        cases = " × ".join(f"{size:,} {noun}" for noun, size in sizes.items() if size > 1)
        worst = f", over {cases}" if cases else ""
        yield Question(
            f"{name}_verdicts",
            self.question,
            list(bias_findings(self.result)),
            "Worst bias" if cases else "Bias",
            self._interval,
            f"Bias is a share of the {self.truth}{worst}.",
            name,
            is_main=True,
            opening=f"As an estimate of {self.in_plain_words} from clicks,",
        )

    def details(self) -> Iterator[Table]:
        if len(pooled := self.run.at_focus(name := f"{self.result.name}_pooled")):
            body = [
                [
                    self.run.title(row["estimator"]),
                    self.case_title(*(row[key] for key in self.result.case)),
                    percent(row["relative_bias"], signed=True),
                    percent_span(row["ci_low"], row["ci_high"]),
                    f"{row['biased']} of {row['worlds']}",
                ]
                for row in pooled.to_dict("records")
            ]
            caption = f"Mean bias over worlds{self.run.where(name)}. It is a share of the {self.truth}."
            header = ["Estimator", "Case", "Bias", "95% interval", "Biased in"]
            yield Table(name, caption, header, body, 2, name, folded=True)
        body = [
            [
                self.run.title(row.estimator),
                verdict_on(self.rows.iloc[[place]]),
                self.case_title(*(getattr(row, key) for key in self.result.case)),
                number(row.ideal, 4),
                share_of(row.bias, pd.notna(row.exact_bias), signed=True),
                *(share_of(each, pd.notna(row.exact_variance)) for each in (row.deviation, row.error)),
            ]
            for place, row in enumerate(self.rows.itertuples())
        ]
        name = self.result.name
        caption = (
            f"Every case{self.run.where(name)}. Figures are shares of the true value. – marks one that has no closed "
            "form and that the draws cannot give."
        )
        header = ["Estimator", "Verdict", "Case", "True value", "Bias", "Standard deviation", "RMSE"]
        tones: list[str] = [VERDICTS[row[1]].tone for row in body]
        yield Table(f"{name}_cases", caption, header, body, 3, name, tones=tones, folded=True)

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
        name = self.result.name
        shares = rows[["mc_bias", "bias_low", "bias_high"]].div(rows.scale, axis=0).to_numpy()
        marks = [
            Mark(subject_of(self.result, row), middle, low, high, canvas.look(self.run, row.estimator))
            for (_, row), (middle, low, high) in zip(rows.iterrows(), shares, strict=True)
        ]

        def finish(axes: Axes) -> None:
            axes.axvspan(-rows.margin.iloc[0], rows.margin.iloc[0], color="#E6EEF5", lw=0, zorder=0)
            axes.axvline(0, color=canvas.FAINT, lw=0.8)
            canvas.signed_log(axes, "x", shares)

        caption = (
            f"Simulated bias in each case{self.run.where(name)}, with the {self._interval} that the verdict uses. The "
            "band is the margin for calling it unbiased."
        )
        return interval_chart(f"{name}_bias", caption, "Bias (logarithmic beyond ±1%)", marks, name, finish)

    def curves(self, shown: pd.DataFrame, words: str) -> Iterator[Chart]:
        """Chart bias and RMSE along each swept key, for the cases that these rows show."""
        if len(self.run.points) < FEWEST_ON_A_CURVE:
            return
        name = self.result.name
        rows = self.result.rows.merge(shown[self.result.case].drop_duplicates())
        if self.run.worlds > 1:
            by_setting = rows.groupby(["point", *self.run.swept, "estimator"], sort=False, as_index=False)
            rows = by_setting[["bias", "error"]].agg(mean_of_all)
            words += f", mean of {self.run.worlds} worlds"
        rows = rows.assign(error=rows.error.where(rows.error > TOLERANCE))

        def around_zero(axes: Axes) -> None:
            axes.axhline(0, color=canvas.FAINT, lw=0.8)
            canvas.signed_log(axes, "y", np.asarray(rows.bias))

        quantity = partial(Quantity, method="estimator", label=self.run.title, source=name)
        bias = quantity("Bias (logarithmic)", "bias", finish=around_zero)
        error = quantity("RMSE (logarithmic)", "error", finish=partial(canvas.plain_log, direction="y", shares=True))
        remark = f", as a share of the true value ({words})"
        yield from sweep_charts(self.run, f"{name}_sweep", rows, bias, remark)
        yield from sweep_charts(self.run, f"{name}_rmse_sweep", rows, error, remark)
