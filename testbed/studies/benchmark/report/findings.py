"""Sentences about the models."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from testbed.core.differences import Verdict
from testbed.core.finished import Run, value_text
from testbed.core.given import Given, alternatives
from testbed.display.blocks import Finding
from testbed.display.conditions import by_condition, where
from testbed.display.numbers import count, fixed, listing, metric_title, number, number_range, with_margin
from testbed.display.words import some_of
from testbed.metrics.names import BY_GAIN, ERRORS
from testbed.studies.benchmark.conclusions import Comparison, Headroom, IdleFactors, Leader, Limit
from testbed.studies.benchmark.report.names import GAINS, VERDICTS, gap_in_words, shift_share, slice_titles, span
from testbed.studies.benchmark.result import NEAR_CEILING, BenchmarkResult
from testbed.studies.benchmark.without_factors import NEGLIGIBLE

OVERTAKINGS_NAMED = CHANGES_NAMED = 5
LIMITS = {
    Limit.DATA: f"That is within {NEAR_CEILING:.0%}: only more data can help much.",
    Limit.METHOD: "A better method could gain on the same data.",
    Limit.METHOD_OR_THETA: "That model lacked the true θ, so the gap may be the worth of θ and not of a better method.",
    Limit.UNCLEAR: "",
}
IMPUTATIONS: dict[str | None, str] = {
    "same_draw": "the same draw, which biases its loss",
    "another_draw": "a second draw, so that model had twice the data",
}
HOLM = "Every verdict allows for the number of comparisons, by Holm's correction. Intervals do not."


def model_findings(result: BenchmarkResult) -> Iterator[Finding]:
    run = result.run
    for label, fits in result.fits.groupby("model", sort=False):
        if diverged := int((fits.status == "diverged").sum()):
            text = f"{diverged} of {count(len(fits), 'fit')} diverged."
            yield Finding(run.title(str(label)), f"{text} Raise its `l2`, or let it be tuned.", "problem")
        if unconverged := int((fits.status == "unconverged").sum()):
            text = f"its two chains disagree in {unconverged} of {count(len(fits), 'fit')}."
            yield Finding(run.title(str(label)), f"{text} Raise its `steps`.", "inconclusive")
    if (lead := result.lead) is None:
        return
    for cause in dict.fromkeys(result.withheld.values()):
        place = where(run, [point for point, own in result.withheld.items() if own == cause])
        yield Finding(f"No verdict {place}".strip(), cause, "inconclusive", background=not run.swept)
    for each in result.comparisons:
        subject = f"{run.title(each.model)} against {run.title(each.baseline)}"
        yield Finding(subject, " ".join(_comparison_sentences(run, each)), value=each)
    for part, words in slice_titles(result).items():
        if (leader := result.leader(lead, part)) and not leader.withheld:
            yield Finding(
                f"{metric_title(lead)}, {words}{run.where('benchmark')}",
                _leader_text(run, leader),
                value=leader,
                background=True,
            )
    for shift in result.shift_shares:
        rest = f"{VERDICTS[shift.rest.verdict]}, {fixed(shift.rest.difference, True)} ({span(shift.rest)})"
        text = f"{shift_share(run, shift)}{run.where('benchmark')}. Against {run.title(shift.shifted)}: {rest}."
        yield Finding(f"The trivial explanation for {run.title(shift.model)}", text, value=shift)
    for idle in result.idle_factors:
        subject = f"What {run.title(idle.model)} gains by personalising"
        yield Finding(subject, _idle_text(result, idle), "inconclusive", idle)
    for room in result.headrooms:
        subject = "The ceiling with impressions" if room.impressions else "The ceiling"
        yield Finding(f"{subject}{run.where('benchmark')}", _headroom_text(run, room), value=room)
    for label in result.unmatched_ceilings:
        text = "no model here saw just what it saw, so it caps none. Change its `impressions`."
        yield Finding(run.title(label), text, "inconclusive")
    yield from _across_settings(result)
    if result.at_best:
        yield _tuning_finding(result)
    if not result.protocol:
        if splits := result.error_splits:
            parts = (f"{run.title(each.model)} {number(each.bias, 2)} + {number(each.variance, 2)}" for each in splits)
            yield Finding(
                f"Squared error against γ, as bias + variance{run.where('model_error')}",
                f"{listing(parts)}.",
                value=splits,
                background=True,
            )
        scope = "Intervals cover the draws of clicks in one world, and not other worlds: set `worlds` for that."
        if run.worlds > 1:
            scope = f"Intervals cover {run.worlds} random worlds of this kind."
        yield Finding(
            "Scope of the model findings", f"an item is scored by {GAINS[result.gain]}. {scope}", background=True
        )


def _across_settings(result: BenchmarkResult) -> Iterator[Finding]:
    run = result.run
    if shares := result.win_shares:
        wins = listing(f"{run.title(label)} in {number(share * run.worlds)}" for label, share in shares.items())
        yield Finding(
            f"Best in each world{run.where('benchmark')}",
            f"{wins} of {run.worlds} worlds.",
            value=shares,
            background=True,
        )
    if run.swept and len(leaders := result.leaders_by_point) and len(result.given) > 1:
        wins = by_condition(run, {point: " tied with ".join(map(run.title, best)) for point, best in leaders.items()})
        advice = " To pool seeds into one interval, use `worlds` in place of this sweep." if "seed" in run.swept else ""
        best = "Lowest" if result.lead and result.lead.metric.lower_is_better else "Highest"
        counts = Counter(label for labels in leaders.values() for label in labels)
        yield Finding(f"{best} score in each setting", f"{wins}.{advice}", value=counts)
    for each in result.overtakings[:OVERTAKINGS_NAMED]:
        behind, ahead = value_text(each.behind_at), value_text(each.ahead_at)
        text = f"clearly behind at {run.key_title(each.key)} = {behind}, and clearly ahead at {ahead}."
        yield Finding(f"{run.title(each.model)} overtakes {run.title(each.rival)}", text, value=each)


def own_metric_warnings(result: BenchmarkResult) -> Iterator[str]:
    if result.scores.empty:
        return
    rows = result.run.tables["benchmark"].query("failed == 0 and diverged == 0")
    for name, metric in result.named_metrics.items():
        lacking = rows[(rows.metric == name) & (rows["slice"] == "all") & rows["mean"].isna()]
        if metric.metric.measure == "own" and len(lacking):
            models = some_of([result.run.title(label) for label in lacking.model.unique()])
            yield f"The metric '{name}' has no value for {models}: {lacking.note.iloc[0]}. Make it return a number."


def _tuning_finding(result: BenchmarkResult) -> Finding:
    run = result.run
    subject = "Had the true γ chosen the settings"
    changes = []
    for each in result.owed_to_tuning[:CHANGES_NAMED]:
        place = f" at {run.setting(each.tuned.point)}" if run.swept else ""
        before, after = map(gap_in_words, (each.tuned, each.at_best))
        changes.append(
            f"{run.title(each.model)} against {run.title(each.rival)}{place} would go from {before} to {after}"
        )
    if not changes:
        return Finding(subject, "every comparison above would come out the same way.")
    return Finding(subject, f"{'; '.join(changes)}.", "inconclusive", result.owed_to_tuning)


def _idle_text(result: BenchmarkResult, idle: IdleFactors) -> str:
    assert result.lead
    run = result.run
    twin = f"for {run.title(idle.twin)}" if idle.twin else "if every user gets its average ranking"
    figures = f"{metric_title(result.lead)} {fixed(idle.score)}, against {fixed(idle.twin_score)} {twin}"
    gain = f"less than {NEGLIGIBLE:.0%}, if anything"
    if not run.swept:
        return f"{gain}: {figures}."
    example = f" at {run.setting(idle.points[-1])}" if idle.points[1:] else ""
    return f"{gain}, {where(run, idle.points)}: {figures}{example}."


def _headroom_text(run: Run, room: Headroom) -> str:
    metric = metric_title(room.leader.metric)
    ceiling = fixed(room.ceiling)
    leader = f"{fixed(room.leader.score)} for {run.title(room.leader.model)}"
    if room.limit == Limit.PASSED:
        cure = "Raise its `steps`, or use more `worlds` to even out luck."
        return f"its {metric} of {ceiling} is beaten by {leader}. {cure}"
    seen = "these impressions and clicks" if room.impressions else "these clicks alone"
    text = f"with {seen} no method can expect a better {metric} than {ceiling}, against {leader}."
    if room.gap.difference * (-1 if room.leader.metric.metric.lower_is_better else 1) < 0:
        text += " The model's lead is within chance."
    return f"{text} {LIMITS[room.limit]}".strip()


def _leader_text(run: Run, leader: Leader) -> str:
    name = run.title(leader.model)
    score = fixed(leader.score)
    if leader.given:
        name += f", given the {leader.given},"
    if not leader.rivals:
        return f"{name} scores {score}."
    runner_up, gap = next(iter(leader.rivals.items()))
    if level := [run.title(label) for label in leader.level_with]:
        return f"{name} has the best mean ({score}), with no clear difference from {some_of(level)}."
    margin = with_margin(abs(gap.difference), max(gap.high - gap.difference, gap.difference - gap.low))
    return f"{name} is best ({score}), ahead of {run.title(runner_up)} by {margin}."


def _comparison_sentences(run: Run, comparison: Comparison) -> Iterator[str]:
    gaps = comparison.gaps
    metric = metric_title(comparison.metric)
    name = run.title(comparison.model)
    if len(run.points) == 1:
        (gap,) = gaps
        yield f"{VERDICTS[gap.verdict]} in {metric}, {fixed(gap.difference, True)} (95% interval {span(gap)})."
        if gap.verdict == Verdict.UNCLEAR and not gap.low <= 0 <= gap.high:
            yield "Among this many comparisons, that can be chance."
        if run.worlds > 1:
            yield f"It is ahead in {number(gap.win_share * run.worlds)} of {run.worlds} worlds."
    else:
        low, high = (fixed(extreme(gap.difference for gap in gaps), True) for extreme in (min, max))
        yield f"{by_condition(run, {gap.point: VERDICTS[gap.verdict] for gap in gaps})}."
        yield f"Over the settings, the difference in {metric} runs from {low} to {high}."
    ours, theirs = (" or the ".join(alternatives(given)) for given in (comparison.given, comparison.baseline_given))
    rival = run.title(comparison.baseline)
    if ours and ours == theirs:
        yield f"Both were given the {ours}."
    elif ours:
        yield f"{name} was given the {ours}" + ("." if theirs else f", which {rival} was not.")
    from_clicks = [name for name in comparison.propensities if name not in ("", "logged", "naive_bayes")]
    if comparison.propensities == ["logged"]:
        yield f"{name} was given the logged θ."
    elif from_clicks and not any(given & Given.THETA for given in comparison.given):
        yield f"Its θ was estimated from the clicks ({listing(from_clicks)})."
    if theirs and theirs != ours:
        yield f"{rival} was given the {theirs}."
    if errors := comparison.propensity_errors:
        factors = number_range(np.exp(errors), 2)
        yield f"Where it lost, its θ was typically off by a factor of {factors} (root mean square of the log)."


def protocol_text(result: BenchmarkResult) -> str:
    options = result.scenario["benchmark"]
    rows = result.scores.dropna(subset="mean")
    if result.protocol:
        sentences = [str(result.protocol.get("note", ""))]
    else:
        sentences = [f"Each user's unclicked items are ranked, and an item is scored by {GAINS[result.gain]}."]
    for label, model in result.run.parts("benchmark", "models").items():
        imputed_from = model.get("estimator", {}).get("imputed_from") if model["kind"] == "mf" else None
        if draw := IMPUTATIONS.get(imputed_from):
            sentences.append(f"The imputation of '{label}' was fitted on {draw}.")
    if result.protocol and any(Given.RANDOM_SAMPLE in each for given in result.given.values() for each in given):
        sentences.append(
            "The sample that some models are given is drawn anew in each fit, and no model is scored on it."
        )
    if any(each.metric.measure in ("auc", "pooled_auc") for each in result.metrics):
        sentences.append("AUC is a mean over users, and pooled AUC compares the cells of all users.")
    if (
        not result.protocol
        and result.gain == "realised"
        and any(each.metric.measure in ERRORS for each in result.metrics)
    ):
        sentences.append("Errors of prediction are against that gain too, on the unclicked cells.")
    if options["convention"] == "saito2020":
        sentences.append(
            "Metrics follow the convention saito2020: gain 0.001 + 0.999·R, DCG and MAP not normalised, no discount at "
            "ranks 1 and 2, and users without a relevant item averaged in. Rare items have at most 500 training clicks."
        )
    else:
        sentences.append("Metrics follow the standard convention. Rare items are the less-clicked half.")
        ranking = rows[
            rows.metric == next((each.name for each in result.metrics if each.metric.measure in BY_GAIN), "")
        ]
        if options["empty_users"] == "zero":
            sentences.append("Users without a relevant candidate score 0.")
        elif len(ranking):
            users = ranking.groupby("slice", sort=False)[["users", "users_left_out"]].mean()
            tallies = [
                f"{out:,.0f} of {kept + out:,.0f} on {slice_titles(result)[part]}"
                for part, kept, out in users.itertuples()
            ]
            sentences.append(f"Users without a relevant candidate are left out: {listing(tallies)}.")
    each_world = " in each world" if result.run.worlds > 1 else ""
    return " ".join(
        [
            *sentences,
            f"Each model was fitted {count(options['replications'], 'time')}{each_world}.",
            HOLM,
        ]
    )
