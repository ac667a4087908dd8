"""What the report says of loops whose winner is known."""

import re

import numpy as np
import pytest
from helpers import assert_no_missing_figure, by_subject, run
from scipy import stats
from test_feedback_loop import OwnClicks

from testbed.models import Model
from testbed.report.outline import main_tables, score_tables
from testbed.worlds import World

WORLD = World.from_arrays(np.ones((30, 4)), np.tile([0.1, 0.4, 0.6, 0.9], (30, 1)))


class Scripted(Model):
    """Shows everyone the item that it is told to, in each round. Item −1 is any, and −2 breaks one replication."""

    uses_impressions = True
    plan: list[int]

    def learn(self, observed, seed):
        item = self.plan[int(observed.impressions.requests[0]) - 1]
        if item == -2 and seed.path[-1] == 1:
            raise ValueError("Broken.")
        return 1.0 * (np.arange(4) == item)


def race(mine, theirs, *others, **report):
    models = [Scripted(plan=mine, label="mine"), Scripted(plan=theirs, label="theirs"), *others]
    options = {"models": models, "rounds": len(mine), "slate": 1, "exploration": 0, "replications": 2}
    return run({"world": WORLD, "feedback": options, "report": {"focus": "mine"} | report})


@pytest.mark.parametrize(
    ("mine", "last", "total"),
    [
        ([3, 3, 3], ("better", "in every round", False), ("better", "+1.5")),
        ([0, 1, 3], ("better", "from round 3 on", True), ("better", "+0.2")),
        ([0, 0, 2], ("better", "from round 3 on", True), ("worse", "−0.4")),
        ([1, 2, 2], ("better", "from round 2 on", False), ("better", "+0.4")),
        ([2, 0, 0], ("worse", "from round 2 on", True), ("worse", "−0.4")),
        ([0, 0, 0], ("worse", "in every round", False), ("worse", "−0.9")),
        ([3, 0, 1], ("unclear", "from round 3 on", False), ("better", "+0.2")),
    ],
)
def test_who_earns_most_and_when_one_overtakes(mine, last, total):
    results = race(mine, [1, 1, 1], "oracle")
    in_all, by_round = (by_subject(results)[f"{name} against theirs"] for name in ("mine", "The loop of mine"))
    assert (by_round.verdict, by_round.where, "the other way" in by_round.note) == last
    assert (in_all.verdict, in_all.figure) == total
    assert f"is {total[0]} than theirs" in results.answer
    (table,) = score_tables(results._run)
    assert table.bold == {(int(total[0] == "worse"), 1)}


def test_equal_loops_have_no_winner_and_narrowing_has_a_direction():
    level = race([1, 2], [2, 1])
    assert ("not clearly different from theirs" in level.answer, score_tables(level._run)[0].bold) == (True, set())
    found = by_subject(race([-1, 3], [3, -1]))
    assert [
        (found[f"The slates of {each}"].verdict, found[f"The slates of {each}"].figure) for each in ("mine", "theirs")
    ] == [
        ("narrows", "−75%"),
        ("widens", "+75%"),
    ]


def test_a_model_with_a_failed_loop_gets_no_mean():
    with pytest.warns(UserWarning, match="Broken"):
        results = race([3, -2], [1, 1])
    assert (set(results.feedback.model), set(results.feedback_runs.model)) == ({"theirs"}, {"mine", "theirs"})


