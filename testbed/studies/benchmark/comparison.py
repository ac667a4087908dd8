"""Means with 95% intervals and paired differences between models, and why any of them is withheld."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from testbed.core.arrays import Array
from testbed.core.differences import Verdict, each_against_all
from testbed.core.finished import WORLD, Tables, with_world
from testbed.core.given import Given
from testbed.core.intervals import Interval, interval
from testbed.metrics.weighted import Reported, reported_by_name
from testbed.models import Scores
from testbed.protocols.heavy_weights import allowances
from testbed.studies.base import Outputs

KEYS = ["point", "metric", "slice"]
AVERAGED = ("users", "users_left_out", "without_factors")
HEAVY = "heavy weights: the interval allows for clicks too rare to have been drawn"
STATUS_NOTES = {"failed": "failed", "diverged": "diverged", "unconverged": "did not converge"}
NOT_CORRECTED = (
    "the metric is not corrected for exposure, and so favours items that were often shown. Add dcg@k or recall@k, "
    "whose IPS form is."
)
OUTSIDE_SCORES = (
    "one file of scores is judged on a new draw of clicks, where the clicks that it may have been fitted to are "
    "candidates. Make the model a plug-in, or score each draw that `testbed export` writes."
)
NO_INTERVAL = "one replication cannot show whether a difference is chance. Raise `replications`."


@dataclass(frozen=True)
class Sample:
    """One model's values of one metric, with its allowances for heavy weights."""

    by_replication: Array
    by_user: Array | None
    down: float = 0.0
    up: float = 0.0

    def minus(self, other: "Sample") -> "Sample":
        by_user = None if self.by_user is None or other.by_user is None else self.by_user - other.by_user
        return Sample(self.by_replication - other.by_replication, by_user, self.down + other.up, self.up + other.down)

    def interval(self) -> Interval:
        return interval(self.by_replication, self.by_user, self.down, self.up)


def compare(runs: pd.DataFrame, fits: pd.DataFrame, tails: pd.DataFrame | None, outputs: Outputs) -> Tables:
    """A model with a fit that has no score gets no mean, since averaging the others would flatter it."""
    summary = []
    differences = []
    causes = []
    protocols = {row["point"]: row for row in outputs.earlier.get("protocol", pd.DataFrame()).to_dict("records")}
    by_point = dict(list(fits.groupby("point")))
    of_fits = {key: _of_fits(rows) for key, rows in fits.groupby(["point", "model"], sort=False)}
    tails_of = {} if tails is None else dict(list(tails.groupby([*KEYS, "model"])))
    for (point, metric, part), group in runs.groupby(KEYS, sort=False):
        names = dict(zip(KEYS, (point, metric, part), strict=True))
        point_fits = by_point[point]
        options = outputs.options[point]
        each = reported_by_name(options.named)[metric]
        oracles = [model.name for model in options.models if model.kind == "oracle"]
        values = _independent_values(group, point_fits)
        samples = {}
        for model in values.dropna(axis=1):
            tail = tails_of.get((point, metric, part, model))
            unseen = () if tail is None else allowances(tail, len(values))
            # Real users are a sample; a world's are not, and it has no such arrays.
            by_user = [] if WORLD in fits else list(outputs.each(f"{metric} {part}", point, model=model))
            samples[model] = Sample(values[model].to_numpy(), np.array(by_user) if by_user else None, *unseen)
        rivals = point_fits.model[[not Given(given).is_reference for given in point_fits.given]].unique()
        merits = values[list(samples)] * (-1 if each.metric.lower_is_better else 1)
        wins = _win_shares(merits[[model for model in samples if model in rivals]]) if WORLD in fits else {}
        oracle = next((model for model in samples if model in oracles), None)
        columns = {name: group[name].to_numpy() for name in ("model", "value", "note", *AVERAGED)}
        for model in values:
            found = _bounded(samples[model].interval(), each) if model in samples else Interval(float("nan"))
            row = names | {"model": model} | asdict(found)
            if oracle and metric == "log_loss":
                ratio = interval((values[model] / values[oracle]).to_numpy())
                row |= {
                    "oracle_ratio": ratio.mean,
                    "oracle_ratio_low": ratio.ci_low,
                    "oracle_ratio_high": ratio.ci_high,
                }
            if WORLD in fits:
                row |= {
                    "worlds": point_fits[WORLD][point_fits.model == model].nunique(),
                    "win_share": wins.get(model, np.nan),
                }
            is_own = columns["model"] == model
            row |= _circumstances({name: cells[is_own] for name, cells in columns.items()}, of_fits[point, model])
            summary.append(row | {"note": row["note"] or _caveats(each, found)})
        cause = why_withheld(each, protocols.get(point, {}))
        outside = set() if point in protocols else {model.name for model in options.models if _is_one_file(model)}
        for row in _differences(samples, each, merits if WORLD in fits else None):
            differences.append(names | row)
            causes.append(OUTSIDE_SCORES if outside & {row["model"], row["baseline"]} else cause)
    leading = ["point", "model", "metric", "slice"]
    trailing = ["heavy_weights", "gain", "impressions", "without_factors"]
    table = pd.DataFrame(summary).drop(columns="p_value")
    table["gain"] = [outputs.options[point].gain for point in table.point]
    tables = {"benchmark": table[leading + [column for column in table if column not in leading + trailing] + trailing]}
    if differences:
        tables["differences"] = with_causes(pd.DataFrame(differences), causes)
    return tables


