import numpy as np
import pandas as pd
import pytest
from helpers import command, run, triples

from testbed.diagnosis.conclusion import IDEAL, PRACTICAL, conclude, scenario_for
from testbed.diagnosis.readings import FromLog
from testbed.worlds import Synthetic


def log_of(world):
    return triples(world.observe(99).clicks.toarray())[["user", "item"]]


def test_readings_match_the_log_alike_and_divide_it_differently():
    log = log_of(Synthetic(users=300, items=60).build())
    worlds = [FromLog(log=log, exposure_share=share).build() for share in (0, 0.5, 1)]
    chances = [world.theta() * world.gamma() for world in worlds]
    assert np.allclose(chances[0], chances[1])
    assert np.allclose(chances[0], chances[2])
    assert chances[0].sum(axis=0) == pytest.approx(log.item.value_counts().sort_index(), rel=0.02)
    assert all(0 < world.gamma().min() <= world.gamma().max() <= 1 for world in worlds)
    exposure, quality = (
        [np.log(getattr(world, name)().mean(axis=0)).std() for world in worlds] for name in ("theta", "gamma")
    )
    assert exposure[0] < 0.01 < exposure[1] < exposure[2]
    assert quality[2] < 0.8 * quality[1] < 0.8 * quality[0]


@pytest.mark.parametrize("exposure", [{"kind": "uniform", "level": 0.3}, {"power": 0.5}], ids=["uniform", "long tail"])
def test_the_true_worlds_outcome_lies_within_the_reported_range(exposure):
    truth = {"users": 300, "items": 80, "exposure": exposure}
    scenario = scenario_for("log", {"log": log_of(Synthetic(**truth).build())}) | {"audit": False}
    reported = run(
        scenario, overrides={"benchmark.replications": 3, "sweep.world.exposure_share": [0, 0.5, 1]}
    ).diagnosis
    gains = run({"world": truth, "benchmark": scenario["benchmark"] | {"replications": 10}}).differences
    gains = gains.query("baseline == 'naive_mf' and slice == 'all'").set_index("model").difference
    for labels in list(PRACTICAL), [IDEAL]:
        rows = reported[reported.model.isin(labels)]
        assert rows.range_low.min() <= gains[labels].min() <= gains[labels].max() <= rows.range_high.max()


@pytest.mark.parametrize(
    ("readings", "conclusion"),
    [
        ([(0.0, 0.002, "no clear effect"), (0.05, 0.01, "helps")], "use IPS"),
        ([(-0.05, 0.01, "hurts"), (0.05, 0.01, "helps")], "the log cannot tell"),
        ([(-0.05, 0.01, "hurts"), (0.0, 0.1, "no clear effect")], "the log cannot tell"),
        ([(0.012, 0.007, "no clear effect")] * 2, "the log cannot tell"),
        ([(-0.05, 0.01, "hurts"), (0.0, 0.01, "no clear effect")], "do not use IPS"),
    ],
)
def test_conclusions(readings, conclusion):
    rows = pd.DataFrame(readings, columns=["difference", "margin", "effect"]).assign(model="IPS")
    assert (
        conclude(rows.assign(ci_low=rows.difference - rows.margin, ci_high=rows.difference + rows.margin)) == conclusion
    )


def test_the_command_writes_a_scenario_that_repeats_it(here):
    log = log_of(Synthetic(users=40, items=20).build())
    log.rename(columns={"user": "who"}).to_csv("log.csv", index=False)
    small = "--set", "sweep.world.exposure_share=[0, 1]", "--set", "benchmark.replications=2", "--jobs", 1
    result = command("diagnose", "log.csv", "--column", "user=who", "--out", "out", *small)
    assert (result.exit_code, "effective sample" in result.stdout) == (0, True)
    again = run(here / "out/diagnosis.yaml")
    assert list(again.diagnosis.difference) == pytest.approx(list(pd.read_csv("out/diagnosis.csv").difference))
    weights = np.sqrt(log.item.value_counts().max() / log.item.map(log.item.value_counts()))
    assert again.log_weights.effective_clicks[0] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
