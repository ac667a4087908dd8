"""Sentences and tables about the models."""

import json
from collections.abc import Iterator

import numpy as np
import pandas as pd

from testbed.report.blocks import Finding, Table
from testbed.report.numbers import count, fixed, listing, metric_title, number, with_margin
from testbed.report.run import Run

SLICE_TITLES = {"all": "all items", "rare": "rare items"}
METRICS_PER_TABLE = 5


def metrics_of(run: Run) -> list[str]:
    """Those that some model has a value for."""
    return list(run.at_focus("benchmark").dropna(subset="mean").metric.unique())


def lead_metrics(run: Run) -> list[str]:
    """The first metric, in each of its weightings."""
    metrics = metrics_of(run)
    return [metric for metric in metrics if metric.split("_")[-1] == metrics[0].split("_")[-1]]


def model_name(run: Run, label: str) -> str:
    """Marked with * if it was given the true θ, and ** if the true γ."""
    given = "".join(run.tables["fits"].privileges[run.tables["fits"].model == label].unique())
    return run.title(label) + (" **" if "γ" in given else " *" if given else "")


def privileges_note(run: Run) -> str:
    given = "".join(run.tables["fits"].privileges.unique())
    theta = " * Given the true θ" + ", or a distortion of it" * ("distorted" in given) + "."
    return theta * ("θ" in given) + " ** Given the true γ." * ("γ" in given)


def model_findings(run: Run) -> Iterator[Finding]:
    for label, fits in run.tables["fits"].groupby("model", sort=False):
        if diverged := int((fits.status == "diverged").sum()):
            text = f"{diverged} of {count(len(fits), 'fit')} diverged; their scores are included."
            yield Finding(run.title(str(label)), text, "problem")
    if "benchmark" not in run.tables:
        return
    leads = lead_metrics(run)
    for metric, part in [(metric, "all") for metric in leads] + [(metric, "rare") for metric in leads[:1]]:
        if text := _leader(run, metric, part):
            yield Finding(f"{metric_title(metric)}, {SLICE_TITLES[part]}{run.where('benchmark')}", text)
    if leads and (finding := _debiasing(run, leads[-1])):
        yield finding


def _contenders(run: Run, metric: str, part: str) -> pd.DataFrame:
    """Best first. A model that saw γ is a yardstick, not a contender."""
    rows = run.at_focus("benchmark").dropna(subset="mean")
    rows = rows[(rows.metric == metric) & (rows["slice"] == part) & ~rows.privileges.str.contains("γ")]
    return rows.sort_values("mean", ascending=metric == "log_loss", kind="stable")


def _differences(run: Run, metric: str, part: str, model: str) -> pd.DataFrame:
    rows = run.tables["differences"]
    return rows[(rows.metric == metric) & (rows["slice"] == part) & (rows.model == model)]


def _leader(run: Run, metric: str, part: str) -> str:
    ranked = _contenders(run, metric, part)
    if ranked.empty:
        return ""
    best = ranked.iloc[0]
    name = run.title(best.model) + (f", given the {best.privileges}," if best.privileges else "")
    if len(ranked) == 1:
        return f"{name} scores {fixed(best['mean'])}."
    gaps = _differences(run, metric, part, best.model)
    gaps = gaps[gaps.point == best.point].set_index("baseline").loc[ranked.model[1:]]
    if gaps.ci_low.isna().any():
        return f"{name} scores best ({fixed(best['mean'])}), but one replication cannot show whether that is chance."
    if level := [run.title(label) for label in gaps.index[gaps.p_value >= 0.05]]:
        rivals = listing(level if len(level) <= 4 else [*level[:3], f"{len(level) - 3} others"])
        return f"{name} scores best ({fixed(best['mean'])}), with no clear difference from {rivals}."
    gap = gaps.iloc[0]
    margin = with_margin(abs(gap.difference), abs(gap.difference) + gap.ci_high - gap.difference)
    return f"{name} is best ({fixed(best['mean'])}), ahead of {run.title(gaps.index[0])} by {margin}."


def _debiasing(run: Run, metric: str) -> Finding | None:
    """Rel-MF against naive MF: the two differ in the loss alone."""
    models = run.parts("benchmark", "models")
    pair = [next((label for label in models if models[label]["kind"] == kind), None) for kind in ("relmf", "naive_mf")]
    if pair[0] is None or pair[1] is None or "differences" not in run.tables:
        return None
    gaps = _differences(run, metric, "all", pair[0])
    gaps = gaps[gaps.baseline == pair[1]].dropna(subset="p_value")
    if gaps.empty:
        return None
    better = (gaps.difference > 0) != (metric == "log_loss")
    outcomes = pd.Series(np.where(gaps.p_value >= 0.05, "no clear difference", np.where(better, "better", "worse")))
    subject = f"{run.title(pair[0])} against {run.title(pair[1])}"
    if len(run.points) == 1:
        gap = gaps.iloc[0]
        interval = f"95% interval {fixed(gap.ci_low, True)} to {fixed(gap.ci_high, True)}"
        return Finding(subject, f"{outcomes[0]} in {metric_title(metric)}, {fixed(gap.difference, True)} ({interval}).")
    tally = listing([f"{outcome} in {times}" for outcome, times in outcomes.value_counts().items()])
    spread = f"{fixed(gaps.difference.min(), True)} to {fixed(gaps.difference.max(), True)}"
    return Finding(subject, f"{tally} of {count(len(gaps), 'setting')} ({metric_title(metric)} {spread}).")