def _is_one_file(model: object) -> bool:
    return isinstance(model, Scores) and not model.is_by_draw


def _differences(
    samples: dict[str, Sample], metric: Reported, merits_by_world: pd.DataFrame | None
) -> Iterator[dict[str, object]]:
    for difference in each_against_all(samples, lambda model, rival: samples[model].minus(samples[rival]).interval()):
        row = difference.row("p_value", "heavy_weights", lower_is_better=metric.metric.lower_is_better)
        if merits_by_world is not None:
            row["win_share"] = _win_shares(merits_by_world[[difference.model, difference.baseline]])[difference.model]
        yield row


def _independent_values(runs: pd.DataFrame, fits: pd.DataFrame) -> pd.DataFrame:
    """Return the values as replications × models, or as worlds × models if there are several worlds."""
    keys = with_world(fits, "replication")
    values = fits[[*keys, "model"]].merge(runs, how="left").pivot(index=keys, columns="model", values="value")
    values = values[fits.model.unique()]
    if WORLD in fits and fits[WORLD].nunique() > 1:
        return values.groupby(WORLD).mean().where(values.notna().groupby(WORLD).all())
    return values


def _win_shares(merits: pd.DataFrame) -> dict[str, float]:
    """How often each column is the highest. A tie is shared out."""
    best = merits.eq(merits.max(axis=1), axis=0)
    return best.div(best.sum(axis=1), axis=0).mean().to_dict()


def _bounded(found: Interval, each: Reported) -> Interval:
    """An allowance for heavy weights is linear, and must not carry a recall past 1."""
    if each.weighting != "ips" or each.metric.measure != "recall":
        return found
    return replace(found, ci_low=max(found.ci_low, 0.0), ci_high=min(found.ci_high, 1.0))


def _caveats(each: Reported, found: Interval) -> str:
    caveats = [HEAVY] if found.heavy_weights else []
    if each.weighting == "naive":
        caveats.append("biased: not corrected for exposure")
    elif each.weighting == "snips":
        caveats.append("biased: with few clicks a user, normalising undoes most of the weighting")
    return "; ".join(caveats)


def _of_fits(fits: pd.DataFrame) -> dict[str, Any]:
    """The columns that all metrics of one model share."""
    statuses = fits.status[fits.status != "ok"].value_counts()
    return {
        "replications": fits.replication.nunique(),
        "diverged": int(statuses.get("diverged", 0)),
        "failed": int(statuses.get("failed", 0)),
        "users": np.nan,
        "users_left_out": np.nan,
        "propensity": next((name for name in fits.propensity if name), ""),
        **Given(int(fits.given.max())).columns(),
        "note": "; ".join(f"{times} of {len(fits)} fits {STATUS_NOTES[status]}" for status, times in statuses.items()),
    }


def _circumstances(runs: dict[str, Array], of_fits: dict[str, Any]) -> dict[str, Any]:
    """`runs` has the columns of one model and metric, as arrays: pandas would take most of a small run's time."""
    known = {name: runs[name][pd.notna(runs[name])] for name in AVERAGED}
    row = of_fits | {name: float(cells.mean()) if len(cells) else np.nan for name, cells in known.items()}
    if of_fits["note"]:
        return row | {"without_factors": np.nan}
    fallback = "no user has a relevant candidate" if pd.isna(runs["value"]).any() else ""
    return row | {"note": next(filter(None, runs["note"]), fallback)}


def without_unsound_fits(runs: pd.DataFrame, fits: pd.DataFrame) -> pd.DataFrame:
    """A fit that diverged or did not converge has no score."""
    keys = with_world(fits, "point", "model", "replication")
    return _emptied(runs, (runs[keys].merge(fits, how="left").status != "ok").to_numpy(), "")


def without_faulty_weights(runs: pd.DataFrame, protocols: pd.DataFrame) -> pd.DataFrame:
    """Where logged propensities cannot weight the held-out clicks, there is no weighted score."""
    logged = protocols[(protocols.propensity != "") & ~protocols.estimated]
    by_point = dict(zip(logged.point, logged.no_verdict, strict=True))
    causes = runs.point.map(lambda point: by_point.get(point, ""))
    return _emptied(runs, runs.metric.str.match("(ips|snips)_") & (causes != ""), causes)


def _emptied(runs: pd.DataFrame, rows: pd.Series | np.ndarray, note: pd.Series | str) -> pd.DataFrame:
    emptied = {column: runs[column].mask(rows) for column in ("value", "without_factors") if column in runs}
    return runs.assign(**emptied, note=runs.note.mask(rows, note))


def with_causes(differences: pd.DataFrame, causes: list[str]) -> pd.DataFrame:
    """Empty each verdict that has a cause, and put the cause in the column `withheld`."""
    withheld = pd.Series(causes, differences.index, dtype=str)
    withheld = withheld.mask((withheld == "") & (differences.verdict == Verdict.WITHHELD), NO_INTERVAL)
    return differences.assign(verdict=differences.verdict.mask(withheld != "", ""), withheld=withheld)


def why_withheld(metric: Reported, protocol: Mapping[str, object]) -> str:
    """Say why no difference in this metric has a verdict. `protocol` is empty in a world."""
    if cause := protocol.get("no_verdict"):
        return str(cause)
    return NOT_CORRECTED if metric.weighting in ("naive", "snips") else ""
