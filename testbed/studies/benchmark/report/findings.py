"""The models against each other, and against what could explain a gain."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from testbed.core.differences import Verdict
from testbed.core.given import Given
from testbed.display.comparisons import best_and_worst, compared, leads
from testbed.display.conditions import where
from testbed.display.findings import Finding, Question
from testbed.display.numbers import count, fixed, metric_title, number, number_range, sentence, span
from testbed.display.words import given_text, rival_was_given
from testbed.metrics.names import ERRORS, OF_ORDER
from testbed.metrics.weighted import Reported
from testbed.studies.benchmark.conclusions import IdleFactors, Limit, ShiftShare
from testbed.studies.benchmark.report.names import interval_is_over, judged_throughout
from testbed.studies.benchmark.result import NEAR_CEILING, BenchmarkResult

LIMITS = {
    Limit.DATA: f"That is within {NEAR_CEILING:.0%}: only more data can help much.",
    Limit.METHOD: "A better method could gain on the same data.",
    Limit.METHOD_OR_THETA: "That model lacked the true θ, so the gap may be the worth of θ and not of a better method.",
    Limit.PASSED: "The ceiling is beaten. Raise its `steps`, or use more `worlds` to even out luck.",
    Limit.UNCLEAR: "",
}
VERBS = dict.fromkeys(OF_ORDER, "rank") | dict.fromkeys(ERRORS, "predict")
UNSOUND = {
    "failed": "failed. The problem above says why",
    "diverged": "diverged. Raise its `l2`, or let it be tuned",
    "unconverged": "did not converge. Raise its `steps`",
}
UNMATCHED = "No model here saw just what it saw, so it caps none. Change its `impressions`."
ONLY_YARDSTICKS = "Only models that saw the truth have a value for it. List first a metric that the others have."


def questions(result: BenchmarkResult) -> Iterator[Question]:
    failed = list(_unsound_fits(result))
    if (lead := result.lead) is None:
        yield Question("model_verdicts", "Were the models fitted?", failed, is_main=True, opening="Of the models,")
        return
    run = result.run
    metric = metric_title(lead)
    direction = "lower" if lead.metric.lower_is_better else "higher"
    ask = partial(Question, figure=f"Difference in {metric}", source="differences")
    named = [result.gaps(label, baseline, lead) for label in result.challengers for baseline in result.baselines]
    named = [gaps for gaps in named if len(gaps)]
    best = leads(result.differences(lead), result.contestants(run.tables["benchmark"], lead))
    of_named, of_best = ([each for gaps in pairs for each in _pair(result, gaps, lead)] for pairs in (named, best))
    main = list(of_named or of_best)
    of_samples = (each for pair in result.sample_rivals for each in _pair(result, result.gaps(*pair, lead), lead))
    main += [each for each in of_samples if each not in main]
    winning = {
        (gap["model"], gap["point"]) for each in main if each.verdict == Verdict.BETTER for gap in each.value["gaps"]
    }
    idle = {each.model: (each, any((each.model, at) in winning for at in each.points)) for each in result.idle_factors}
    shifts = [each for shift in result.shift_shares for each in _shifted(result, shift)]
    main += [_idle(result, found) for found, explains in idle.values() if explains]
    main += [each for each in shifts if each.value["metric"] == lead]
    yield ask(
        "model_verdicts",
        f"Do the models {VERBS.get(lead.metric.measure, 'score')} better?",
        failed + (main or list(_alone(result, lead))),
        figure="Difference" if main else "Score",
        caption=f"By {metric} on {judged_throughout(result)}; {direction} is better. Intervals are over "
        f"{interval_is_over(result)}.",
        is_main=True,
        opening=f"By {metric},",
    )
    if not set(of_best) <= set(main):
        caption = f"{'In each setting, the' if run.swept else 'The'} model with the best mean against all its rivals."
        yield ask("best_model", "Which model is best?", of_best, caption=caption)
    rows = [_idle(result, found) for found, explains in idle.values() if not explains]
    rows += [each for each in shifts if each.value["metric"] != lead]
    yield ask("simpler_models", "Does a simpler model do as well?", rows, figure="Difference")
    yield ask("ceiling", "How far is the best that the data allow?", list(_ceilings(result, lead)))
    if result.at_best:
        text = "Would the verdicts stand, had the true γ chosen the settings?"
        yield ask("verdicts_at_best", text, list(_at_best(result, named or best, lead)), source="differences_at_best")


def _pair(
    result: BenchmarkResult, gaps: pd.DataFrame, metric: Reported, note: str = "", **value: object
) -> list[Finding]:
    if gaps.empty:
        return []
    run = result.run
    model, rival = gaps.model.iloc[0], gaps.baseline.iloc[0]
    notes = [note, rival_was_given(run.title(rival), result.given[rival])]
    if run.worlds > 1 and len(gaps) == 1:
        notes.append(f"It is ahead in {number(gaps.win_share.item() * run.worlds)} of {run.worlds} worlds.")
    fits = result.fits[(result.fits.model == model) & result.fits.point.isin(gaps.point[gaps.verdict == Verdict.WORSE])]
    if len(errors := fits.groupby("point").propensity_log_rmse.mean().dropna()):
        notes.append(f"Where it lost, its θ was typically off by a factor of {number_range(np.exp(errors), 2)}.")
    shared = Finding(
        run.title(model),
        given=_given(result, model),
        rival=run.title(rival),
        note=" ".join(filter(None, notes)),
        value={"metric": metric} | value,
    )
    return compared(run, gaps, shared)


def _given(result: BenchmarkResult, model: str) -> str:
    given = result.given[model]
    named = set(result.fits.propensity[result.fits.model == model]) - {"", "naive_bayes", "random_sample"}
    theta = "" if not named or any(each & Given.THETA for each in given) else "estimated θ"
    return " and ".join(filter(None, ["logged θ" if theta and named == {"logged"} else theta, given_text(given)]))


def _alone(result: BenchmarkResult, metric: Reported) -> Iterator[Finding]:
    run = result.run
    rows = result.contestants(run.tables["benchmark"], metric)
    if rows.empty:
        yield Finding("the metric", "withheld", note=ONLY_YARDSTICKS)
    for row in best_and_worst(rows).itertuples():
        figures = fixed(row.mean), span(row.ci_low, row.ci_high, fixed)
        yield Finding(run.title(row.model), "", *figures, _given(result, row.model), where=where(run, [row.point]))


def _unsound_fits(result: BenchmarkResult) -> Iterator[Finding]:
    for label, fits in result.fits.groupby("model", sort=False):
        for status, unsound in fits[fits.status != "ok"].groupby("status"):
            note = sentence(f"{len(unsound)} of its {count(len(fits), 'fit')} {UNSOUND[str(status)]}")
            is_named = label in (*result.challengers, *result.baselines) or not result.metrics
            place = where(result.run, set(unsound.point))
            yield Finding(result.run.title(str(label)), "failed", where=place, note=note, in_answer=is_named)


def _idle(result: BenchmarkResult, idle: IdleFactors) -> Finding:
    run = result.run
    return Finding(
        run.title(idle.model),
        "no gain",
        fixed(idle.score - idle.twin_score, signed=True)
        + (f" (last of {len(idle.points)})" if idle.points[1:] else ""),
        given=_given(result, idle.model),
        rival=run.title(idle.twin) if idle.twin else "one ranking for all users",
        where=where(run, idle.points),
        note="It owes next to nothing to personalising.",
        value=idle,
    )


def _shifted(result: BenchmarkResult, shift: ShiftShare) -> list[Finding]:
    title = result.run.title
    share = "all" if shift.share >= 1 else "none" if shift.share <= 0 else f"{shift.share:.0%}"
    note = (
        f"Merely shifting {title(shift.plain)} to the estimated mean gets {share} of {title(shift.model)}'s gain in "
        f"{metric_title(shift.metric)}{result.run.where('benchmark')}."
    )
    return _pair(result, result.gaps(shift.model, shift.shifted, shift.metric), shift.metric, note, share=shift.share)


def _ceilings(result: BenchmarkResult, metric: Reported) -> Iterator[Finding]:
    for room in result.headrooms:
        yield from _pair(
            result, result.gap(room.ceiling, room.model, metric), metric, LIMITS[room.limit], limit=room.limit
        )
    for label in result.unmatched_ceilings:
        yield Finding(result.run.title(label), "withheld", note=UNMATCHED)


def _at_best(result: BenchmarkResult, pairs: list[pd.DataFrame], metric: Reported) -> Iterator[Finding]:
    assert result.at_best
    for tuned in pairs:
        best = result.at_best.differences(metric).merge(tuned[["point", "model", "baseline"]])
        both = tuned.merge(best, on="point")
        changed = list(both.point[both.verdict_x != both.verdict_y])
        note = (
            sentence(f"As tuned on clicks, the verdict differs {where(result.run, changed)}".strip()) if changed else ""
        )
        for each in _pair(result, best, metric, note, changed=changed):
            yield replace(each, name=f"{each.name} at its best")
