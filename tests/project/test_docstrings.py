"""Every public name has an example, and it runs. Examples see `np`, `pd` and their own package's public names."""

import doctest
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, case

from tools import api_page

PACKAGES = [package for package in api_page.PACKAGES if package != "testbed.torch" or find_spec("torch")]
PUBLIC = [
    case(
        package,
        name,
        found,
        needs_torch=package == "testbed.torch" or getattr(found, "_packages", ()),
        id=f"{package}.{name}",
    )
    for package in PACKAGES
    for name, found in api_page.public(package)
]


@pytest.mark.parametrize(("package", "name", "found"), PUBLIC)
def test_the_example_runs(package, name, found, here, no_figures):
    module = import_module(package)
    names = {"__name__": "example", "np": np, "pd": pd} | {each: getattr(module, each) for each in module.__all__}
    example = doctest.DocTestParser().get_doctest(found.__doc__ or "", names, f"{package}.{name}", None, 0)
    assert example.examples, f"Give {package}.{name} a docstring with an example."
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0


@pytest.mark.torch
def test_the_api_page_is_true_to_the_docstrings():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    assert text == api_page.markdown(), "run `make reference`"
    assert all(f"`{name}" in text for name in ("Model.learn", "Fitted.save", "World.from_arrays", "Results.figure("))
