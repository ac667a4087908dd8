"""Summarise raw draws, each figure with its Monte Carlo standard error (Morris, White and Crowther 2019)."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from testbed.core.arrays import Array
from testbed.core.finished import WORLD, Tables, with_world
from testbed.core.intervals import holm, interval
from testbed.studies.audit.verdicts.evidence import weigh
from testbed.studies.audit.verdicts.result import with_shares, withhold
from testbed.studies.base import Outputs

COLUMNS = [
    *("ideal", "exact_mean", "exact_bias", "exact_variance", "exact_rmse"),
    *("mc_mean", "mc_bias", "mc_se", "mc_variance", "mc_variance_se", "rmse", "rmse_se"),
    *("bias_low", "bias_high", "max_weight_error", "verdict", "expected"),
    *("test", "p_value", "p_holm", "alpha", "margin", "replications", "replications_needed", "privileges", "given"),
]


@dataclass(frozen=True)
class Row:
    names: dict[str, str]
    facts: dict[str, float | str]
    draws: Array


def row_tables(rows: list[Row], prefix: str) -> dict[str, pd.DataFrame]:
    for row in rows:
        if not np.isfinite(row.draws).all() or not np.isfinite(float(row.facts["lyapunov"])):
            place = ", ".join(f"{column} '{name}'" for column, name in row.names.items())
            raise ValueError(f"The estimate is not finite for {place}. Look for a division by zero in its weights.")
    names = pd.DataFrame([row.names for row in rows])
    replications = len(rows[0].draws)
    draws = names.astype("category").loc[names.index.repeat(replications)].reset_index(drop=True)
    draws["replication"] = np.tile(np.arange(replications, dtype=np.int32), len(rows))
    draws["value"] = np.concatenate([row.draws for row in rows])
    return {f"{prefix}_facts": names.join(pd.DataFrame([row.facts for row in rows])), f"{prefix}_draws": draws}


def summarise(
    parts: Iterable[tuple[pd.DataFrame, pd.DataFrame]], names: list[str], options: Mapping[int, Any]
) -> pd.DataFrame:
    """Turn each task's facts and draws into verdicts. `options` is by point. Holm's correction spans all rows."""
    rows = []
    for facts, draws in parts:
        values = {key: group.to_numpy() for key, group in draws.groupby(names, observed=True, sort=False)["value"]}
        for fact in facts.to_dict("records"):
            estimates = values[tuple(fact[name] for name in names)]
            judged = options[fact["point"]]
            tail = fact["exact_variance"], fact["lyapunov"], fact["max_jump"]
            evidence = weigh(estimates, fact["ideal"], *tail, judged.alpha, judged.margin)
            rules = {
                "alpha": judged.alpha,
                "margin": judged.margin,
                "expected": judged.expect.get(fact["estimator"], ""),
            }
            rows.append(fact | _monte_carlo_figures(estimates, fact["ideal"]) | asdict(evidence) | rules)
    if not rows:
        return pd.DataFrame()
    table = pd.DataFrame(rows)
    table["exact_bias"] = table.exact_mean - table.ideal
    table["exact_rmse"] = np.sqrt(table.exact_bias**2 + table.exact_variance)
    table["p_holm"] = holm(table.p_value.to_numpy())
    table["verdict"] = np.select([table.p_holm < table.alpha, table.equivalent], ["biased", "unbiased"], "inconclusive")
    table = withhold(table)
    table["replications_needed"] = table.replications_needed.where(table.verdict == "inconclusive").astype(float)
    optional = ["true_metric"] if "true_metric" in table else []
    if "imputed_from" in table:
        table["imputed_from"] = table.imputed_from.fillna("")
        optional += ["impressions", "imputed_from"]
    return table.reindex(columns=with_world(table, "point") + names + COLUMNS + optional)


def over_worlds(rows: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The mean bias as a share of the true value, with its 95% interval over worlds, and how often it showed."""
    pooled = []
    for keys, by_world in rows.groupby(["point", *names], sort=False):
        found = interval(with_shares(by_world).bias.to_numpy())
        figures = {
            "worlds": by_world[WORLD].nunique(),
            "relative_bias": found.mean,
            "ci_low": found.ci_low,
            "ci_high": found.ci_high,
        }
        tally = {verdict: (by_world.verdict == verdict).sum() for verdict in ("biased", "unbiased", "inconclusive")}
        pooled.append(dict(zip(["point", *names], keys, strict=True)) | figures | tally)
    return pd.DataFrame(pooled)


def verdict_tables(name: str, outputs: Outputs, names: list[str]) -> Tables:
    parts = zip(outputs.tagged(f"{name}_facts"), outputs.tagged(f"{name}_draws"), strict=True)
    if (rows := summarise(parts, names, outputs.options)).empty:
        return {}
    return {name: rows} | ({f"{name}_pooled": over_worlds(rows, names)} if WORLD in rows else {})


def _monte_carlo_figures(draws: Array, ideal: float) -> dict[str, float]:
    count = len(draws)
    variance = draws.var(ddof=1)
    fourth = np.mean((draws - draws.mean()) ** 4)
    squared_errors = (draws - ideal) ** 2
    rmse = np.sqrt(squared_errors.mean())
    return {
        "replications": count,
        "mc_mean": draws.mean(),
        "mc_bias": draws.mean() - ideal,
        "mc_se": np.sqrt(variance / count),
        "mc_variance": variance,
        "mc_variance_se": np.sqrt(max(fourth - variance**2 * (count - 3) / (count - 1), 0) / count),
        "rmse": rmse,
        "rmse_se": squared_errors.std(ddof=1) / np.sqrt(count) / (2 * rmse) if rmse else 0.0,
    }
