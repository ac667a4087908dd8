"""A chart along a swept key draws what was measured."""

import pandas as pd
import pytest
from matplotlib.figure import Figure

from testbed.core.finished import Run
from testbed.display.sweeps import Along


def lines_along(values):
    scenario = {"benchmark": {"models": ["a", "b"]}}
    run = Run({}, {"points": [{"values": {"key": value}, "scenario": scenario} for value in values]})
    rows = pd.DataFrame([{"key": value, "model": model, "mean": 1.0} for value in values for model in "ab"])
    axes = Figure().subplots()
    Along(run, "key").draw(axes, rows, "model", "mean")
    return axes.lines


@pytest.mark.parametrize("values", [[0.9, 0.3], ["true", "false"], ["x", "y", "z"]])
def test_two_settings_and_choices_are_not_joined_and_equal_values_do_not_hide_each_other(values):
    first, second = lines_along(values)
    assert {first.get_linestyle(), second.get_linestyle()} == {"None"}
    assert (first.get_xdata() < second.get_xdata()).all()
    assert list(first.get_xdata().round()) == list(second.get_xdata().round()) == list(range(len(values)))


def test_three_numbers_make_a_curve_at_their_own_places():
    first, _ = lines_along([3, 1, 2])
    assert (first.get_linestyle(), list(first.get_xdata())) == ("-", [1, 2, 3])
