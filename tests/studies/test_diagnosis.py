"""Diagnoses of logs from worlds whose answer is known. test_diagnosis_conclusions.py has the rules and the wording."""

import numpy as np
import pandas as pd
import pytest
from helpers import command, run, triples

from testbed.studies.diagnosis.scenario import BASELINE, PRACTICAL, SHARE, scenario_for
from testbed.worlds import Synthetic
from testbed.worlds.from_log import FromLog

TASTE_ONLY = {"rank": 3, "quality": 0, "spread": 2.5, "mean": 0.4}
# A log without a clear skew gets no diagnosis.
SMALL_AND_SKEWED = Synthetic(users=80, items=20, exposure={"power": 1})


def log_of(world):
    return triples(world.observe(99).clicks.toarray())[["user", "item"]]


def test_hypotheses_match_the_log_alike_and_divide_it_differently():
    log = log_of(Synthetic(users=300, items=60).build())
    counts = log.item.value_counts().sort_index()
    for share in 0, 0.5, 1:
        world = FromLog(log=log, exposure_share=share).build()
        theta, gamma = world.theta(), world.gamma()
        assert 0 < (theta * gamma).min() <= max(theta.max(), gamma.max()) <= 1
        assert np.std(((theta * gamma).sum(axis=0) - counts) / np.sqrt(counts)) < 1.3
        assert np.polyfit(np.log(counts + 0.5), np.log(theta.mean(axis=0)), 1)[0] == pytest.approx(share, abs=0.03)


@pytest.mark.parametrize("activity", [0, 0.3])
def test_simulated_logs_have_the_real_spread_of_users_clicks(activity):
    exposure = {"kind": "popularity_activity", "activity": activity, "power": 0.3}
    log = log_of(Synthetic(users=500, items=60, relevance=TASTE_ONLY, exposure=exposure).build())
    simulated = FromLog(log=log, exposure_share=1).build().observe().clicks.sum(axis=1)
    assert simulated.std() == pytest.approx(log.user.value_counts().std(), rel=0.15)


def test_draws_are_different_worlds():
    log = log_of(Synthetic(users=40, items=20).build())
    first, second = (FromLog(log=log, draw=draw).build().gamma() for draw in (0, 1))
    assert np.abs(first - second).mean() > 0.02


@pytest.mark.slow
def test_a_true_gain_from_ips_is_found():
    truth = {"users": 1000, "items": 40, "relevance": TASTE_ONLY}
    scenario = scenario_for("log", {"log": log_of(Synthetic(**truth).build())}) | {"audit": False}
    del scenario["benchmark"]["models"][-1]
    # The draws vary with the processor, and a lone hypothesis has no neighbours to pool its variance with.
    overrides = {f"sweep.{SHARE}": [1], "sweep.world.draw": list(range(6))}
    reported = run(scenario, overrides=overrides).diagnosis.set_index("model").loc["IPS unclipped"]
    benchmark = scenario["benchmark"] | {"replications": 4, "models": scenario["benchmark"]["models"][:2]}
    gain = run({"world": truth, "benchmark": benchmark}).differences.query("baseline == 'naive_mf'").difference.iloc[0]
    assert gain > 0.01
    assert reported.verdict == "better"
    assert reported.range_low <= gain <= reported.range_high


def test_saturation_contradicts_a_hypothesis_without_exposure():
    log = log_of(Synthetic(users=1000, items=40, relevance=TASTE_ONLY).build())
    fits = run({"world": {"kind": "from_log", "log": log}, "sweep": {SHARE: [0, 1]}, "audit": False}).log_fit
    by_share = fits.groupby(SHARE).log_likelihood.sum()
    assert by_share[1] > by_share[0] + 10


@pytest.mark.slow
def test_the_command_writes_a_scenario_that_repeats_it(here, no_figures):
    log = log_of(SMALL_AND_SKEWED.build())
    log.rename(columns={"user": "who"}).to_csv("log.csv", index=False)
    small = "--set", f"sweep.{SHARE}=[0, 1]", "--set", "sweep.world.draw=[0, 1]", "--set", "audit=false", "--jobs", 1
    result = command("diagnose", "log.csv", "--column", "user=who", "--out", "out", *small)
    assert (result.exit_code, "effective sample" in result.stdout) == (0, True)
    assert ("the true θ is the simulated one" in " ".join(result.stdout.split()), "logged" in result.stdout) == (
        True,
        False,
    )
    again = run(here / "out/diagnosis.yaml")
    assert list(again.diagnosis.difference) == pytest.approx(list(pd.read_csv("out/diagnosis.csv").difference))
    weights = np.sqrt(log.item.value_counts().max() / log.item.map(log.item.value_counts()))
    assert again.log_weights.effective_clicks[0] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())


def test_a_scenario_without_draws_gets_a_diagnosis_for_each_value_of_a_second_key():
    models = [{"kind": "popularity", "label": label} for label in (BASELINE, *PRACTICAL)]
    scenario = {
        "world": {"kind": "from_log", "log": log_of(SMALL_AND_SKEWED.build())},
        "sweep": {SHARE: [0, 1], "world.no_support": [0, 0.5]},
        "benchmark": {"replications": 2, "metrics": "ndcg@10", "models": models},
    }
    diagnosis = run(scenario).diagnosis
    assert diagnosis.groupby("world.no_support").size().to_dict() == {0: 6, 0.5: 6}
    # The models are all the same, so any width would be padding.
    assert set(diagnosis.range_low) == set(diagnosis.range_high) == {0}