@pytest.mark.slow
def test_exploration_pays_only_for_a_model_that_learns_from_it(tmp_path):
    # Only a random slate can ever show the good item.
    world = World.from_arrays(np.tile([1, 1, 0], (200, 1)), np.tile([0.1, 0.2, 0.9], (200, 1)))
    rate = {"kind": "click_rate", "prior": 1e-3}
    options = {"models": [rate, {"kind": "scores", "path": np.tile([0.0, 0, 1], (200, 1))}], "slate": 1, "rounds": 5}
    sweep = {"feedback.exploration": [0, 0.1, 0.6]}
    results = run({"world": world, "sweep": sweep, "feedback": options, "report": {"settings": 1}}, out=tmp_path)
    assert {(each.name, each.rival, each.verdict) for each in results.findings if "random slates" in each.name} == {
        ("Click rate with 10% random slates", "itself with 0%", "better"),
        ("Click rate with 10% random slates", "itself with 60%", "better"),
        ("scores with 0% random slates", "itself with 10%", "better"),
        ("scores with 0% random slates", "itself with 60%", "better"),
    }
    assert (tmp_path / "feedback.csv").read_text().startswith("feedback.exploration,model,round,metric,mean,ci_low,ci")
    assert {"feedback", "feedback_sweep_1", "feedback_audit"} <= {path.stem for path in tmp_path.glob("figures/*.pdf")}


@pytest.mark.parametrize(("exploration", "averaged"), [(0.2, "unbiased"), (0, "biased")])
def test_the_audit_finds_pooling_biased_and_averaging_sound_where_there_is_support(exploration, averaged):
    options = {"models": [OwnClicks(label="greedy"), "random"], "slate": 1, "rounds": 3, "exploration": exploration}
    results = run({"world": {"users": 1500, "items": 5}, "worlds": 4, "feedback": options | {"replications": 1}})
    found = {each.subject: each for each in results.findings}
    assert found["IPS loss, averaged over a loop's rounds"].verdict == averaged
    # A policy that ignores the clicks gives pooling nothing to go wrong on.
    assert found["IPS loss, pooled over a loop's rounds"].value["biased_in"] == ["greedy"]
    assert found["Naive loss, averaged over a loop's rounds"].value["biased_in"] == ["greedy", "random"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "world",
    [{"users": 1, "items": 1}, {"users": 3, "items": 4, "exposure": {"kind": "uniform", "level": 0}}],
    ids=["one cell", "no first log"],
)
def test_degenerate_loops_are_reported_without_nan(world, tmp_path, svg_only):
    models = ["popularity", {"kind": "relmf", "rounds": 1, "trials": 1}, {"kind": "likelihood_mf", "trials": 1}]
    options = {"models": models, "rounds": 2, "slate": 1, "replications": 1}
    results = run({"world": world, "feedback": options}, out=tmp_path)
    assert results.problems == []
    assert_no_missing_figure(results)
    assert not re.search(r"\b(nan|inf)\b", re.sub(r'base64,[^"]*', "", (tmp_path / "report.html").read_text("utf-8")))


def test_a_margin_is_not_cut_short_where_its_interval_stops_at_one():
    options = {"models": ["random"], "slate": 1, "rounds": 1, "replications": 10}
    results = run({"world": {"users": 10, "items": 4}, "feedback": options})
    coverage = results.feedback_runs.query("metric == 'own_coverage'").value
    margin = stats.t.ppf(0.975, 9) * coverage.sem()
    assert coverage.mean() + margin > 1.01
    (table,) = score_tables(results._run)
    assert table.rows[0][table.header.index("Share of items it recommends")] == f"{coverage.mean():.0%} ± {margin:.1%}"


def test_the_replications_of_a_world_count_as_one_observation():
    options = {"models": ["popularity", "random"], "slate": 2, "rounds": 2, "replications": 3}
    results = run({"world": {"users": 30, "items": 10}, "worlds": 3, "feedback": options})
    by_world = results.feedback_runs.query("metric == 'clicks'").pivot_table("value", "world_index", "model", "sum") / 3
    total = results.feedback_totals.set_index("model").loc["popularity"]
    assert (total.ci_low, total.ci_high) == pytest.approx(
        stats.ttest_1samp(by_world.popularity, 0).confidence_interval()
    )
    gap = results.feedback_total_differences.query("model == 'popularity'")
    assert gap.p_value.item() == pytest.approx(stats.ttest_rel(by_world.popularity, by_world.random).pvalue)


def fixed_item(item, label):
    return {"kind": "scores", "path": np.tile(np.arange(4) == item, (30, 1)) * 1.0, "label": label}