def score_tables(run: Run, part: str) -> Iterator[Table]:
    rows = run.at_focus("benchmark")
    rows, metrics = rows[rows["slice"] == part], metrics_of(run)
    over = "users and replications" if "data" in run.tables else "replications"
    width = METRICS_PER_TABLE if len(metrics) <= METRICS_PER_TABLE else 3 if len(lead_metrics(run)) > 1 else 4
    for start in range(0, len(metrics), width):
        shown = rows[rows.metric.isin(metrics[start : start + width])]
        body = [
            [model_name(run, str(label)), *(with_margin(row.mean, row.ci_high) for row in own.itertuples())]
            for label, own in shown.groupby("model", sort=False)
        ]
        caption = f"Models on {SLICE_TITLES[part]}{run.where('benchmark')}, ± a 95% interval over {over}."
        caption += privileges_note(run)
        if reasons := [note for note in shown.note.unique() if note]:
            caption += f" – No value: {'; '.join(reasons)}."
        name = f"models_{part}" + (f"_{start // width + 1}" if start else "")
        yield Table(name, caption, ["Model", *map(metric_title, shown.metric.unique())], body)


def difference_table(run: Run) -> Table | None:
    metric = next(iter(lead_metrics(run)), None)
    if metric is None or len(ranked := _contenders(run, metric, "all")) < 2:
        return None
    best, body = ranked.iloc[0], []
    gaps = run.at_focus("differences")
    gaps = gaps[(gaps.metric == metric) & (gaps.baseline == best.model)].set_index(["model", "slice"])
    for label in ranked.model[1:]:
        cells = [model_name(run, label)]
        for part in SLICE_TITLES:
            gap = gaps.reindex([(label, part)]).iloc[0]
            interval = f" ({fixed(gap.ci_low, True)} to {fixed(gap.ci_high, True)})" if pd.notna(gap.ci_low) else ""
            cells.append(fixed(gap.difference, True) + interval)
        body.append(cells)
    caption = (
        f"Paired differences in {metric_title(metric)} from {run.title(best.model)}{run.where('benchmark')}, with 95% "
        "intervals that are not corrected for multiple comparisons. differences.csv has every pair."
    )
    return Table("differences", caption, ["Model", "All items", "Rare items"], body)


def tuning_table(run: Run) -> Table:
    body = []
    for label, fits in run.at_focus("fits").groupby("model", sort=False):
        chosen = pd.DataFrame([json.loads(text) for text in fits.chosen])
        settings = ", ".join(f"{name} {_spread(values.dropna())}" for name, values in chosen.items())
        status = listing([f"{times} {name}" for name, times in fits.status.value_counts().items()])
        body.append(
            [run.title(str(label)), max(fits.propensity) or "–", status, settings or "–", str(fits.trials.max())]
        )
    caption = f"What each model was given and what tuning chose{run.where('fits')}. Trials are fits spent on tuning."
    return Table("tuning", caption, ["Model", "Propensity", "Fits", "Chosen settings", "Trials"], body, 4)


def protocol_text(run: Run) -> str:
    options, rows = run.scenario("benchmark")["benchmark"], run.at_focus("benchmark").dropna(subset="mean")
    sentences = list(run.at_focus("protocol").note) if "protocol" in run.tables else []
    if options["convention"] == "saito2020":
        sentences.append(
            "Metrics follow the convention saito2020: gain 0.001 + 0.999·R, DCG and MAP not normalised, no discount at "
            "ranks 1 and 2, and users without a relevant item averaged in. Rare items have at most 500 training clicks."
        )
    else:
        sentences.append("Metrics follow the standard convention. Rare items are the less-clicked half.")
        ranking = rows[rows.metric == next((metric for metric in rows.metric if metric != "log_loss"), "")]
        if options["empty_users"] == "zero":
            sentences.append("Users without a relevant candidate score 0.")
        elif len(ranking):
            users = ranking.groupby("slice", sort=False)[["users", "users_left_out"]].mean()
            tallies = [
                f"{out:,.0f} of {kept + out:,.0f} on {SLICE_TITLES[part]}" for part, kept, out in users.itertuples()
            ]
            sentences.append(f"Users without a relevant candidate are left out: {listing(tallies)}.")
    return " ".join([*sentences, f"Each model was fitted {count(options['replications'], 'time')}."])


def _spread(values: pd.Series) -> str:
    if values.dtype.kind not in "if":
        return "/".join(map(str, values.unique()))
    return " to ".join(dict.fromkeys(number(value, 2) for value in (values.min(), values.max())))
