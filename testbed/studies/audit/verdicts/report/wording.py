"""The sentences about one estimator's bias."""

from collections.abc import Iterator

from testbed.core.finished import Run
from testbed.core.given import alternatives
from testbed.display.conditions import by_condition
from testbed.display.numbers import count, listing, metric_title, number, number_range, percent_at_most, percent_range
from testbed.studies.audit.verdicts.options import MAX_REPLICATIONS
from testbed.studies.audit.verdicts.result import TOLERANCE, BiasConclusion, OtherTarget, Shares

TARGETS = {"pooled": "recall pooled over users", "normalised": "DCG as a share of each user's total relevance"}
TONES = dict.fromkeys(("overstates", "understates", "misses"), "biased") | dict.fromkeys(
    ("unbiased", "unbiased_here"), "unbiased"
)

NO_BIAS_SHOWS = {
    "unbiased": "unbiased",
    "unbiased_here": "unbiased here",
    "wrong_weights": "biased for other predictions",
    "untested": "untested",
}
AT_A_POINT = {
    "unbiased": "unbiased",
    "unbiased_here": "unbiased for the cases tried",
    "biased": "biased",
    "wrong_weights": "within the margin for these predictions only",
    "unconfirmed": "unbiased in theory but unconfirmed",
    "unclear": "without a firm verdict",
}


def condition(run: Run, found: BiasConclusion, size: str = "") -> str:
    words = AT_A_POINT | {"biased": f"biased{size}"}
    return by_condition(run, {point: words[claim] for point, claim in found.by_point.items()})


def claim(found: BiasConclusion) -> str:
    if found.target:
        what = "its target"
    elif found.metric:
        what = "the metric"
    else:
        what = "the loss"
    within = f" within ±{percent_at_most(found.bound)}" if found.bound > 0 else ""
    told = f", given {' or '.join(alternatives(found.given))}" if found.given else ""
    match found.claim:
        case "overstates" | "understates" | "misses":
            size = figure(found.biased, signed=found.claim == "misses", mark="simulated")
            size = f" by {size}" if found.biased.known else ""
            return f"{found.claim} {what}{size}{_among(found.biased, found)}."
        case "inconclusive":
            return f"inconclusive{_undecided(found)}"
        case "wrong_weights":
            return f"no bias shows on these predictions{within}, but it is not unbiased."
        case "untested":
            return "no bias shows, but a prediction of 0.5 everywhere hides wrong weights. Audit another prediction."
        case "unbiased_here":
            cases = f"for ranking by {listing(found.rankers)}" if found.metric else "on these predictions"
            return f"no bias shows {cases}{within}{told}; others may differ."
        case "unbiased":
            return f"unbiased{within}{told}."


def caveats(found: BiasConclusion) -> Iterator[str]:
    if len(found.biased.known) < found.biased.settings:
        yield f"The true value is 0 in {count(found.biased.settings - len(found.biased.known), 'such case')}."
    if found.biased.settings and found.inconclusive.settings:
        yield f"It is inconclusive{_undecided(found)}"
    if any(abs(share) > TOLERANCE for share in found.unbiased.exact):
        exact = percent_range(found.unbiased.exact, signed=True)
        yield f"Its exact bias is {exact}{_among(found.unbiased, found)}, which passes as within the margin."
    if found.weight_error and TONES.get(found.claim) != "biased":
        yield f"Its expected weights are off by up to {number(found.weight_error, 2)}."
    if found.imputed_on_same_draw:
        yield "Its imputation was fitted on the same draw, which voids any guarantee. Use `imputed_from: cross_fit`."
    if found.target and found.metric:
        yield _target(found.target, metric_title(found.metric))


def _undecided(found: BiasConclusion) -> str:
    text = _among(found.inconclusive, found)
    if found.inconclusive.exact:
        text += f", where its exact bias is {percent_range(found.inconclusive.exact, signed=True)}"
        if len(found.inconclusive.exact) < found.inconclusive.settings:
            text += f" (known in {len(found.inconclusive.exact)})"
    if found.replications_can_decide:
        return f"{text}; about {number(float(f'{found.replications_needed:.2g}'))} replications would decide."
    return f"{text}; even the limit of {MAX_REPLICATIONS:,} replications may not decide."


def _among(part: Shares, found: BiasConclusion) -> str:
    return f" in {part.settings} of {found.settings} cases" if part.settings < found.settings else ""


def _target(target: OtherTarget, metric: str) -> str:
    plain = f" ({number_range(target.metric_values)})" if target.metric_values else ""
    return f"Its target is {TARGETS[target.kind]} ({number_range(target.values)}), not {metric}{plain}."


def figure(shares: Shares, signed: bool = False, mark: str = "sim.") -> str:
    """Exact and simulated values never share a range."""
    exact, simulated = (
        percent_range(values if signed else map(abs, values), signed) for values in (shares.exact, shares.simulated)
    )
    if not shares.simulated:
        return exact
    return f"{exact} or {simulated} ({mark})" if shares.exact else f"{simulated} ({mark})"


def figure_over_cases(shares: Shares, signed: bool = False) -> str:
    """A range that lacks some cases says so, since those tend to be the worst."""
    partial = f" in {len(shares.known)} of {shares.settings}" if 0 < len(shares.known) < shares.settings else ""
    return figure(shares, signed) + partial


def given(found: BiasConclusion) -> str:
    known = [" or ".join(alternatives(found.given)), "impressions" if found.reads_impressions else ""]
    return ", ".join(filter(None, [*known, "same-draw ĝ" if found.imputed_on_same_draw else ""])) or "clicks only"


def verdict(found: BiasConclusion) -> str:
    parts = {"biased": found.biased.settings, "inconclusive": found.inconclusive.settings}
    tally = [
        verdict if times == found.settings else f"{verdict} in {times} of {found.settings}"
        for verdict, times in parts.items()
        if times
    ]
    return ", ".join(tally) or NO_BIAS_SHOWS[found.claim]