@pytest.mark.parametrize(
    ("plan", "verdict", "figure"), [([3, 3], "better", "+0.6"), ([1, 1], "worse", "−0.4"), ([2, 2], "unclear", "0")]
)
def test_debiasing_is_set_against_the_best_model_that_corrects_nothing(plan, verdict, figure):
    models = [Scripted(plan=plan, label="mine"), fixed_item(0, "weak"), fixed_item(2, "strong")]
    options = {"models": models, "rounds": 2, "slate": 1, "exploration": 0, "replications": 2}
    found = run({"world": WORLD, "feedback": options}).findings[0]
    assert (found.subject, found.verdict, found.figure) == ("mine against strong", verdict, figure)
    assert "Only mine saw what was shown" in found.note


def test_each_debiased_model_races_a_baseline_that_saw_as_much():
    quick = {"rounds": 1, "trials": 1}
    shown_only = {"kind": "mf", "estimator": "shown_only", "label": "shown"}
    models = [each | quick for each in ({"kind": "naive_mf"}, {"kind": "relmf"}, {"kind": "likelihood_mf"}, shown_only)]
    options = {"models": models, "rounds": 1, "slate": 2, "replications": 2}
    results = run({"world": {"users": 20, "items": 10}, "feedback": options})
    races = {each.value["model"]: each.value["baseline"] for each in results.findings if "The loop of" in each.subject}
    assert races == {"relmf": "naive_mf", "likelihood_mf": "shown"}
    (table,) = score_tables(results._run)
    assert [row[0] for row in table.rows] == [
        "Naive MF",
        "Rel-MF (true θ)",
        "Likelihood MF (impressions)",
        "shown (impressions)",
    ]


def test_a_focus_whose_loops_failed_opens_the_answer():
    with pytest.warns(UserWarning, match="Broken"):
        assert "mine is not judged. One of its loops failed." in race([3, -2], [1, 1]).answer


@pytest.mark.parametrize("kind", ["mfdu", "joint_mf", "expomf"])
def test_a_model_that_works_out_the_exposure_is_debiased_and_random_slates_are_no_baseline(kind):
    options = {"models": [{"kind": kind, "rounds": 1, "tune": False}, "random"], "rounds": 1, "slate": 2}
    results = run({"world": {"users": 20, "items": 10}, "feedback": options | {"replications": 2}})
    assert results.feedback_fits.groupby("model").debiased.all().to_dict() == {kind: True, "random": False}
    assert "debiasing" not in main_tables(results._run)[0].caption


def test_the_share_of_repeated_clicks_follows_from_the_relevance_of_what_was_shown():
    shares = race([3, 3, 3], [1, 2, 3]).feedback_totals.set_index("model").eval("1 - first_clicks / clicks").to_dict()
    # The log that a loop starts from has shown every item once.
    first = {"mine": 0.1 * (1 - 0.1**3) / 2.7, "theirs": (0.4 * 0.6 + 0.6 * 0.4 + 0.9 * 0.1) / 1.9}
    assert shares == pytest.approx({label: 1 - share for label, share in first.items()}, abs=0.04)


def test_the_best_share_is_named_for_each_value_of_a_second_swept_key():
    world = World.from_arrays(np.tile([1, 1, 0, 0, 0], (200, 1)), np.tile([0.1, 0.5, 0.9, 0.01, 0.01], (200, 1)))
    options = {"models": [{"kind": "click_rate", "prior": 1e-3}], "slate": 1, "replications": 3}
    sweep = {"feedback.exploration": [0, 0.1], "feedback.rounds": [8, 6, 1]}
    results = run({"world": world, "sweep": sweep, "feedback": options})
    # One round leaves no time to use what exploring found.
    best = results.feedback_exploration.groupby("feedback.rounds").best.first()
    assert best.to_dict() == {1: 0, 6: 0.1, 8: 0.1}
    named = {each.name: each.where for each in results.findings if "random slates" in each.name}
    assert named["Click rate with 0% random slates"] == "where feedback rounds = 1"
    assert "rounds = 1" not in named["Click rate with 10% random slates"]
