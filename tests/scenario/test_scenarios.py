"""Scenarios as people type them."""

import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from helpers import ROOT, TESTBED, command
from hypothesis import given, settings
from hypothesis import strategies as st

from testbed import InputError
from testbed.runs.plan import plan
from testbed.scenario.documents import parse
from testbed.scenario.sweep import load, parse_overrides


def study(text, *assignments):
    with Path("s.yaml").open("wb") as stream:
        stream.write(text.encode() if isinstance(text, str) else text)
    return load("s.yaml", parse_overrides(list(assignments)))


def test_forgiving_forms(here):
    text = (
        "\ufeffworld:\r\n  users: 1e3\r\n  items: 1_0\r\n  exposure: {kind: Log_Uniform, floor: 1e-5}\r\n"
        "audit: {losses: Log, estimators: [IPS, {kind: ips, propensity: true, label: 007}],\r\n"
        "  expect: {IPS: unbiased}}\r\n"
        "benchmark: {metrics: NDCG@10, models: [&a {kind: relmf, tune: {l2: 3}}, {<<: *a, label: b}]}\r\n"
        "metric_audit:\r\n"
    )
    scenario = study(text).points[0].scenario
    assert (scenario.name, scenario.source.shape(), scenario.world.exposure.floor) == ("s", (1000, 10), 1e-5)
    assert (scenario.audit.losses, scenario.audit.expect) == (["log"], {"ips": "unbiased"})
    assert (scenario.audit.estimators[1].name, scenario.audit.estimators[1].propensity.kind) == ("007", "true")
    assert (str(scenario.benchmark.metrics[0]), scenario.benchmark.models[1].tune) == ("ndcg@10", {"l2": [3]})
    assert scenario.metric_audit.replications == 2000


def test_paths_with_spaces_accents_and_home(here, monkeypatch):
    (here / "mes données").mkdir()
    (here / "mes données/é t.csv").write_text("0.5,1\n")
    monkeypatch.setenv("HOME", str(here))
    assert study("world: {kind: arrays, theta: mes données/é t.csv, gamma: ~/mes données/é t.csv}").points[
        0
    ].scenario.source.shape() == (1, 2)
    assert load({"world": {"kind": "arrays", "theta": "é t.csv", "gamma": "é t.csv"}}, data_dir="~/mes données").points


def test_sweeps_and_overrides_reach_into_names_lists_and_defaults(here):
    text = """
world: {exposure: uniform}
audit: {estimators: [ips, wmf, {kind: clipped_ips, label: clip_0.1}]}
benchmark:
sweep:
  world.exposure.level: [0.1, 0.2]
  audit.estimators.clip_0.1.floor: [0.3, 0.4]
  seed: [1, 2]
"""
    points = study(text, "audit.estimators[1].weight=9", "benchmark.models.relmf.factors=3", "seed=5").points
    assert [tuple(point.values.values()) for point in points] == [(0.1, 0.3), (0.1, 0.4), (0.2, 0.3), (0.2, 0.4)]
    last = points[-1].scenario
    assert (last.world.exposure.level, last.audit.estimators[2].floor, last.audit.estimators[1].weight) == (0.2, 0.4, 9)
    assert (last.seed, last.benchmark.models[-1].factors) == (5, 3)


