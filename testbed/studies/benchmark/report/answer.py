"""The sentences that open the report of a benchmark."""

import math
from collections import Counter
from collections.abc import Iterator

from testbed.display.numbers import count, fixed, listing, metric_title
from testbed.display.words import failed_in_words, given_in_words, some_of
from testbed.metrics.names import OF_ORDER
from testbed.studies.benchmark.conclusions import Comparison, Direction, Leader
from testbed.studies.benchmark.report.names import shift_share
from testbed.studies.benchmark.result import BenchmarkResult
from testbed.studies.benchmark.without_factors import NEGLIGIBLE


def sentences(result: BenchmarkResult) -> Iterator[str]:
    for model in result.failed_models:
        yield failed_in_words(result.run.title(model.model), model.failed, model.fits, "fit")
    if result.lead is None:
        return
    verb = "ranks items" if result.lead.metric.measure in OF_ORDER else "scores"
    said = [_comparison(result, each, verb) for each in result.comparisons[:1]]
    if leader := result.leader(result.lead, "all"):
        said.append(_leader(result, leader, verb))
    if said and result.lead.weighting == "naive":
        said[0] += ", though that score is not corrected for exposure"
    elif said and result.lead.weighting and result.protocol.get("estimated"):
        said[0] += ", though that score rests on a guess at exposure, and favours models that make the same guess"
    credited = [model for each in result.comparisons[:1] for model in (each.model, each.baseline)]
    if said and (idle := _idle_factors(result, credited or ([leader.model] if leader else []))):
        said.insert(1, idle)
    if shift := next((each for each in result.shift_shares if [each.model] == credited[:1]), None):
        said.insert(1, f"Merely {shift_share(result.run, shift)}{result.run.where('benchmark')}")
    yield from (f"{sentence}." for sentence in said or [_yardsticks_only(result)])


def _yardsticks_only(result: BenchmarkResult) -> str:
    assert result.lead
    metric = metric_title(result.lead)
    return f"Only models that saw the truth have a value for {metric}. List first a metric that the others have"


def _idle_factors(result: BenchmarkResult, models: list[str]) -> str:
    """Say so if the first of these models, or both, owe next to nothing to their factors."""
    run = result.run
    points = {idle.model: idle.points for idle in result.idle_factors}
    if not models or models[0] not in points:
        return ""
    idle_at = points[models[0]]
    where = "" if len(idle_at) == len(run.points) else f" at {some_of([run.setting(point) for point in idle_at])}"
    margin = f"{NEGLIGIBLE:.0%} better than one ranking for all users"
    if models[1:] and set(points.get(models[1], [])) >= set(idle_at):
        return f"But{where} neither is even {margin}"
    return f"But{where} {run.title(models[0])} is less than {margin}"


def _comparison(result: BenchmarkResult, found: Comparison, verb: str) -> str:
    run = result.run
    metric = metric_title(found.metric)
    name, rival = run.title(found.model), run.title(found.baseline)
    if any(found.given) and found.given != found.baseline_given:
        name += f", given {given_in_words(found.given)},"
    if any(found.baseline_given) and found.given != found.baseline_given:
        rival += f" given {given_in_words(found.baseline_given)}"
    tally = Counter(gap.outcome for gap in found.gaps)
    clear = [outcome for outcome, _ in tally.most_common() if outcome != Direction.UNCLEAR]
    how = clear[0] if clear else "neither clearly better nor worse"
    trained_on = dict.fromkeys(run.tables.get("protocol", {}).get("trained_on", ["clicks"]))
    text = f"Trained on {' or '.join(trained_on)}, {name} {verb} {how} than {rival}"
    if len(run.points) == 1:
        ours, theirs = (result.score(label, found.metric) for label in (found.model, found.baseline))
        return f"{text} ({metric} {fixed(ours)} against {fixed(theirs)})"
    if len(tally) == 1:
        every = "each of " if tally.total() == len(run.points) else ""
        return f"{text} in {every}{count(tally.total(), 'setting')}, by {metric}"
    text += f" in {tally[clear[0]]} of {tally.total()} settings, by {metric}"
    rest = [f"{each} in {tally[each]}" for each in clear[1:]]
    rest += [f"the difference is unclear in {tally[Direction.UNCLEAR]}"] if Direction.UNCLEAR in tally else []
    return f"{text}; {listing(rest)}"


def _leader(result: BenchmarkResult, leader: Leader, verb: str) -> str:
    run = result.run
    name = run.title(leader.model)
    score = f"{metric_title(leader.metric)} {fixed(leader.score)}"
    if leader.given:
        name += f", given {given_in_words([leader.given])},"
    if not leader.rivals:
        return f"{name} scores {score}{run.where('benchmark')}"
    text = f"Of {len(leader.rivals) + 1} models{run.where('benchmark')}, {name} {verb} best ({score})"
    if any(math.isnan(gap.low) for gap in leader.rivals.values()):
        return f"{text}, but one replication cannot show whether that is chance"
    if level := leader.level_with:
        return f"{text}, but not clearly better than {some_of([run.title(label) for label in level])}"
    return text
