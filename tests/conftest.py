import gc
import json
import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from helpers import rating_matrices, triples
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from testbed.report import build

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# As the command does.
gc.set_threshold(100_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("torch") and not find_spec("torch"):
        pytest.skip("It needs PyTorch: run `make test-torch`.")


@pytest.fixture(autouse=True, scope="session")
def one_blas_thread():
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
def svg_only(monkeypatch):
    """For tests that every figure can be drawn. Other formats would add half to their time."""
    monkeypatch.setattr(build, "converted", lambda svg, kind, ppi=None: b"")


@pytest.fixture
def real_data():
    if "TESTBED_DATA" not in os.environ:
        pytest.skip("Set TESTBED_DATA to a folder that holds coat/ and ml-latest-small/.")
    return Path(os.environ["TESTBED_DATA"])


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    """Generated files in the layouts of the real data sets."""
    folder = tmp_path_factory.mktemp("data")
    for name in "coat", "yahoo-r3", "ml-latest-small", "kuairec":
        (folder / name).mkdir()
    for part, matrix in zip(("train", "test"), rating_matrices(), strict=True):
        np.savetxt(folder / f"coat/{part}.ascii", matrix, "%d")
        yahoo = folder / f"yahoo-r3/ydata-ymusic-rating-study-v1_0-{part}.txt"
        triples(matrix, 1).to_csv(yahoo, sep="\t", header=False, index=False)
    triples(rating_matrices()[0], 1).to_csv(folder / "ml-latest-small/ratings.csv", index=False)
    np.savetxt(folder / "coat/propensities.ascii", np.tile(0.2 + 0.6 * np.arange(1, 31) ** -0.5, (40, 1)))
    liked = rating_matrices()[0] >= 3
    liked[:20] |= np.eye(20, 30, dtype=bool) | np.eye(20, 30, 10, dtype=bool)
    logged = triples(liked).query("user >= 20 or item % 2 == 0")
    logged[["user", "item"]].to_csv(folder / "kuairec/shifted_logs.csv", header=False, index=False)
    lists = {user: np.flatnonzero(row).tolist() for user, row in enumerate(liked[:20])}
    (folder / "kuairec/review_dict_test.json").write_text(json.dumps(lists))
    events = triples(rating_matrices()[0]).set_axis(["account", "video", "watch_ratio"], axis=1)
    events.to_csv(folder / "events.csv", index=False)
    return folder
