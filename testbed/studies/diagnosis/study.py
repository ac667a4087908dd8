"""The study that a `from_log` world implies. It rests on the tables of the scenario's benchmark."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import bdtrc, chdtrc

from testbed.core.arrays import Array
from testbed.core.costs import Size
from testbed.core.finished import Run, Tables
from testbed.data.observed import item_clicks
from testbed.estimators.propensities import PopularityEstimate
from testbed.metrics.lists import gini
from testbed.protocols.source import Source
from testbed.studies.base import Estimate, Outputs, Study, Task
from testbed.studies.diagnosis.result import DiagnosisResult, diagnose
from testbed.studies.diagnosis.scenario import DRAW
from testbed.worlds.from_log import FromLog
from testbed.worlds.profile import top_tenth_share

ETAS = 0.5, 1.0
FLOORS = 0.0, 0.1, 0.3


class Diagnosis(Study):
    presenter = "testbed.studies.diagnosis.report.presenter:DiagnosisPresenter"
    csv_tables = ("diagnosis", "log", "log_weights", "log_fit")
    estimates = {"diagnosis": Estimate(("model",), "difference", verdict="effect")}
    has_section = False
    private_tables = ("log_notes",)
    pooled_keys = {"diagnosis": DRAW}

    @classmethod
    def applies_to(cls, source: Source) -> bool:
        return isinstance(source.origin, FromLog)

    def tasks(self, source: Source, size: Size) -> Iterator[Task]:
        yield Task(profile_log, (source,), size.one_pass, "log")

    @classmethod
    def summarise(cls, outputs: Outputs) -> Tables:
        tables = outputs.joined("log", "log_weights", "log_fit", "log_notes")
        diagnosis = diagnose(outputs.earlier | tables, outputs.swept)
        return tables | ({"diagnosis": diagnosis} if len(diagnosis) else {})

    @classmethod
    def result(cls, run: Run) -> DiagnosisResult | None:
        fitted = any(world["kind"] == FromLog.kind for world in run.sections("world").values())
        return DiagnosisResult(run) if fitted else None


def profile_log(source: Source) -> dict[str, pd.DataFrame]:
    recipe = source.origin
    world = source.world()
    assert isinstance(recipe, FromLog)
    observed, notes = recipe.read()
    counts = item_clicks(observed.clicks)
    simulated = np.diff(world.observe(world.seed, with_theta=False).clicks.indptr)
    summary = {
        "users": observed.shape[0],
        "items": observed.shape[1],
        "clicks": counts.sum(),
        "top_tenth_share": top_tenth_share(counts),
        "gini": gini(counts),
        "skew_p_value": _skew_p_value(counts, observed.shape[0]),
        "fitted_clicks": world.item_click_rates.sum() * world.users,
        "fitted_top_tenth_share": top_tenth_share(world.item_click_rates),
        "user_clicks_sd": np.diff(observed.clicks.indptr).std(),
        # As in the log, users without a click go unseen.
        "fitted_user_clicks_sd": simulated[simulated > 0].std(),
    }
    held_out_fit = recipe.click_model(world.seed).held_out_fit
    weights = []
    for eta in ETAS:
        for floor in FLOORS:
            weight = 1 / PopularityEstimate(eta=eta, floor=floor).from_counts(counts)
            per_click = np.repeat(weight, counts)
            effective = per_click.sum() ** 2 / (per_click @ per_click)
            row = {"eta": eta, "floor": floor, "median_weight": np.median(per_click), "largest_weight": weight.max()}
            weights.append(row | {"effective_clicks": effective, "effective_share": effective / counts.sum()})
    return {
        "log": pd.DataFrame([summary]),
        "log_weights": pd.DataFrame(weights),
        "log_fit": pd.DataFrame({"group": range(len(held_out_fit)), "log_likelihood": held_out_fit}),
        "log_notes": pd.DataFrame({"note": notes}),
    }


def _skew_p_value(counts: Array, users: int) -> float:
    """Test whether the items' clicks differ by more than they would if all items were alike."""
    if counts.var() == 0:
        return 1.0
    mean = counts.mean()
    rate = mean / users
    if counts.all():
        # A log lists only the items that were clicked, so on a sparse one their mean overstates the rate.
        rate = brentq(lambda rate: users * rate / bdtrc(0, users, rate) - mean, 1e-15, 1, xtol=1e-18)
    variance = mean * (1 + (users - 1) * rate - mean)
    return float(chdtrc(len(counts) - 1, len(counts) * counts.var() / variance))