def test_a_swept_part_keeps_swept_and_overridden_options(here):
    text = "sweep: {world.exposure.power: [0, 1], world.exposure: [popularity, correlated]}"
    exposures = [point.scenario.world.exposure for point in study(text, "world.exposure.level=0.5").points]
    assert {(each.kind, each.power, each.level) for each in exposures} == {
        (kind, power, 0.5) for kind in ("popularity", "correlated") for power in (0, 1)
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "s.yaml is empty"),
        ("# only a comment\n", "s.yaml is empty"),
        ("- a\n", "has no 'key: value' entries"),
        ("seed: 1\nwrold: {}", "line 2: wrold: Unknown key. Did you mean 'world'"),
        (
            "audit:\n  estimators:\n    - ips\n    - cliped_ips",
            r"line 4: audit.estimators\[1\]: .*Did you mean 'clipped_ips'",
        ),
        ("audit:\n  estimators:\n    kind: wmf\n    wieght: 2", "line 4: .*Did you mean 'weight'"),
        ("audit: {estimators: {kind: naive, propensity: popularity}}", "propensity: Unknown key"),
        ("audit: {estimators: 'ips, naive'}", "Put a list in brackets"),
        ("world: {users:20}", "Put a space after the colon"),
        ("world: {theta: a.csv}", "It belongs to `kind: arrays`"),
        ("seed: 1\nseed: 2", "line 2: 'seed' is already given on line 1"),
        ("audit:\n  estimators:\n  - ips\n  - {kind: ips}", "line 4: .*'ips' is listed twice"),
        ("world:\n\tusers: 5", "line 2: a tab"),
        ("world: {users: [1, 2}", "line 1: .*brackets"),
        ("world: {users: true}", "users: Expected a number, not true"),
        ("world: {users: 2.5}", "users: .*integer"),
        ("world:\n  exposure: {kind: uniform, level: 1.5}", "line 2: .*less than or equal to 1, but got 1.5"),
        ("world: {exposure: {power: .nan}}", "power: .*finite"),
        ("world: {kind: arrays, theta: wide.csv, gamma: tall.csv}", "wide.csv is 1 × 2, but tall.csv is 2 × 1"),
        ("world: {kind: arrays, theta: no.csv, gamma: tall.csv}", "line 1: world.theta: There is no file"),
        (
            "world: {users: 1, items: 2}\naudit: {predictions: {kind: file, path: wide.csv}}",
            "line 2: .*row 1, column 2: .*infinite",
        ),
        ("world: {users: 1, items: 1}\naudit: {estimators: bpr}", "at least two items"),
        ("world: {items: 5, exposure: slates}", "A slate of 10"),
        ("world: {click_noise: {relevant: 0.1, irrelevant: 0.5}}", "must be above"),
        ("audit:\n  expect: {isp: unbiased}", "line 2: .*No estimator has this label. Did you mean 'ips'"),
        ("seed: 0\nsweep:\n  world.exposure.pwer: [1, 2]", "line 3: sweep.world.exposure.pwer: .*Did you mean 'power'"),
        ("seed: 0\nsweep:\n  wrld.users: [1, 2]", "line 3: .*Did you mean 'world'"),
        ("sweep:\n  world.users:\n  - 5\n  - -1", "line 4: sweep.world.users: .*but got -1"),
        ("audit:\nsweep: {audit.estimators.wmg.weight: [1, 2]}", "line 2: .*Did you mean 'wmf'"),
        ("audit:\nsweep: {audit.estimators.wmf.weight: [1], audit.estimators.1.weight: [2]}", "the same option"),
        ("sweep: {audit.alpha: [0.1]}", "no `audit` section"),
        ("sweep: {seed: []}", "at least one value"),
        ("sweep: {seed: [1, 1.0]}", "listed twice"),
        ("sweep: {world: {users: 30}}", "with dots"),
        ("benchmark: {metrics: ndcg}", "needs a cut-off"),
        ("benchmark: {models: {kind: relmf, tune: {factor: [1]}}}", "Did you mean 'factors'"),
        ("benchmark: {models: {kind: relmf, tune: {l2: [1, -1]}}}", "tune.l2: .*greater than 0"),
        ("benchmark: {models: {kind: relmf, l2: 5, tune: {l2: [1]}}}", "also under `tune`"),
        ("benchmark: {models: {kind: relmf, loss: log, link: identity}}", "log loss needs"),
        ("name: !!python/object/apply:os.getcwd []", "tag .* is not allowed"),
        (b"name: caf\xe9", "line 1: this is not UTF-8"),
    ],
)
def test_one_mistake_gets_one_message(here, text, message):
    (here / "wide.csv").write_text("0.5,1\n")
    (here / "tall.csv").write_text("0.5\n1\n")
    with pytest.raises(InputError, match=message) as raised:
        study(text)
    assert str(raised.value).startswith("s.yaml")
    assert "\n" not in str(raised.value)


