"""The models' scores, at one setting and along each swept key."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from testbed.display.blocks import Chart
from testbed.display.canvas import look
from testbed.display.intervals import Mark, interval_chart
from testbed.display.layout import paged
from testbed.display.numbers import metric_title
from testbed.display.sweeps import Quantity, sweep_charts
from testbed.studies.benchmark.report.names import judged_on, judged_throughout, model_name
from testbed.studies.benchmark.result import BenchmarkResult


def model_scores(result: BenchmarkResult) -> list[Chart]:
    caption = (
        f"Models on {judged_on(result, 'all')}{result.run.where('benchmark')}, with 95% intervals. Intervals that "
        "overlap can still differ clearly when paired."
    )

    def chart(rows: pd.DataFrame) -> Chart:
        marks = [
            Mark(model_name(result, row.model), row.mean, row.ci_low, row.ci_high, look(result.run, row.model))
            for row in rows.itertuples()
        ]
        return interval_chart("models", caption, _axis_title(result), marks, "benchmark")

    return paged(_leading(result, result.scores), "model", chart)


def model_curves(result: BenchmarkResult) -> Iterator[Chart]:
    rows = result.run.tables["benchmark"]
    quantity = partial(Quantity, method="model", label=partial(model_name, result), source="benchmark")
    remark = f", on {judged_throughout(result)}, with 95% intervals"
    lead = quantity(_axis_title(result), "mean", band=("ci_low", "ci_high"))
    yield from sweep_charts(result.run, "models_sweep", _leading(result, rows), lead, remark)
    if "oracle_ratio" in rows:
        band = "oracle_ratio_low", "oracle_ratio_high"
        ratio = quantity("Log loss over the oracle's (lower is better)", "oracle_ratio", band=band)
        rows = rows[rows["slice"] == "all"].dropna(subset="oracle_ratio")
        yield from sweep_charts(result.run, "oracle_sweep", rows, ratio, remark)


def _leading(result: BenchmarkResult, rows: pd.DataFrame) -> pd.DataFrame:
    assert result.lead
    return rows[(rows.metric == result.lead.name) & (rows["slice"] == "all")].dropna(subset="mean")


def _axis_title(result: BenchmarkResult) -> str:
    assert result.lead
    return f"{metric_title(result.lead)} ({'lower' if result.lead.metric.lower_is_better else 'higher'} is better)"
