"""Lift a run folder of format 1, from any release, into format 2. No other module knows of format 1.

Columns are added, and no stored figure changes.
"""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from testbed.core.differences import Verdict, decide
from testbed.core.finished import Run, Tables
from testbed.core.given import WORDS, Given
from testbed.core.intervals import holm
from testbed.core.spooled import SpooledTable
from testbed.metrics.names import ERRORS, stored_metric
from testbed.metrics.weighted import reported_by_name
from testbed.protocols.assumptions import Obstacle
from testbed.protocols.propensity_checks import Fit, judge
from testbed.protocols.validity import GUESSED_THETA
from testbed.runs.redaction import by_name, with_inputs_by_name
from testbed.studies.benchmark.comparison import why_withheld, with_causes

AGAIN = "Run the scenario again."
BIASED_WEIGHT = f"an earlier version stored this run, and gave held-out clicks a biased weight. {AGAIN}"
UNCLICKED_ONLY = f"an earlier version stored this run, and left the clicked cells out of this error. {AGAIN}"
DIVERGED = f"an earlier version stored this run, and kept fits that diverged in the means. {AGAIN}"
FAULTY_WORLDS = "an earlier version stored this run, and fitted faulty worlds to the log. Diagnose it again."
DIVERGED_IN_LOOP = (
    "This run was stored by an earlier version, which showed the slates of fits that diverged. "
    "The differences of '{model}' have no verdict. " + AGAIN
)
FAULTY_CLICK_MODEL = (
    "This run was stored by an earlier version, whose click model was faulty and could hide a gain from IPS. "
    "Do not rely on its advice or its figures. Run `testbed diagnose` again."
)
# As a share of the best DCG, the least lead that the advice counted.
ADVICE_NEGLIGIBLE = 0.02
TABLES_OF_WARNINGS = ("input_guesses", "score_guesses", "ranker_guesses", "loop_guesses")
OF_SCORES = {"heavy_weights": False, "impressions": False, "without_factors": np.nan}
# By table, the columns that some release lacked, with the value that stands for what it did.
DEFAULTS: dict[str, dict[str, Any]] = {
    "advice": {"impressions": False, "ranks_unshown": False},
    "benchmark": OF_SCORES,
    "benchmark_at_best": OF_SCORES,
    "benchmark_runs": {"without_factors": np.nan},
    "differences": {"heavy_weights": False},
    "feedback_fits": {"impressions": False},
    "feedback_totals": dict.fromkeys(["first_clicks", "first_clicks_low", "first_clicks_high"], np.nan),
    "fits": {"propensity_log_rmse": np.nan, "impressions": False, "sample_rows": 0},
    "impressions": {"pool_size": np.nan},
    "metric_audit": {"true_metric": np.nan},
    "model_error": {"rough": False},
    "protocol": {"propensity": "", "estimated": False, "trained_on": "clicks", "no_verdict": ""},
    "step_scores": dict.fromkeys(["user_gap", "user_gap_low", "user_gap_high"], np.nan),
}


def from_format_1(run: Run) -> Run:
    run = replace(run, manifest=_lifted_manifest(run.manifest))
    tables = _with_warnings(run.tables | _with_verdicts(run))
    tables = {name: _filled(rows, **DEFAULTS.get(name, {})) for name, rows in tables.items()}
    _add_derived_columns(tables, run)
    large = dict(run.large)
    if "data" in tables:
        # The long tail counted users, even where a log repeated their clicks.
        tail = SpooledTable.joined(_filled(rows, counts_repeats=False) for rows in large["long_tail"].batches())
        large |= {"long_tail": tail} if tail else {}
    # Inputs were stored with their absolute paths.
    rename = by_name(run.manifest["inputs"], run.manifest["scenario"])
    return with_inputs_by_name(replace(run, tables=tables, large=large), rename)


def _filled(rows: pd.DataFrame, **columns: Any) -> pd.DataFrame:
    return rows.assign(**{name: values for name, values in columns.items() if name not in rows})


def _lifted_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    manifest: dict[str, Any] = {"report": {}} | copy.deepcopy(stored) | {"format": 2}
    for scenario in (point["scenario"] for point in manifest["points"]):
        scenario.setdefault("worlds", 1)
        scenario.get("benchmark", {}).setdefault("gain", "fresh")
        scenario.get("feedback", {}).setdefault("repeats", True)
    return manifest


def _with_warnings(tables: Tables) -> Tables:
    found = [tables[name][["point", "warning"]] for name in TABLES_OF_WARNINGS if name in tables]
    if _has_faulty_click_model(tables):
        found.append(pd.DataFrame({"point": [0], "warning": FAULTY_CLICK_MODEL}))
    for point, model in _diverged_in_loops(tables):
        found.append(pd.DataFrame({"point": [point], "warning": DIVERGED_IN_LOOP.format(model=model)}))
    kept = {name: rows for name, rows in tables.items() if name not in TABLES_OF_WARNINGS}
    return kept | ({"warnings": pd.concat(found, ignore_index=True)} if found else {})


