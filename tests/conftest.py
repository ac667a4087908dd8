import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def one_blas_thread():
    # statsmodels collects garbage on every Holm correction, which is slow with all modules in view.
    gc.freeze()
    with threadpool_limits(1):
        yield


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def no_figures(monkeypatch):
    """For tests of storage and exit status, which need the files but not seconds of drawing."""
    monkeypatch.setattr("testbed.report.build.outline", lambda run: [])


@pytest.fixture
def real_data():
    if "TESTBED_DATA" not in os.environ:
        pytest.skip("Set TESTBED_DATA to a folder that holds coat/ and ml-latest-small/.")
    return Path(os.environ["TESTBED_DATA"])