def test_all_mistakes_are_listed_at_once_and_earlier_results_are_untouched(here, no_figures):
    (here / "s.yaml").write_text("world: {users: 3, items: 3}")
    assert command("run", "s.yaml", "--jobs", 1).exit_code == 0
    before = {path: path.read_bytes() for path in here.glob("reports/**/*") if path.is_file()}
    (here / "s.yaml").write_text(
        "sed: 1\nworld: {users: 0}\nworld: {}\naudit:\n  losses: lg\n  expect: {x: biased}\nsweep: {seed: []}"
    )
    result = command("run", "s.yaml", "--set", "benchmark.replications=no")
    assert result.exit_code == 2
    places = [line.partition(": ")[0] for line in result.stderr.splitlines()]
    assert places == ["--set benchmark.replications", *(f"s.yaml, line {line}" for line in (1, 2, 3, 5, 6, 7))]
    assert before == {path: path.read_bytes() for path in here.glob("reports/**/*") if path.is_file()}


BOMB = "a0: &a0 [x, x, x, x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 25))
HUNDRED = list(range(1, 101))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit -v")
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BOMB, "aliases expand past"),
        ("a: &a [*a]", "aliases expand past"),
        ("a: " + "[" * 50_000, "nested over"),
        ("#" * 300_000, "the limit for a scenario"),
        (f"sweep: {{seed: {HUNDRED}, world.users: {HUNDRED}, world.items: {HUNDRED}}}", "the limit is 5,000"),
        ("world: {users: 1e7, items: 1e6}", "The limit is"),
        ("world: {users: 1e5, items: 1e4}\nbenchmark: {models: oracle}", "GB are available"),
    ],
    ids=["aliases", "cycle", "nesting", "size", "points", "cells", "memory"],
)
def test_past_a_limit_it_refuses_within_two_gigabytes(here, text, message):
    (here / "s.yaml").write_text(text)
    capped = ["bash", "-c", 'ulimit -v 2000000; exec "$0" run s.yaml', TESTBED]
    result = subprocess.run(capped, capture_output=True, text=True, timeout=120)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr
    assert not (here / "reports").exists()


VOCABULARY = """name seed world data sweep audit metric_audit benchmark kind label users items exposure relevance power
estimators models metrics losses expect tune l2 propensity ips relmf slates arrays theta train ndcg@5 world.users
audit.estimators.0.floor benchmark.models.relmf.tune.l2 click_noise a:b"""
WORDS = st.sampled_from(VOCABULARY.split())
SCALARS = WORDS | st.none() | st.booleans() | st.integers(-2, 50) | st.floats() | st.text(max_size=4)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3), max_leaves=8
)
SYNTAX = st.lists(
    WORDS | st.sampled_from([*":[]{},-&*!|>'\"#%?\t\n\n ~1\x07", ": ", ": ", "\n  ", "<<", "---", "!!int ", "0x"])
)


@settings(max_examples=500)
@given(st.dictionaries(WORDS, VALUES, max_size=3).map(json.dumps) | SYNTAX.map("".join))
def test_any_scenario_gives_a_plan_or_our_own_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "generated.yaml"
    path.write_text(text, "utf-8")
    try:
        assert plan(load(path))
    except InputError as error:
        assert "generated.yaml" in str(error)


def test_the_json_schema_accepts_every_shipped_scenario_and_no_misspelling():
    schema = json.loads(command("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    validate = jsonschema.Draft202012Validator(schema).validate
    for path in [*ROOT.glob("scenarios/*.yaml"), ROOT / "testbed/scenario/starter.yaml"]:
        validate(parse(path.read_text("utf-8"), path.name).content)
    for wrong in (
        {"wrold": {}},
        {"audit": {"estimators": ["isp"]}},
        {"world": {"exposure": {"kind": "uniform", "level": 2}}},
    ):
        with pytest.raises(jsonschema.ValidationError):
            validate(wrong)
