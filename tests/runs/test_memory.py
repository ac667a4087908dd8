"""The memory that a run may use, and what it is predicted to need."""

import pytest

from testbed.runs import memory
from testbed.runs.plan import allocate, plan
from testbed.scenario.sweep import load


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": 5000}),
        ("0::/job/step", {"job/memory.max": 9000, "job/step/memory.max": 5000}),
        ("0::/job/step", {"job/memory.max": 5000, "job/step/memory.max": "max", "other/memory.max": 1}),
        ("4:memory:/job/step\n3:cpu:/other\n0::/", {"memory/job/memory.limit_in_bytes": 5000}),
        ("4:memory:/docker/hidden", {"memory/memory.limit_in_bytes": 5000}),
    ],
)
def test_the_guard_sees_the_limits_of_its_own_cgroup_and_those_above(tmp_path, monkeypatch, groups, files):
    for name, content in (files | {"own": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    assert memory.available_memory() == 5000
    (tmp_path / "own").unlink()
    assert memory.available_memory() > 1e6


def test_a_tuned_number_of_factors_is_predicted_by_its_largest(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 1e12)
    model = {"kind": "wmf", "l2": 1, "rounds": 1, "tune": {"factors": [4, 2000]}}
    scenario = {"world": {"users": 100_000, "items": 20}, "benchmark": {"replications": 1, "models": model}}
    measured_peak = 2.93e9
    assert measured_peak / 2 < allocate(plan(load(scenario)), 1).memory < measured_peak * 2


def test_a_long_loop_needs_memory_for_its_distinct_rows_alone(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 1e12)
    feedback = {"rounds": 1000, "slate": 100, "replications": 1, "models": "click_rate"}
    scenario = {"world": {"users": 200, "items": 200}, "feedback": feedback}
    measured_peak = 0.42e9
    assert measured_peak / 2 < allocate(plan(load(scenario)), 1).memory < measured_peak * 2
