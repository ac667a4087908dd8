"""Literal, slow formulas to test against, and small builders."""

import os
import re
import shutil
import sys
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from typer.testing import CliRunner

import testbed
from testbed.cli import app
from testbed.core.seeds import Seed
from testbed.display.numbers import MISSING
from testbed.studies.audit.losses.routes import audit_losses
from testbed.studies.audit.losses.study import Audit
from testbed.studies.audit.verdicts.summary import summarise

ROOT = Path(__file__).parents[1]
TESTBED = str(Path(sys.executable).with_name("testbed"))


@st.composite
def cases(draw, min_items=1):
    """θ, γ and a prediction, small enough to enumerate."""
    shape = draw(st.sampled_from([shape for shape in [(1, 1), (1, 2), (1, 3), (2, 2)] if shape[1] >= min_items]))
    bounds = (0.001, 1), (0, 1), (0.01, 0.99)
    return tuple(
        draw(arrays(float, shape, elements=st.floats(*own, allow_subnormal=False), fill=st.nothing())) for own in bounds
    )


def deltas(loss, r):
    return (-np.log(r), -np.log(1 - r)) if loss == "log" else ((1 - r) ** 2, r**2)


def enumerate_moments(statistic, theta, gamma, confounding=1, noise=(1, 0)):
    """Mean and variance of statistic(clicks) over every outcome of relevance, exposure and click."""
    per_cell = []
    for seen_if_relevant, relevance in zip(theta.flat, gamma.flat, strict=True):
        outcomes = []
        for relevant, exposed, tempted in product((0, 1), repeat=3):
            seen = seen_if_relevant if relevant else seen_if_relevant / confounding
            chances = zip((relevant, exposed, tempted), (relevance, seen, noise[1 - relevant]), strict=True)
            if chance := np.prod([p if happened else 1 - p for happened, p in chances]):
                outcomes.append((exposed * tempted, chance))
        per_cell.append([(click, sum(p for y, p in outcomes if y == click)) for click in {y for y, _ in outcomes}])
    values, weights = [], []
    for outcome in product(*per_cell):
        values.append(statistic(np.reshape([float(click) for click, _ in outcome], theta.shape)))
        weights.append(np.prod([chance for _, chance in outcome]))
    mean = np.dot(weights, values)
    return mean, np.dot(weights, (np.array(values) - mean) ** 2)


def audit(world, estimators, prediction="random", seed=0, **options):
    """The audit table, indexed by estimator, and the raw draws."""
    prediction = {"kind": "file", "path": prediction} if isinstance(prediction, np.ndarray) else prediction
    options = Audit(estimators=estimators, predictions=prediction, **{"replications": 2, "losses": "log"} | options)
    found = audit_losses(world, options, Seed(seed))
    tables = {name: table.assign(point=0) for name, table in found.items()}
    table = summarise(
        [(tables["audit_facts"], tables["audit_draws"])], ["prediction", "loss", "estimator"], {0: options}
    )
    return table.set_index("estimator"), tables["audit_draws"]


def run(scenario, **options):
    return testbed.run(scenario, **{"jobs": 1} | options)


def by_subject(results):
    """The first finding on each subject."""
    return {finding.subject: finding for finding in reversed(results.findings)}


def verdicts(results, subject):
    """A subject's verdicts, each with the settings where it holds."""
    return {finding.verdict: finding.where for finding in results.findings if finding.subject == subject}


def command(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def without_workers():
    """With --jobs 1 a plug-in then runs in this process, which spares seconds of imports."""
    return mock.patch("testbed.runs.execute.worth_isolating", return_value=False)


def assert_same_tables(left, right):
    assert set(left) == set(right)
    for name in left:
        pd.testing.assert_frame_equal(left[name], right[name], check_exact=True, obj=name)


def rating_matrices(users=40, items=30, seed=0):
    """Self-selected training ratings and random test ratings, 0 for none, with tastes in common."""
    generator = np.random.default_rng(seed)
    taste = generator.normal(size=(users, 2)) @ generator.normal(size=(2, items))
    stars = np.clip(np.round(3 + taste), 1, 5).astype(int)
    rated = generator.random((users, items)) < 0.2 + 0.6 * np.arange(1, items + 1) ** -0.5
    return stars * rated, stars * (generator.random((users, items)) < 0.4)


def triples(matrix, first_id=0):
    users, items = np.nonzero(matrix)
    return pd.DataFrame({"user": users + first_id, "item": items + first_id, "rating": matrix[users, items]})


def require_program(*names):
    """The path of the first that is installed. In CI a missing one fails the test, and elsewhere skips it."""
    found = next(filter(None, map(shutil.which, names)), None)
    if not found and not os.environ.get("CI"):
        pytest.skip(f"{names[0]} is not on PATH.")
    assert found, f"{names[0]} is not on PATH."
    return found


def case(*values, needs_torch, **options):
    """One case of a parametrised test, marked if it needs PyTorch."""
    return pytest.param(*values, marks=[pytest.mark.torch] if needs_torch else [], **options)


def assert_no_missing_figure(results):
    """A NaN prints as a dash. A table may have one, but a sentence that quotes it says nothing."""
    for sentence in results.answer, *(finding.text for finding in results.findings):
        assert MISSING not in sentence, sentence
        assert not re.search(r"\b(nan|inf)\b", sentence), sentence
