"""The loops against each other, and what they do to the catalogue and to the log."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from testbed.core.differences import Verdict
from testbed.core.finished import Run
from testbed.display.comparisons import best_and_worst, compared, leads, pair_of
from testbed.display.conditions import where
from testbed.display.findings import Finding, Question
from testbed.display.numbers import count, listing, number, percent, percent_span, sentences_if, span
from testbed.display.words import given_text, rival_was_given
from testbed.studies.benchmark.comparison import NO_INTERVAL
from testbed.studies.feedback.audit import POOLED
from testbed.studies.feedback.result import FeedbackResult
from testbed.studies.feedback.tables import EXPLORATION

CLICKS = partial(number, digits=2, signed=True)
DIFFERENCE = "Difference in clicks a user"
LOOP_FAILED = "One of its loops failed. The problem above says why."
SEE_WARNING = "The warning says why."


def questions(result: FeedbackResult) -> Iterator[Question]:
    run = result.run
    here = run.where("feedback")
    totals = partial(Question, figure=DIFFERENCE, source="feedback_total_differences")
    differences = _with_causes(result.table("feedback_total_differences"))
    pairs = result.races if result.in_focus else result.best_debiased_and_plain
    named = _in_all(result, [pair_of(differences, *pair) for pair in pairs])
    best = _in_all(result, leads(differences, result.ranked))
    is_about_debiasing = named and not result.in_focus
    over = f"{run.worlds} worlds" if run.worlds > 1 else "replications in one world"
    rounds = "all rounds" if "feedback.rounds" in run.swept else count(result.options["rounds"], "round")
    notes = {
        f"The best model that corrects for exposure{here}, against the best that does not.": is_about_debiasing,
        "Users never tire of an item.": all(each["repeats"] for each in run.sections("feedback").values()),
        f"Intervals are over {over}.": True,
    }
    yield totals(
        "feedback_verdicts",
        "Does debiasing pay in a loop?" if is_about_debiasing else "Which loop earns more?",
        [*_failed(result), *(named or best or _alone(result))],
        figure=DIFFERENCE if named or best else "Clicks a user",
        caption=sentences_if(notes),
        is_main=True,
        opening=f"By its clicks over {rounds} of learning from its own slates,",
    )
    first, *others = result.in_focus or result.contestants or [""]
    shares = partial(Question, figure=DIFFERENCE, source="feedback_exploration")
    text = "How many slates should be random?"
    yield shares("best_exploration", text, list(_shares(result, [first])), is_main=True, opening="By the same clicks,")
    text = "How many slates should be random for the other models?"
    yield shares("best_exploration_others", text, list(_shares(result, others)))
    if named and not set(best) <= set(named):
        caption = f"{'In each setting, the' if run.swept else 'The'} model with the most clicks against all its rivals."
        yield totals("top_earner", "Which model earns most?", best, caption=caption)
    text = f"Is a model ahead of its baseline in the last round{here}?"
    yield Question("last_round", text, list(_races(result)), DIFFERENCE, source="feedback_differences")
    caption = f"The share of items in a model's own slates{here}, in the last round less the first."
    text = "Do the recommendations narrow?"
    yield Question("narrowing", text, list(_narrowings(result)), "Change", caption=caption, source="feedback_totals")
    caption = (
        f"The largest bias on any model's log{here}, as a share of the ideal loss. The interval is from the draws."
    )
    text = "Are the losses unbiased on a loop's log?"
    yield Question("loop_losses", text, list(_log_biases(result)), "Bias", caption=caption, source="feedback_audit")


def _with_causes(gaps: pd.DataFrame) -> pd.DataFrame:
    return gaps.assign(withheld=np.where(gaps.p_holm.isna(), NO_INTERVAL, SEE_WARNING))


def _pair(result: FeedbackResult, model: str, rival: str) -> Finding:
    title = result.run.title
    ours, theirs = result.given[model], result.given[rival]
    notes = {
        rival_was_given(title(rival), [theirs]): theirs,
        f"Only {title(model if ours.impressions else rival)} saw what was shown and not clicked, which may "
        "be the whole cause.": ours.impressions != theirs.impressions,
    }
    return Finding(title(model), given=given_text([ours]), rival=title(rival), note=sentences_if(notes))


def _in_all(result: FeedbackResult, pairs: list[pd.DataFrame]) -> list[Finding]:
    first_clicks = result.totals.set_index("model").first_clicks
    found = []
    for gaps in (each for each in pairs if len(each)):
        model, rival = gaps.model.iloc[0], gaps.baseline.iloc[0]
        shared = _pair(result, model, rival)
        lead = first_clicks.get(model, np.nan) - first_clicks.get(rival, np.nan)
        if result.repeats and pd.notna(lead) and len(pairs) == 1:
            note = f"Without repeated clicks, the difference is {CLICKS(lead)}{result.run.where('feedback')}."
            shared = replace(shared, note=f"{shared.note} {note}".strip())
        found += compared(result.run, gaps, shared, CLICKS)
    return found


def _alone(result: FeedbackResult) -> Iterator[Finding]:
    run = result.run
    for row in best_and_worst(result.ranked).itertuples():
        figures = number(row.clicks), span(row.ci_low, row.ci_high, number)
        yield Finding(run.title(row.model), "", *figures, where=where(run, [row.point]))


def _failed(result: FeedbackResult) -> Iterator[Finding]:
    for label, points in result.failed_at.items():
        yield Finding(result.run.title(label), "failed", where=where(result.run, points), note=LOOP_FAILED)


def _shares(result: FeedbackResult, labels: list[str]) -> Iterator[Finding]:
    """Set a model's best share against each other, in every setting of the other swept keys."""
    run = result.run
    others = [key for key in run.swept if key != EXPLORATION]
    rows = _with_causes(result.table("feedback_exploration"))
    for label in labels:
        own = rows[rows.model == label]
        gaps = own.assign(model=own.get(EXPLORATION), baseline=own.get("best"))
        for (share, best), pair in gaps.groupby(["model", "baseline"], sort=False):
            shared = Finding(
                f"{run.title(label)} with {percent(best)} random slates", rival=f"itself with {percent(share)}"
            )
            yield from compared(run, pair_of(pair, best, share), shared, CLICKS, partial(_in_settings, run, others))


