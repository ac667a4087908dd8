"""A sweep's answer is a condition. It is read back here, and must pick out exactly its points."""

import re
from itertools import product

import numpy as np
import pytest
from helpers import ROOT, run, verdicts

from testbed.core.finished import Run
from testbed.core.given import Given, alternatives
from testbed.display.conditions import conditions, where
from testbed.estimators import DR

GRID = {"scale": [2, 0.5, 1, 4], "shift": [-1, 0, 1], "tail": ["mild", "steep"]}
POINTS = [dict(zip(GRID, values, strict=True)) for values in product(*GRID.values())]
RUN = Run({}, {"points": [{"values": values} for values in POINTS]})


def meeting(condition):
    return [index for index, values in enumerate(POINTS) if condition(**values)]


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        (lambda scale, shift, tail: True, ""),
        (lambda scale, shift, tail: scale == 1 or shift == 0, "where shift = 0 or scale = 1"),
        (lambda scale, shift, tail: scale < 4 and tail == "mild", "where scale = 0.5 to 2 and tail = mild"),
        (lambda scale, shift, tail: scale != 1, "where scale = 0.5, 2 or 4"),
    ],
)
def test_a_condition_in_words(condition, words):
    assert where(RUN, meeting(condition)) == words


def read_back(words):
    def holds(limit, values):
        key, _, allowed = limit.partition(" = ")
        if " to " in allowed:
            low, high = map(float, allowed.split(" to "))
            return low <= values[key] <= high
        return str(values[key]) in re.split(", | or ", allowed)

    boxes = re.split(r", or where | or (?=\w+ =)", words.partition("where ")[2])
    inside = meeting(lambda **values: any(all(holds(each, values) for each in box.split(" and ")) for box in boxes))
    return set(range(len(POINTS))) - set(inside) if words.startswith("except") else set(inside)


def test_any_set_of_points_is_described_exactly_or_counted():
    generator = np.random.default_rng(0)
    forms = set()
    for size in [*range(1, len(POINTS))] * 8:
        points = set(generator.choice(len(POINTS), size, replace=False).tolist())
        words = where(RUN, points)
        forms.add(words.split()[0])
        if words.startswith("in "):
            assert words.startswith(f"in {size} of 24 settings")
            assert read_back(words.removesuffix(")")) < points
        else:
            assert read_back(words) == points
    assert forms == {"where", "except", "in"}


def test_elsewhere_is_said_only_if_every_point_has_an_outcome():
    points = {"bad": meeting(lambda shift, **_: shift != 0), "good": meeting(lambda shift, **_: shift == 0)}
    assert list(conditions(RUN, points).items()) == [("good", "where shift = 0"), ("bad", "elsewhere")]
    del points["bad"][0]
    assert "elsewhere" not in conditions(RUN, points).values()


def test_an_imputation_that_is_shifted_is_not_called_the_true_relevance():
    def privileges(**options):
        return DR(imputation={"kind": "noisy_truth"} | options).needs().given.privileges

    both = [privileges(noise=0), privileges(noise=0, shift=1)]
    assert both == [Given.TRUE_THETA | Given.TRUE_GAMMA, Given.TRUE_THETA | Given.DISTORTED_GAMMA]
    assert privileges() == both[1]
    assert all(each.is_reference for each in both)
    assert alternatives([*both, Given.NOTHING]) == ["true θ and true or distorted γ"]


@pytest.mark.parametrize(("scale", "condition"), [(1, "DR propensity scale = 1 or "), (1.4, "")])
def test_dr_is_unbiased_where_either_input_is_right_and_the_map_leads(scale, condition):
    overrides = {"world.users": 300, "world.items": 30, "audit.margin": 0.05, "audit.replications": 400}
    overrides |= {"sweep.audit.estimators.dr.propensity.scale": [0.5, scale]}
    overrides |= {"sweep.audit.estimators.dr.imputation.shift": [-2, 0, 2]}
    results = run(ROOT / "scenarios/doubly_robust.yaml", overrides=overrides)
    found = verdicts(results, "DR")
    assert (found["unbiased"], found["biased"]) == (f"where {condition}DR imputation shift = 0", "elsewhere")
    assert results.figure_names[0] == "bias_map"


def test_the_smallest_error_is_a_condition_too():
    audit = {"losses": "squared", "predictions": {"kind": "constant", "value": 0.25}, "estimators": ["naive", "ips"]}
    world = {"items": 50, "exposure": {"power": 1.5}}
    results = run({"world": world, "sweep": {"world.users": [2, 2000]}, "audit": audit | {"replications": 20}})
    winners = {each.subject: each.where for each in results.findings if each.verdict == "most accurate"}
    assert winners == {"IPS": "where users = 2000", "Naive": "where users = 2"}
    # Two settings make no curve.
    assert results.figure_names[0] == "distributions"


def test_a_tie_for_the_highest_score_is_no_win():
    models = ["popularity", {"kind": "popularity", "label": "twin"}, "random"]
    benchmark = {"replications": 2, "models": models, "metrics": "dcg@5"}
    scenario = {"world": {"items": 20, "exposure": {"power": 0}}, "sweep": {"world.users": [90, 99]}}
    assert verdicts(run(scenario | {"benchmark": benchmark}), "Popularity against twin") == {"unclear": ""}


def test_a_bias_within_the_margin_is_not_called_undecided():
    estimator = {"kind": "ips", "propensity": {"kind": "distorted", "scale": 1}}
    audit = {"estimators": [estimator], "margin": 0.05, "replications": 400}
    sweep = {"audit.estimators.ips.propensity.scale": [1.00001, 3]}
    results = run({"world": {"users": 300, "items": 30}, "audit": audit, "sweep": sweep})
    assert verdicts(results, "IPS")["biased for other predictions"] == "where IPS propensity scale = 1.00001"
