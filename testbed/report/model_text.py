"""Sentences and tables about the models."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from testbed.report.blocks import Finding, Table
from testbed.report.numbers import count, fixed, listing, metric_title, number, with_margin
from testbed.report.run import Run
from testbed.studies.benchmark.result import BenchmarkResult, Comparison, Gap, Leader

SLICE_TITLES = {"all": "all items", "rare": "rare items"}
METRICS_PER_TABLE = 5
GAINS = {
    "fresh": "the fresh gain: its relevance γ, as if relevance were drawn anew when the item is recommended",
    "realised": "the realised gain: the chance that it is relevant, given that the user did not click it",
}
HEAVY = "‡ The interval allows for heavily weighted clicks that are too rare to have been drawn."


def result_of(run: Run) -> BenchmarkResult:
    sections = {
        n: point["scenario"]["benchmark"] for n, point in enumerate(run.points) if "benchmark" in point["scenario"]
    }
    return BenchmarkResult(run.tables["benchmark"], run.tables.get("differences"), run.tables["fits"], sections)


def metrics_of(run: Run) -> list[str]:
    return [each.name for each in result_of(run).metrics]


def lead_metrics(run: Run) -> list[str]:
    return [each.name for each in result_of(run).lead_weightings]


def gain_of(run: Run) -> str:
    return run.scenario("benchmark")["benchmark"].get("gain", "fresh")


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
    if "benchmark" not in run.tables or (lead := (result := result_of(run)).lead) is None:
        return
    for part, words in SLICE_TITLES.items():
        if leader := result.leader(lead, part):
            yield Finding(f"{metric_title(lead.name)}, {words}{run.where('benchmark')}", _leader_text(run, leader))
    if others := result.dissenting_leaders:
        picks = listing(f"{metric_title(other.metric.name)} puts {run.title(other.model)} first" for other in others)
        yield Finding("The weightings disagree", f"{picks}. Only IPS removes the exposure bias.", "inconclusive")
    for comparison in result.comparisons:
        subject = f"{run.title(comparison.model)} against {run.title(comparison.baseline)}"
        yield Finding(subject, " ".join(_comparison_sentences(run, comparison)))
    if "world" in run.tables:
        scope = "Intervals cover the draws of clicks in one world, and not other worlds."
        yield Finding("Scope of the model findings", f"an item is scored by {GAINS[gain_of(run)]}. {scope}")
    elif lead.weighting == "naive":
        yield Finding("Not corrected for exposure", "MAP has no IPS form. Add dcg@k or recall@k.", "inconclusive")
    elif lead.weighting and (protocol := _protocol(run)).get("estimated"):
        text = (
            f"the IPS metrics use the {protocol['propensity']} estimate of θ, so these comparisons only restate that "
            "estimate: they favour models that assume it, right or wrong. Logged propensities or a randomly exposed "
            "test set would decide."
        )
        yield Finding("Estimated propensities", text, "inconclusive")


def model_warnings(run: Run) -> Iterator[str]:
    if "benchmark" not in run.tables:
        return
    rows = run.tables["benchmark"]
    on_worlds = [point["scenario"] for point in run.points if "world" in point["scenario"]]
    listed = [model for scenario in on_worlds for model in scenario.get("benchmark", {}).get("models", [])]
    for label in dict.fromkeys(model.get("label", "scores") for model in listed if model["kind"] == "scores"):
        yield (
            f"The scores of '{label}' are judged on a new draw of clicks. If they were fitted to another draw, the "
            "clicks that they saw are now candidates, which inflates their metrics. For a fair comparison, make the "
            "model a plug-in."
        )
    if "heavy_weights" in rows and len(heavy := rows[rows.heavy_weights & (rows["slice"] == "all")]):
        yield (
            f"Heavy weights: {listing(map(metric_title, heavy.metric.unique()))} of "
            f"{listing(map(run.title, heavy.model.unique()))} may rest on rarely exposed items with few held-out "
            "clicks or none. The mean can be far off, and the interval is widened to allow for that."
        )
    data = run.scenario("benchmark").get("data")
    if data and "test" not in data and "estimated" not in _protocol(run):
        yield "An earlier version stored this run, and its IPS metrics have a biased weight. Run the scenario again."


def _protocol(run: Run) -> dict[str, object]:
    return dict(run.at_focus("protocol").iloc[0]) if "protocol" in run.tables else {}


def _leader_text(run: Run, leader: Leader) -> str:
    name, score = run.title(leader.model), fixed(leader.score)
    if leader.given:
        name += f", given the {leader.given},"
    if not leader.rivals:
        return f"{name} scores {score}."
    runner_up, gap = next(iter(leader.rivals.items()))
    if np.isnan(gap.low):
        return f"{name} scores best ({score}), but one replication cannot show whether that is chance."
    if level := [run.title(label) for label in leader.level_with]:
        rivals = listing(level if len(level) <= 4 else [*level[:3], f"{len(level) - 3} others"])
        return f"{name} scores best ({score}), with no clear difference from {rivals}."
    margin = with_margin(abs(gap.difference), max(gap.high - gap.difference, gap.difference - gap.low))
    return f"{name} is best ({score}), ahead of {run.title(runner_up)} by {margin}."


def _comparison_sentences(run: Run, comparison: Comparison) -> Iterator[str]:
    gaps, metric, name = comparison.gaps, metric_title(comparison.metric.name), run.title(comparison.model)
    if len(run.points) == 1:
        yield f"{gaps[0].outcome} in {metric}, {fixed(gaps[0].difference, True)} (95% interval {_span(gaps[0])})."
    else:
        tally = listing(
            f"{outcome} in {times}" for outcome, times in Counter(gap.outcome for gap in gaps).most_common()
        )
        low, high = (fixed(extreme(gap.difference for gap in gaps), True) for extreme in (min, max))
        yield f"{tally} of {count(len(gaps), 'setting')} ({metric} {low} to {high})."
    if any(comparison.given):
        yield f"{name} was given the {' or the '.join(filter(None, comparison.given))}, which naive MF was not."
    elif comparison.propensities == ["logged"]:
        yield f"{name} was given the logged θ."
    else:
        yield f"{name} estimated θ from the clicks ({listing(comparison.propensities)})."
    if errors := comparison.propensity_errors:
        factors = " to ".join(dict.fromkeys(number(np.exp(error), 2) for error in (min(errors), max(errors))))
        yield f"Where it lost, its θ was typically off by a factor of {factors} (root mean square of the log)."
    if comparison.dissent:
        views = listing(
            f"{metric_title(other.name)} says {' or '.join(dict.fromkeys(outcomes))}"
            for other, outcomes in comparison.dissent.items()
        )
        yield f"The weightings disagree: {views}."


def _span(gap: Gap) -> str:
    return f"{fixed(gap.low, True)} to {fixed(gap.high, True)}"


def _score_cell(row: Any) -> str:
    if getattr(row, "heavy_weights", False):
        return f"{fixed(row.mean)} ({fixed(row.ci_low)} to {fixed(row.ci_high)}) ‡"
    return with_margin(row.mean, max(row.ci_high - row.mean, row.mean - row.ci_low))


def score_tables(run: Run, part: str) -> Iterator[Table]:
    rows = run.at_focus("benchmark")
    rows, metrics = rows[rows["slice"] == part], metrics_of(run)
    over = "users and replications" if "data" in run.tables else "replications"
    width = METRICS_PER_TABLE if len(metrics) <= METRICS_PER_TABLE else 3 if len(lead_metrics(run)) > 1 else 4
    for start in range(0, len(metrics), width):
        shown = rows[rows.metric.isin(metrics[start : start + width])]
        body = [
            [model_name(run, str(label)), *map(_score_cell, own.itertuples())]
            for label, own in shown.groupby("model", sort=False)
        ]
        caption = f"Models on {SLICE_TITLES[part]}{run.where('benchmark')}, ± a 95% interval over {over}."
        if "world" in run.tables:
            caption += f" The gain is {gain_of(run)}."
        caption += privileges_note(run)
        if "heavy_weights" in shown and shown.heavy_weights.any():
            caption += f" {HEAVY}"
        if reasons := [note for note in shown[shown["mean"].isna()].note.unique() if note]:
            caption += f" – No value: {'; '.join(reasons)}."
        name = f"models_{part}" + (f"_{start // width + 1}" if start else "")
        yield Table(name, caption, ["Model", *map(metric_title, shown.metric.unique())], body)


def difference_table(run: Run) -> Table | None:
    result = result_of(run)
    if result.lead is None or (best := result.leader(result.lead, "all")) is None or not best.rivals:
        return None
    body = []
    for label in best.rivals:
        cells = [model_name(run, label)]
        for part in SLICE_TITLES:
            gap = next(
                (gap for gap in result.gaps(label, best.model, best.metric, part) if gap.point == result.focus), None
            )
            cells.append("–" if gap is None else fixed(gap.difference, True))
            if gap and np.isfinite(gap.low):
                cells[-1] += f" ({_span(gap)})"
        body.append(cells)
    caption = (
        f"Paired differences in {metric_title(best.metric.name)} from {run.title(best.model)}{run.where('benchmark')}, "
        "with 95% intervals that are not corrected for multiple comparisons. differences.csv has every pair."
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
    if "data" in run.scenario("benchmark"):
        sentences = [str(_protocol(run).get("note", ""))]
    else:
        sentences = [f"Each user's unclicked items are ranked, and an item is scored by {GAINS[gain_of(run)]}."]
    if any(each.weighting == "ips" and each.metric.measure == "ndcg" for each in result_of(run).metrics):
        sentences.append(
            "IPS nDCG is IPS DCG over a constant that all models share: it orders them alike, but held-out clicks are "
            "too few to show the best order's DCG, so its level is no estimate of the true nDCG."
        )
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