def _in_settings(run: Run, keys: list[str], points: Collection[int]) -> str:
    settings = [run.setting(point, keys) for point in points]
    is_everywhere = set(settings) == {run.setting(point, keys) for point in range(len(run.points))}
    return "" if is_everywhere else f"where {', or where '.join(settings)}"


def _races(result: FeedbackResult) -> Iterator[Finding]:
    for model, rival in result.races:
        rounds = pair_of(_with_causes(result.here("feedback_differences")), model, rival)
        if rounds.empty:
            continue
        verdicts = rounds.verdict.to_numpy()
        last = Verdict(verdicts[-1])
        since = int(np.flatnonzero(np.append(True, verdicts != last))[-1]) + 1
        for each in compared(result.run, rounds.tail(1), _pair(result, model, rival), CLICKS):
            turned = "It was clearly the other way before." * (last.is_clear and last.reversed in verdicts)
            place = f"from round {since} on" if since > 1 else "in every round"
            yield replace(each, name=f"The loop of {each.name}", where=place, note=f"{turned} {each.note}".strip())


def _narrowings(result: FeedbackResult) -> Iterator[Finding]:
    """Without repeats there are none: users run out of clicked items, which changes any model's slates."""
    rows = result.totals[result.totals.model.isin(result.contestants)]
    for row in rows.itertuples() if result.repeats and result.options["rounds"] > 1 else ():
        verdict = "narrows" if row.coverage_high < 0 else "widens" if row.coverage_low > 0 else "unclear"
        figures = percent(row.coverage_change, signed=True), percent_span(row.coverage_low, row.coverage_high)
        yield Finding(f"The slates of {result.run.title(row.model)}", verdict, *figures)


def _log_biases(result: FeedbackResult) -> Iterator[Finding]:
    title = result.run.title
    for (estimator, form), rows in result.log_biases.groupby(["estimator", "form"], sort=False):
        verdict = next(each for each in ("biased", "inconclusive", "unbiased") if each in set(rows.verdict))
        logs = rows[rows.verdict == verdict]
        worst = logs.sort_values("bias", key=abs).iloc[-1]
        is_unsupported = verdict == "biased" and estimator != "naive"
        notes = {
            "Without random slates, a round gives most cells no chance at all.": not result.options["exploration"],
            "A clicked cell has no chance in later rounds.": not result.repeats,
        }
        yield Finding(
            f"{title(estimator)} loss, {'pooled' if form == POOLED else 'averaged'} over a loop's rounds",
            verdict,
            percent(worst.bias, signed=True) + " (simulated)" * pd.isna(worst.expected_bias),
            percent_span(worst.ci_low, worst.ci_high),
            where=f"on the log of {listing(map(title, logs.model))}" if len(logs) < len(rows) else "",
            note=sentences_if(notes) if is_unsupported else "",
            value={"biased_in": list(rows.model[rows.verdict == "biased"])},
        )
