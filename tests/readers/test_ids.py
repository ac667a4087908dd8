"""An id is the same in every format, and a placeholder is no id."""

import json

import numpy as np
import pandas as pd
import pytest

from testbed import InputError
from testbed.data import read_log
from testbed.models import Scores

pytestmark = pytest.mark.usefixtures("here")

PADDED = pd.DataFrame({"user": ["ann", " ann\xa0", "bob\u202f"], "item": ["x\xa0", "\ty z ", " x"]})
SAVE = {
    "csv": lambda table, name: table.to_csv(name, index=False),
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "json": lambda table, name: table.to_json(name, orient="records"),
    "jsonl": lambda table, name: table.to_json(name, orient="records", lines=True),
}
FORMATS = [*SAVE, "frame", "categories"]


def saved(table, form):
    if form not in SAVE:
        return table.astype("category") if form == "categories" else table
    SAVE[form](table, f"table.{form}")
    return f"table.{form}"


def contents(observed):
    return list(observed.user_ids), list(observed.item_ids), observed.clicks.toarray().tolist()


TRIMMED = ["ann", "bob"], ["x", "y z"], [[1, 1], [1, 0]]


@pytest.mark.parametrize("form", FORMATS)
def test_spaces_around_an_id_are_dropped_in_logs_and_scores(form):
    observed = read_log(saved(PADDED, form))
    assert contents(observed) == TRIMMED
    scores = Scores(path=saved(PADDED.assign(score=[0.1, 0.2, 0.3]), form)).fit(observed).scores()
    np.testing.assert_array_equal(scores, [[0.1, 0.2], [0.3, np.nan]])


@pytest.mark.parametrize("form", FORMATS)
def test_spaces_around_a_request_do_not_split_it(form):
    log = PADDED.assign(request=["r1", "r1\xa0", "r2"], click=[1, 0, 0])
    assert list(read_log(saved(log, form)).impressions.requests) == [1, 1]
    with pytest.raises(InputError, match="names no request"):
        read_log(saved(log.assign(request=["r1", " ", "r2"]), form))


def test_spaces_around_an_id_are_dropped_in_lists_and_matrices(here):
    (here / "lists.json").write_text(json.dumps({" ann": ["x\xa0", "y z "], "bob\xa0": [" x"]}))
    (here / "lists.txt").write_text("ann\xa0, x\xa0,y z \nbob x\n", "utf-8")
    matrix = pd.DataFrame({"user": ["ann ", "\xa0bob"], " x": [1, 1], "y z\xa0": [1, 0]})
    assert contents(read_log("lists.json")) == TRIMMED
    assert contents(read_log("lists.txt", layout="lists", separator=",")) == TRIMMED
    assert contents(read_log(matrix, layout="matrix")) == TRIMMED


@pytest.mark.parametrize("form", FORMATS)
def test_an_id_that_is_a_date_gains_no_time(form):
    days = ["2020-01-01", "2020-01-02"]
    table = pd.DataFrame({"user": "ann", "item": days})
    assert list(read_log(saved(table, form)).item_ids) == days
    if "json" not in form:
        assert list(read_log(saved(table.assign(item=pd.to_datetime(days)), form)).item_ids) == days


def busy_log(role, name, rows):
    table = pd.DataFrame({"user": np.arange(400) % 50 + 1, "item": np.arange(400) % 37 + 1}).astype(str)
    table.loc[: rows - 1, role] = name
    return table


@pytest.mark.parametrize(("role", "name"), [("user", "-1"), ("user", "0"), ("user", "NULL"), ("item", "unknown")])
def test_a_placeholder_that_many_rows_share_is_refused(role, name):
    table = busy_log(role, name, 100)
    with pytest.raises(InputError, match=f"row 1, column '{role}': '{name}' is in 100 rows"):
        read_log(table)
    assert read_log(table[table[role] != name]).shape == (50, 37)
    assert name in getattr(read_log(busy_log(role, name, 8)), f"{role}_ids")


def test_item_0_may_be_by_far_the_most_popular():
    assert read_log(busy_log("item", "0", 300)).item_ids[0] == "0"
