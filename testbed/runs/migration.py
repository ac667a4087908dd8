"""Give the tables of differences of earlier releases their verdicts. No stored figure changes."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from testbed.core.differences import decide
from testbed.core.finished import Run
from testbed.core.intervals import holm
from testbed.metrics.names import ERRORS, stored_metric
from testbed.metrics.weighted import reported_by_name
from testbed.protocols.validity import GUESSED_THETA
from testbed.studies.benchmark.withholding import why_withheld, with_causes

AGAIN = "Run the scenario again."
BIASED_WEIGHT = f"an earlier version stored this run, and gave held-out clicks a biased weight. {AGAIN}"
UNCLICKED_ONLY = f"an earlier version stored this run, and left the clicked cells out of this error. {AGAIN}"
DIVERGED = f"an earlier version stored this run, and kept fits that diverged in the means. {AGAIN}"
# As a share of the best DCG, the least lead that the advice counted.
ADVICE_NEGLIGIBLE = 0.02


def with_verdicts(run: Run) -> Run:
    deciders = {
        "differences": _of_benchmark,
        "differences_at_best": _of_benchmark,
        "feedback_differences": _of_rounds,
        "feedback_total_differences": _of_totals,
        "feedback_exploration": _of_pairs,
        "ranker_differences": _of_pairs,
        "advice_differences": _of_advice,
    }
    lacking = {name: rows for name, rows in run.tables.items() if name in deciders and "verdict" not in rows}
    return replace(run, tables=run.tables | {name: deciders[name](rows, run) for name, rows in lacking.items()})


def _decided(rows: pd.DataFrame, p_holm: Any, lower_is_better: Any = False, negligible: Any = 0.0) -> pd.DataFrame:
    arguments = np.broadcast_arrays(rows.difference, p_holm, lower_is_better, negligible)
    return rows.assign(verdict=[decide(*each).value for each in zip(*arguments, strict=True)])


def _holm_within(rows: pd.DataFrame, *family: str) -> pd.Series:
    return rows.groupby(list(family)).p_value.transform(lambda p_values: holm(p_values.to_numpy()))


def _from_either_side(rows: pd.DataFrame, *keys: str) -> pd.Series:
    """The larger of a pair's two corrected p-values."""
    pairs = np.sort(rows[["model", "baseline"]].to_numpy(), axis=1).T
    p_holm = rows.p_holm if "p_holm" in rows else _holm_within(rows, *keys, "model")
    return p_holm.groupby([*(rows[key] for key in keys), *pairs]).transform("max")


def _of_pairs(rows: pd.DataFrame, run: Run) -> pd.DataFrame:
    return _decided(rows, rows.p_holm)


def _of_rounds(rows: pd.DataFrame, run: Run) -> pd.DataFrame:
    return _decided(rows, _holm_within(rows, "point", "model", "baseline"))


def _of_totals(rows: pd.DataFrame, run: Run) -> pd.DataFrame:
    return _decided(rows, _from_either_side(rows, "point"))


def _of_advice(rows: pd.DataFrame, run: Run) -> pd.DataFrame:
    best = run.tables["advice"].groupby(["point", "question"], as_index=False).dcg.max()
    negligible = ADVICE_NEGLIGIBLE * rows[["point", "question"]].merge(best, how="left").dcg.to_numpy()
    return _decided(rows, rows.p_holm, negligible=negligible)


def _of_benchmark(rows: pd.DataFrame, run: Run) -> pd.DataFrame:
    listed = [text for section in run.sections("benchmark").values() for text in section["metrics"]]
    metrics = reported_by_name(list(map(stored_metric, listed)))
    protocols = {row["point"]: row for row in run.tables.get("protocol", pd.DataFrame()).to_dict("records")}
    fits = run.tables["fits"]
    diverged = set(fits[fits.status == "diverged"][["point", "model"]].itertuples(index=False))

    def cause(row: Any) -> str:
        scenario, metric = run.points[row.point]["scenario"], metrics[row.metric]
        if diverged & {(row.point, row.model), (row.point, row.baseline)}:
            return DIVERGED
        if "data" not in scenario:
            is_fresh = scenario["benchmark"].get("gain", "fresh") == "fresh"
            return UNCLICKED_ONLY if is_fresh and metric.metric.measure in ERRORS else ""
        if "estimated" not in protocols[row.point] and "test" not in scenario["data"]:
            return BIASED_WEIGHT
        return GUESSED_THETA if protocols[row.point].get("estimated") else why_withheld(metric, {})

    lower_is_better = [metrics[name].metric.lower_is_better for name in rows.metric]
    decided = _decided(rows, _from_either_side(rows, "point", "metric", "slice"), lower_is_better)
    return with_causes(decided, list(map(cause, rows.itertuples())))
