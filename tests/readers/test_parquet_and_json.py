"""Parquet files and folders, Feather and JSON."""

import json

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather

from testbed import InputError
from testbed.data import read_log

LOG = pd.DataFrame({"user": ["001", "001", "1", "02"], "item": ["a", "b", "a", "c"], "click": [1, 0, 0, 1]})


def clicked(observed):
    users, items = observed.clicked_cells
    return set(zip(observed.user_ids[users], observed.item_ids[items], strict=True))


def test_a_column_that_only_some_files_of_a_folder_have_is_refused(tmp_path):
    LOG[:2].drop(columns="click").to_parquet(tmp_path / "a.parquet")
    LOG[2:].to_parquet(tmp_path / "b.parquet")
    with pytest.raises(InputError, match=r"b\.parquet has the column 'click', but a\.parquet does not"):
        read_log(tmp_path)


def test_a_folders_files_may_differ_in_the_order_and_width_of_their_columns(tmp_path):
    LOG[:2].astype({"click": "int8"}).to_parquet(tmp_path / "a.parquet")
    LOG[2:].iloc[:, ::-1].astype({"click": float}).to_parquet(tmp_path / "b.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert clicked(read_log(tmp_path)) == {("001", "a"), ("02", "c")}


@pytest.mark.parametrize("keys", [["user"], ["click", "user"]], ids=str)
def test_partitions_keep_their_ids_as_text(tmp_path, keys):
    LOG.to_parquet(tmp_path, partition_cols=keys)
    observed = read_log(tmp_path)
    assert (list(observed.user_ids), clicked(observed)) == (["1", "02", "001"], {("001", "a"), ("02", "c")})


@pytest.mark.parametrize("hidden", ["_delta_log", ".hoodie", "_temporary"])
@pytest.mark.parametrize("inside", ["", "click=1"])
def test_a_table_with_a_log_of_its_own_is_refused(tmp_path, hidden, inside):
    LOG.to_parquet(tmp_path, partition_cols=["click"])
    (tmp_path / hidden).mkdir()
    with pytest.raises(InputError, match=f"holds {hidden}, so some of its files may be superseded"):
        read_log(tmp_path / inside)


@pytest.mark.parametrize(
    ("markers", "problem"),
    [
        ({"_started_8": ""}, "b.parquet"),
        ({"_committed_8": json.dumps({"added": ["b.parquet"], "removed": ["a.parquet"]})}, "a.parquet"),
        ({"_committed_8": ""}, "does not list"),
    ],
    ids=["aborted", "overwritten", "damaged"],
)
@pytest.mark.parametrize("inside", ["", "day=1"])
def test_a_databricks_folder_is_read_only_if_all_its_parts_are_committed(tmp_path, markers, problem, inside):
    (folder := tmp_path / inside).mkdir(exist_ok=True)
    LOG[:2].to_parquet(folder / "a.parquet")
    (folder / "_started_7").touch()
    (folder / "_committed_7").write_text(json.dumps({"added": ["a.parquet"], "removed": []}))
    assert clicked(read_log(tmp_path)) == {("001", "a")}
    LOG[2:].to_parquet(folder / "b.parquet")
    for name, text in markers.items():
        (folder / name).write_text(text)
    with pytest.raises(InputError, match=problem):
        read_log(tmp_path)


def test_feather_with_views_of_text_as_polars_writes_it(tmp_path):
    users = pa.array(list(LOG.user), pa.string_view())
    items = pa.DictionaryArray.from_arrays(pa.array([0, 1, 0, 2], pa.uint32()), pa.array("abc", pa.string_view()))
    feather.write_feather(pa.table({"user": users, "item": items, "click": LOG.click}), tmp_path / "log.feather")
    assert clicked(read_log(tmp_path / "log.feather")) == {("001", "a"), ("02", "c")}


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"lines": True}, {}, {"indent": 2}], ids=str)
def test_a_large_json_file_of_records(tmp_path, options):
    pd.concat([LOG] * 20_000).to_json(tmp_path / "log.json", orient="records", **options)
    assert clicked(read_log(tmp_path / "log.json")) == {("001", "a"), ("02", "c")}


def test_a_large_json_file_of_columns_is_not_called_incomplete(tmp_path):
    pd.concat([LOG] * 20_000, ignore_index=True).to_json(tmp_path / "log.json")
    with pytest.raises(InputError, match="is one JSON object, not a record for each row"):
        read_log(tmp_path / "log.json")
