"""Sentences about the loops."""

from collections.abc import Iterator

from testbed.core.differences import Verdict
from testbed.core.finished import Run
from testbed.display.blocks import Finding
from testbed.display.numbers import count, listing, number, percent, percent_range
from testbed.display.words import failed_in_words, given_in_words, some_of
from testbed.studies.feedback.audit import POOLED
from testbed.studies.feedback.result import BestShare, FeedbackResult, LogBias, Race, TopEarner, Worth

DIRECTIONS = {-1: "narrows", 0: "shows no clear change", 1: "widens"}
WORTH = {Verdict.BETTER: "pays", Verdict.WORSE: "loses clicks", Verdict.UNCLEAR: "makes no clear difference"}


def answer(result: FeedbackResult) -> Iterator[str]:
    run = result.run
    for label, failed in result.failed_loops.items():
        yield failed_in_words(run.title(label), failed, result.loops, "loop")
    if top := result.top_earner:
        rounds = count(result.options["rounds"], "round")
        yield f"Over {rounds} of learning from its own recommendations{run.where('feedback')}, {_top(result, top)}"
    if (worth := result.worth) and not result.in_focus:
        yield f"Debiasing {_worth(result, worth)}"
    for race in result.races[: 1 if result.in_focus else 0]:
        standing = _standing(race, run.title(race.baseline))
        yield f"Round by round, {run.title(race.model)} {standing}.{_head_start(result, race.model, race.baseline)}"
    for best in (each for each in result.best_shares if each.model in (result.in_focus or result.contestants)[:1]):
        yield f"{run.title(best.model)} {_share(best)}"
    if len(changes := sorted(result.narrowings, key=lambda each: each.last)) > 1:
        least, most = (f"{percent(each.last)} ({run.title(each.model)})" for each in (changes[0], changes[-1]))
        span = percent(changes[0].last) if changes[0].last == changes[-1].last else f"from {least} to {most}"
        narrow = [run.title(each.model) for each in changes if each.direction < 0]
        trend = f"; that share has clearly narrowed under {some_of(narrow)}" if narrow else ""
        yield f"In the end a model recommends {span} of all items{trend}."


def findings(result: FeedbackResult) -> Iterator[Finding]:
    run = result.run
    where = result.run.where("feedback")
    if top := result.top_earner:
        yield Finding(f"Most clicks{where}", _top(result, top), value=top, background=True)
    if worth := result.worth:
        yield Finding(
            f"What debiasing is worth{where}",
            f"it {_worth(result, worth)}",
            value=worth,
            background=not result.in_focus,
        )
    if result.repeats and len(shares := result.repeated_shares):
        parts = [f"{percent(share)} for {run.title(label)}" for label, share in shares.items()]
        text = f"{listing(parts)}. With `repeats: false` a clicked item is not shown again."
        yield Finding(f"Clicks that repeat an earlier one{where}", text, value=shares, background=True)
    for race in result.races:
        total, low, high = (number(each, signed=True) for each in race.total)
        text = f"it {_standing(race, run.title(race.baseline))}. In all: {total} clicks a user ({low} to {high})."
        text += _head_start(result, race.model, race.baseline)
        yield Finding(f"The loop of {run.title(race.model)}{where}", text, value=race)
    for best in result.best_shares:
        yield Finding(f"Exploration for {run.title(best.model)}", f"it {_share(best)}", value=best)
    if changes := result.narrowings:
        parts = [
            f"{run.title(each.model)} {DIRECTIONS[each.direction]} ({percent(each.first)} to {percent(each.last)})"
            for each in changes
        ]
        yield Finding(
            f"Share of items in a model's own slates{where}", f"{listing(parts)}.", value=changes, background=True
        )
    for found in result.log_biases:
        how = "pooled over" if found.form == POOLED else "averaged over"
        text, tone = _bias(run, found)
        if tone == "biased" and not result.options["exploration"] and found.estimator != "naive":
            text += " Without random slates, a round gives most cells no chance at all."
        elif tone == "biased" and not result.repeats and found.estimator != "naive":
            text += " A clicked cell has no chance in later rounds."
        yield Finding(
            f"{run.title(found.estimator)} loss, {how} a loop's rounds{where}", text, tone, found, background=True
        )
    over = f"{run.worlds} random worlds of this kind" if run.worlds > 1 else "one world; `worlds` adds more"
    users = "users never tire of an item" if result.repeats else "a clicked item is not shown again"
    text = f"{users}, and the log holds exact propensities. Intervals cover {over}."
    yield Finding("Scope of the loops", text, background=True)


