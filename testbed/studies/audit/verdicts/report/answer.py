"""The sentence that opens the report of an audit."""

import math
from collections import defaultdict
from collections.abc import Callable

from testbed.core.finished import Run
from testbed.display.numbers import listing, percent, percent_at_most, percent_range
from testbed.display.words import given_in_words, some_of
from testbed.studies.audit.verdicts.report.wording import TONES, condition
from testbed.studies.audit.verdicts.result import BiasConclusion

Naming = Callable[[BiasConclusion], str]
UNCONFIRMED = "unbiased in theory, but too noisy for these draws to confirm it"
CONDITIONS_STATED = 2
TARGETS = {"pooled": " (pooled over users)", "normalised": " (as a share)"}


def about_all(run: Run, conclusions: list[BiasConclusion], name: Naming, truth: str) -> str:
    def names(found: list[BiasConclusion]) -> list[str]:
        return [name(each) + other_target(each) for each in found]

    varying = [each for each in conclusions if each.depends_on_setting]
    steady = [each for each in conclusions if not each.depends_on_setting]
    right, wrong, unsure = (
        [each for each in steady if TONES.get(each.claim) == tone] for tone in ("unbiased", "biased", None)
    )
    clauses = []
    if right:
        only = "" if unsure or varying else "only "
        who = "all" if right == conclusions else only + some_of(names(right))
        clause = f"{who} {_is(right)} right on average (unbiased)"
        clause += " in the cases tried" if any(each.claim == "unbiased_here" for each in right) else ""
        clauses.append(clause + _help_given(right, name))
    clauses += [f"{names([each])[0]} {predicate(run, each)}" for each in varying[:CONDITIONS_STATED]]
    if rest := varying[CONDITIONS_STATED:]:
        clauses.append(f"the verdict on {some_of(names(rest))} depends on the setting too")
    if wrong:
        sizes = [abs(share) for each in wrong for share in each.biased.known]
        who = "all" if wrong == conclusions else some_of(names(wrong))
        clauses.append(f"{who} {_is(wrong)} biased" + (f", by up to {percent(max(sizes))}" if sizes else ""))
    if exact := [each for each in unsure if each.is_exact_but_unconfirmed]:
        clauses.append(f"{some_of(names(exact))} {_is(exact)} {UNCONFIRMED}")
    if unsure := [each for each in unsure if not each.is_exact_but_unconfirmed]:
        clauses.append(f"there is no firm verdict on {'any' if unsure == conclusions else some_of(names(unsure))}")
    return f"Of {len(conclusions)} ways to estimate {truth} from clicks, {'; '.join(clauses)}."


def about_one(run: Run, found: BiasConclusion, name: Naming, truth: str) -> str:
    return f"As an estimate of {truth} from clicks, {name(found)}{other_target(found)} {predicate(run, found)}."


def other_target(found: BiasConclusion) -> str:
    return TARGETS[found.target.kind] if found.target else ""


def predicate(run: Run, found: BiasConclusion) -> str:
    told = f", given {given_in_words(found.given)}" if found.given else ""
    sizes = [abs(share) for share in found.biased.known]
    if found.depends_on_setting:
        return f"is {condition(run, found, f' (by up to {percent(max(sizes))})' if sizes else '')}"
    if TONES.get(found.claim) == "unbiased":
        within = f" to within ±{percent_at_most(found.bound)}" if 0 < found.bound < math.inf else ""
        scope = " in the cases tried" if found.claim == "unbiased_here" else ""
        return f"is right on average (unbiased){within}{scope}{told}"
    if found.is_exact_but_unconfirmed:
        return f"is {UNCONFIRMED}"
    if found.claim == "wrong_weights":
        return "shows no bias in the cases tried, but would in others"
    if TONES.get(found.claim) != "biased":
        return "gets no firm verdict"
    text = "is biased"
    if found.biased.settings < found.settings:
        text += f" in {found.biased.settings} of {found.settings} cases"
    if not sizes:
        return text
    if found.claim == "misses":
        return f"{text}, by up to {percent(max(sizes))} either way"
    return f"{text}: it runs {percent_range(sizes)} too {'high' if found.claim == 'overstates' else 'low'}"


def _is(found: list[BiasConclusion]) -> str:
    return "is" if len(found) == 1 else "are"


def _help_given(found: list[BiasConclusion], name: Naming) -> str:
    helped = defaultdict(list)
    for each in found:
        if each.given:
            helped[given_in_words(each.given)].append(each)
    clauses = [
        f"given {what}" if some == found else f"{listing(map(name, some))} only given {what}"
        for what, some in helped.items()
    ]
    return f", {', and '.join(clauses)}" if clauses else ""
