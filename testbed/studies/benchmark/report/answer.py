"""The sentences that open the report of a benchmark."""

from collections.abc import Iterator

from testbed.core.differences import Verdict
from testbed.display.conditions import by_condition, where
from testbed.display.numbers import fixed, metric_title
from testbed.display.words import failed_in_words, given_in_words, some_of
from testbed.metrics.names import OF_ORDER
from testbed.studies.benchmark.conclusions import Comparison, Headroom, Leader, Limit
from testbed.studies.benchmark.report.names import shift_share
from testbed.studies.benchmark.result import BenchmarkResult
from testbed.studies.benchmark.without_factors import NEGLIGIBLE

HOW = {Verdict.BETTER: "better", Verdict.WORSE: "worse", Verdict.UNCLEAR: "not clearly differently"}


def sentences(result: BenchmarkResult) -> Iterator[str]:
    for model in result.failed_models:
        yield failed_in_words(result.run.title(model.model), model.failed, model.fits, "fit")
    if result.lead is None:
        return
    verb = "ranks items" if result.lead.metric.measure in OF_ORDER else "scores"
    said = [_comparison(result, each, verb) for each in result.comparisons[:1]]
    if leader := result.leader(result.lead, "all"):
        is_alone = result.run.swept and not leader.rivals and len(result.scores_by_point(leader.model)) > 1
        said.append(_along_the_sweep(result, leader) if is_alone else _leader(result, leader, verb))
    said += [_ceiling(result, room) for room in result.headrooms[:1] if room.limit != Limit.PASSED]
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
    place = "" if len(idle_at) == len(run.points) else f" {where(run, idle_at)},"
    margin = f"{NEGLIGIBLE:.0%} better than one ranking for all users"
    if models[1:] and set(points.get(models[1], [])) >= set(idle_at):
        return f"But{place} neither is even {margin}"
    return f"But{place} {run.title(models[0])} is less than {margin}"


def _comparison(result: BenchmarkResult, found: Comparison, verb: str) -> str:
    run = result.run
    metric = metric_title(found.metric)
    name, rival = run.title(found.model), run.title(found.baseline)
    if any(found.given) and found.given != found.baseline_given:
        name += f", given {given_in_words(found.given)},"
    if any(found.baseline_given) and found.given != found.baseline_given:
        rival += f" given {given_in_words(found.baseline_given)}"
    trained_on = dict.fromkeys(run.tables.get("protocol", {}).get("trained_on", ["clicks"]))
    opening = f"Trained on {' or '.join(trained_on)}, {name} {verb}"
    verdicts = {gap.point: gap.verdict for gap in found.gaps}
    if len(set(verdicts.values())) > 1:
        how = {point: HOW[verdict] for point, verdict in verdicts.items()}
        return f"Against {rival} by {metric}, {name} {verb} {by_condition(run, how)}"
    (verdict,) = set(verdicts.values())
    text = f"{opening} {'neither clearly better nor worse' if verdict == Verdict.UNCLEAR else verdict} than {rival}"
    if len(run.points) > 1:
        return f"{text} {where(run, verdicts)}, by {metric}"
    ours, theirs = (result.score(label, found.metric) for label in (found.model, found.baseline))
    return f"{text} ({metric} {fixed(ours)} against {fixed(theirs)})"


def _along_the_sweep(result: BenchmarkResult, leader: Leader) -> str:
    """A lone model has no rival but itself at other settings."""
    run = result.run
    scores = result.scores_by_point(leader.model)
    best, worst = (f"{run.setting(point)} ({fixed(scores[point])})" for point in (scores.index[0], scores.index[-1]))
    return (
        f"By its mean {metric_title(leader.metric)}, {run.title(leader.model)} does best at {best} and worst at {worst}"
    )


def _ceiling(result: BenchmarkResult, room: Headroom) -> str:
    leader = f"{result.run.title(room.leader.model)} reaches {fixed(room.leader.score)}"
    ceiling = f"{metric_title(room.leader.metric)} than {fixed(room.ceiling)}{result.run.where('benchmark')}"
    return f"With the same data no method can expect a better {ceiling}, and {leader}"


def _leader(result: BenchmarkResult, leader: Leader, verb: str) -> str:
    run = result.run
    name = run.title(leader.model)
    score = f"{metric_title(leader.metric)} {fixed(leader.score)}"
    if leader.given:
        name += f", given {given_in_words([leader.given])},"
    if not leader.rivals:
        return f"{name} scores {score}{run.where('benchmark')}"
    models = f"{len(leader.rivals) + 1} models{run.where('benchmark')}"
    if leader.withheld:
        return f"None of the {models} is named the winner: {leader.withheld.removesuffix('.')}"
    if level := leader.level_with:
        others = some_of([run.title(label) for label in level])
        return f"Of {models}, {name} has the best mean ({score}), but is not clearly better than {others}"
    return f"Of {models}, {name} {verb} best ({score})"
