"""Every public name has an example, and it runs. Examples see `np`, `pd` and their own package's public names."""

import doctest
from importlib import import_module
from operator import attrgetter

import numpy as np
import pandas as pd
import pytest

PACKAGES = [
    "testbed",
    "testbed.data",
    "testbed.estimators",
    "testbed.metrics",
    "testbed.models",
    "testbed.worlds",
    "testbed.testing",
]
METHODS = {
    "testbed.estimators": [
        "Estimator.estimate",
        "PointwiseEstimator.estimate",
        "PointwiseEstimator.weights",
        "PairwiseEstimator.estimate",
        "NonNegativeIPS.estimate",
        "EstimatedPropensity.estimate",
    ],
    "testbed.models": ["Model.fit", "Model.learn", "Fitted.chosen", "Fitted.recommend", "Fitted.save", "Fitted.scores"],
    "testbed.worlds": [
        "Exposure.theta",
        "Synthetic.build",
        "World.from_arrays",
        "World.gamma",
        "World.observe",
        "World.shape",
        "World.theta",
    ],
}
RETURNED = [
    *(
        f"results.Results{name}"
        for name in ("", ".problems", ".answer", ".findings", ".figure_names", ".figure", ".save")
    ),
    "changes.Changes",
]
PUBLIC = [(package, name) for package in PACKAGES for name in import_module(package).__all__ + METHODS.get(package, [])]


@pytest.mark.parametrize(("package", "name"), PUBLIC)
def test_the_example_runs(package, name, here, no_figures):
    module = import_module(package)
    names = {"__name__": "example", "np": np, "pd": pd} | {each: getattr(module, each) for each in module.__all__}
    docstring = attrgetter(name)(module).__doc__ or ""
    example = doctest.DocTestParser().get_doctest(docstring, names, f"{package}.{name}", None, 0)
    assert example.examples, f"Give {package}.{name} a docstring with an example."
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0