def _worth(result: FeedbackResult, worth: Worth) -> str:
    model, baseline = result.run.title(worth.model), result.run.title(worth.baseline)
    difference, low, high = (number(each, 2, signed=True) for each in (worth.difference, worth.low, worth.high))
    totals = result.totals.set_index("model")
    first_time = ""
    if result.repeats and totals.first_clicks.notna().any():
        lead = totals.first_clicks[worth.model] - totals.first_clicks[worth.baseline]
        first_time = f" In first-time clicks the difference is {number(lead, 2, signed=True)}."
    return (
        f"{WORTH[worth.verdict]}: {model} earns {difference} clicks a user ({low} to {high}) against {baseline}, "
        f"the best model that corrects nothing.{_head_start(result, worth.model, worth.baseline)}{first_time}"
    )


def _head_start(result: FeedbackResult, model: str, rival: str) -> str:
    """A sentence, if only one of the two saw the impressions."""
    if result.given[model].impressions == result.given[rival].impressions:
        return ""
    name = result.run.title(model if result.given[model].impressions else rival)
    return f" Only {name} saw what was shown and not clicked, which may be the whole cause."


def _top(result: FeedbackResult, top: TopEarner) -> str:
    run = result.run
    name = run.title(top.model)
    clicks = f"{number(top.clicks)} a user"
    if given := result.given[top.model]:
        name += f", given {given_in_words([given])},"
    if not (top.ahead_of or top.level_with):
        return f"{name} earns {number(top.clicks)} clicks a user."
    text = f"{name} earns the most clicks ({clicks})"
    if not top.has_intervals:
        return f"{text}, but one replication cannot show whether that is chance."
    if top.level_with:
        return f"{text}, but not clearly more than {some_of(list(map(run.title, top.level_with)))}."
    return f"{text}, clearly more than {some_of(list(map(run.title, top.ahead_of)))}."


def _standing(race: Race, rival: str) -> str:
    if race.verdict == Verdict.UNCLEAR:
        return f"is neither clearly ahead of {rival} nor behind it in the last round"
    if race.verdict == Verdict.BETTER and race.was_opposite:
        return f"overtakes {rival}, and is clearly ahead from round {race.since} on"
    if race.was_opposite:
        return f"loses an early lead over {rival}, and is clearly behind from round {race.since} on"
    relation = f"ahead of {rival}" if race.verdict == Verdict.BETTER else f"behind {rival}"
    return f"is clearly {relation} " + ("in every round" if race.since == 1 else f"from round {race.since} on")


def _share(best: BestShare) -> str:
    text = f"earns most with {percent(best.share)} of its slates random"
    if best.level_with:
        return f"{text}, though not clearly more than with {listing(map(percent, best.level_with))}."
    return f"{text}, clearly more than with any other share tried."


def _bias(run: Run, found: LogBias) -> tuple[str, str]:
    measured = percent_range(found.measured.values(), signed=True)
    if not found.biased_in:
        if len(found.expected) == len(found.measured):
            return f"unbiased: each round's exact mean is the ideal loss. The draws gave {measured}.", "unbiased"
        return f"the draws gave {measured}, but their intervals do not rule out zero bias.", "inconclusive"
    sizes = percent_range((found.expected.get(each, found.measured[each]) for each in found.biased_in), signed=True)
    if len(found.biased_in) == len(found.measured):
        return f"biased by {sizes} on the log of every model.", "biased"
    return (
        f"biased by {sizes} on the log of {listing(map(run.title, found.biased_in))}; not clearly on others.",
        "biased",
    )
