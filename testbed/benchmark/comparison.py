"""Means with 95% intervals, and paired differences between models."""

from collections.abc import Callable
from itertools import permutations

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from testbed.arrays import Array

KEYS = ["point", "metric", "slice"]

# By point, model, metric and slice: replications × users, or None in a world, whose users are no sample.
UserLookup = Callable[[int, str, str, str], Array | None]


def interval(by_replication: Array, by_user: Array | None) -> dict[str, float]:
    """A t interval whose variance adds that over replications and that over users (Welch–Satterthwaite).

    The sum counts their interaction twice, so it errs on the wide side.
    """
    mean, samples = float(by_replication.mean()), [by_replication]
    if by_user is not None:
        samples.append(pd.DataFrame(by_user).mean().dropna().to_numpy())
    parts = [(sample.var(ddof=1) / len(sample), len(sample) - 1) for sample in samples if len(sample) > 1]
    if np.isnan(mean) or len(samples[-1]) < 2:
        return {"mean": mean, "ci_low": np.nan, "ci_high": np.nan, "p_value": np.nan}
    variance = sum(part for part, _ in parts)
    if variance < 1e-24:
        return {"mean": mean, "ci_low": mean, "ci_high": mean, "p_value": float(abs(mean) < 1e-12)}
    freedom = variance**2 / sum(part**2 / own for part, own in parts)
    half_width = stdtrit(freedom, 0.975) * np.sqrt(variance)
    p_value = 2 * stdtr(freedom, -abs(mean) / np.sqrt(variance))
    return {"mean": mean, "ci_low": mean - half_width, "ci_high": mean + half_width, "p_value": p_value}


def compare(runs: pd.DataFrame, fits: pd.DataFrame, users: UserLookup, oracles: set[str]) -> dict[str, pd.DataFrame]:
    """A model with a failed fit gets no mean, since averaging the survivors would flatter it."""
    summary, differences = [], []
    for (point, metric, part), group in runs.groupby(KEYS, sort=False):
        names, own_fits = dict(zip(KEYS, (point, metric, part), strict=True)), fits[fits.point == point]
        values = group.pivot(index="replication", columns="model", values="value")
        values = values.reindex(index=own_fits.replication.unique(), columns=own_fits.model.unique())
        by_user = {model: users(point, model, metric, part) for model in values if values[model].notna().all()}
        oracle = next((model for model in by_user if model in oracles), None)
        for model, statuses in own_fits.groupby("model", sort=False):
            row = names | {"model": model} | interval(values[model].to_numpy(), by_user.get(model))
            if oracle and metric == "log_loss":
                ratio = interval((values[model] / values[oracle]).to_numpy(), None)
                row |= {"oracle_ratio": ratio["mean"], "oracle_ratio_low": ratio["ci_low"]}
                row |= {"oracle_ratio_high": ratio["ci_high"]}
            summary.append(row | _circumstances(group[group.model == model], statuses))
        for model, rival in permutations(by_user, 2):
            first, second = by_user[model], by_user[rival]
            gaps = None if first is None or second is None else first - second
            row = interval((values[model] - values[rival]).to_numpy(), gaps)
            differences.append(names | {"model": model, "baseline": rival} | row)
    leading = ["point", "model", "metric", "slice"]
    table = pd.DataFrame(summary).drop(columns="p_value")
    tables = {"benchmark": table[leading + [column for column in table if column not in leading]]}
    if differences:
        tables["differences"] = pd.DataFrame(differences).rename(columns={"mean": "difference"})
    return tables


def _circumstances(runs: pd.DataFrame, fits: pd.DataFrame) -> dict[str, object]:
    failed = int((fits.status == "failed").sum())
    note = next((note for note in runs.note if note), "")
    if failed:
        note = f"{failed} of {len(fits)} fits failed"
    elif not note and runs.value.isna().any():
        note = "no user has a relevant candidate"
    return {
        "replications": len(fits),
        "diverged": int((fits.status == "diverged").sum()),
        "failed": failed,
        "users": runs.users.mean(),
        "users_left_out": runs.users_left_out.mean(),
        "propensity": next((name for name in fits.propensity if name), ""),
        "privileges": next((name for name in fits.privileges if name), ""),
        "note": note,
    }