def _has_faulty_click_model(tables: Tables) -> bool:
    return "log" in tables and "log_fit" not in tables


def _diverged_in_loops(tables: Tables) -> list[tuple[int, str]]:
    if (fits := tables.get("feedback_fits")) is None:
        return []
    return list(fits[fits.diverged][["point", "model"]].drop_duplicates().itertuples(index=False))


def _add_derived_columns(tables: Tables, run: Run) -> None:
    for name, rows in tables.items():
        if "privileges" in rows or name == "advice":
            tables[name] = _filled(rows, given=[int(_given(row)) for row in rows.to_dict("records")])
    if (rows := tables.get("benchmark")) is not None:
        gains = {point: section["gain"] for point, section in run.sections("benchmark").items()}
        tables["benchmark"] = _filled(rows, gain=rows.point.map(gains))
    if (rows := tables.get("protocol")) is not None:
        ranks_tested = rows.note.str.startswith("Each user's")
        tables["protocol"] = _filled(rows, caption=np.where(ranks_tested, "each user's test items", "all items"))
    if (rows := tables.get("propensity_checks")) is not None:
        never_random = rows.point.map(tables["impressions"].groupby("point").share_never_random.first())
        tables["propensity_checks"] = _filled(rows, least=1 - never_random.fillna(0), most=1.0)
    if (rows := tables.get("advice")) is not None and "withheld" not in rows:
        causes = {point: _why_no_advice(tables, point) for point in rows.point.unique()}
        tables["advice"] = rows.assign(withheld=rows.point.map(causes))


def _given(row: dict[str, Any]) -> Given:
    words = row.get("privileges", "").split(" and ")
    given = Given(sum(flag for flag, text in WORDS.items() if text in words))
    return given | Given.IMPRESSIONS if row.get("impressions") else given


def _why_no_advice(tables: Tables, point: int) -> str:
    """Without random rows, the advice rests on propensities that pass their check."""
    checks = tables.get("propensity_checks", pd.DataFrame(columns=["point"])).query("point == @point")
    if checks.empty or tables["impressions"].query("point == @point").random_rows.iloc[0]:
        return ""
    return "" if judge(checks, np.nan).fit == Fit.CONSISTENT else Obstacle.PARTLY_COVERED.value


def _with_verdicts(run: Run) -> Tables:
    deciders = {
        "differences": _of_benchmark,
        "differences_at_best": _of_benchmark,
        "feedback_differences": _of_rounds,
        "feedback_total_differences": _of_totals,
        "feedback_exploration": _of_shares,
        "ranker_differences": _of_pairs,
        "advice_differences": _of_advice,
    }
    lacking = {name: rows for name, rows in run.tables.items() if name in deciders and "verdict" not in rows}
    return {name: deciders[name](rows, run) for name, rows in lacking.items()}


def _decided(rows: pd.DataFrame, p_holm: Any, lower_is_better: Any = False, negligible: Any = 0.0) -> pd.DataFrame:
    arguments = np.broadcast_arrays(rows.difference, p_holm, lower_is_better, negligible)
    return _filled(rows, p_holm=p_holm, verdict=[decide(*each).value for each in zip(*arguments, strict=True)])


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
    return _unless_diverged(_decided(rows, _holm_within(rows, "point", "model", "baseline")), run)


def _of_totals(rows: pd.DataFrame, run: Run) -> pd.DataFrame:
    return _unless_diverged(_decided(rows, _from_either_side(rows, "point")), run)


def _of_shares(rows: pd.DataFrame, run: Run) -> pd.DataFrame:
    """The best share is chosen among all points, so a fit that diverged at any of them counts."""
    diverged = [model for _, model in _diverged_in_loops(run.tables)]
    rows = _of_pairs(rows, run)
    return rows.assign(verdict=rows.verdict.mask(rows.model.isin(diverged), Verdict.WITHHELD.value))


def _unless_diverged(rows: pd.DataFrame, run: Run) -> pd.DataFrame:
    for point, model in _diverged_in_loops(run.tables):
        is_affected = (rows.point == point) & ((rows.model == model) | (rows.baseline == model))
        rows = rows.assign(verdict=rows.verdict.mask(is_affected, Verdict.WITHHELD.value))
    return rows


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
        if _has_faulty_click_model(run.tables):
            return FAULTY_WORLDS
        if diverged & {(row.point, row.model), (row.point, row.baseline)}:
            return DIVERGED
        if "data" not in scenario:
            is_fresh = scenario["benchmark"]["gain"] == "fresh"
            return UNCLICKED_ONLY if is_fresh and metric.metric.measure in ERRORS else ""
        if "estimated" not in protocols[row.point] and "test" not in scenario["data"]:
            return BIASED_WEIGHT
        return GUESSED_THETA if protocols[row.point].get("estimated") else why_withheld(metric, {})

    lower_is_better = [metrics[name].metric.lower_is_better for name in rows.metric]
    decided = _decided(rows, _from_either_side(rows, "point", "metric", "slice"), lower_is_better)
    return with_causes(decided, list(map(cause, rows.itertuples())))
