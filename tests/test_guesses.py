"""A guess that changes the result is never quiet, and the key that it names settles it."""

import bz2
import json
import lzma
import uuid
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
from helpers import assert_no_missing_figure, command, run
from scipy import sparse

import testbed
from testbed import InputError
from testbed.data import read_log
from testbed.models import Popularity, RelMF
from testbed.readers.files import as_input, shipped
from testbed.scenario.sweep import load

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error::UserWarning", "ignore:Heavy weights")]

FIRST_AND_LAST = {("a", "x"), ("c", "y")}
TRAIN = "user,item,rating\na,p,5\nb,p,4\nb,q,1\nc,q,5\nc,r,5\nc,s,4\n"


def write(text, name="log.csv"):
    Path(name).write_text(text, "utf-8")
    return name


def feedback(name, *cells):
    rows = (f"{pair},{cell}\n" for pair, cell in zip(("a,x", "a,y", "b,x", "c,y"), cells, strict=True))
    return write(f"user,item,{name}\n{''.join(rows)}")


def clicks(source, **options):
    observed = read_log(source, **options)
    users, items = observed.clicked_cells
    return set(zip(observed.user_ids[users], observed.item_ids[items], strict=True))


def benchmark(train, test, model="popularity", **data):
    data |= {"train": write(train, "train.csv"), "test": write(test, "test.csv")}
    return run({"data": data, "benchmark": {"replications": 1, "models": model, "metrics": "recall@2"}})


@pytest.mark.parametrize(
    ("name", "cells", "options"),
    [
        ("thumb", (1, -1, -1, 1), {}),
        ("kept", ("Yes", "no", "no", "yes"), {}),
        ("action", ("click", "impression", "impression", "buy"), {"clicks": ["click", "buy"]}),
        ("Film-Rating", (10, 1, 6, 8), {"threshold": 7}),
        ("opened", (1, "", 0, 1), {"clicks": 1}),
    ],
)
def test_unknown_feedback_is_a_question_until_it_is_named(name, cells, options):
    with pytest.raises(InputError, match=f"'{name}': is this the feedback"):
        read_log(feedback(name, *cells))
    assert clicks("log.csv", columns={"value": name}, **options) == FIRST_AND_LAST


def test_feedback_is_judged_on_the_whole_column_and_context_is_not_feedback():
    rows = np.arange(70_000)
    log = pd.DataFrame({"user": rows % 50, "item": rows % 7, "position": rows % 3, "is_random": rows % 2})
    with pytest.raises(InputError, match="'opened': is this the feedback"):
        read_log(log.assign(opened=(rows == rows[-1]).astype(int)))
    with pytest.warns(UserWarning, match="every row was taken for a click"):
        read_log(log.assign(shelf=np.where(rows < 69_000, rows % 2, rows)))
    with pytest.warns(UserWarning, match="'position' and 'is_random' went unused"):
        assert read_log(log.assign(click=rows == 3)).clicks.nnz == 1


@pytest.mark.parametrize(
    ("text", "key", "options"),
    [
        ("user,item,genre\na,x,7\nb,y,9\n", "columns.value", {"columns": {"value": "none"}}),
        ("user,item,rating\na,x,5\nb,y,2\n", "threshold", {"threshold": 4}),
        ("5,6\n7,8\n", "columns: {user: 1, item: 2}", {"columns": {"user": 1, "item": 2}}),
        ("user,item,pscore\na,x,.5\na,x,.1\n", "repeats: merge", {"repeats": "merge"}),
        ("user,item,click\na,x,1\nb,y,\n", "clicks: 1", {"clicks": 1}),
        ("user,item,label\na,x,click\nb,y,impression\n", "clicks: click", {"clicks": "click"}),
        ("1,0,0,1,1\n0,0,1,0,1\n", "layout: matrix", {"layout": "matrix"}),
    ],
)
def test_a_guess_warns_once_on_each_call_until_its_key_is_given(text, key, options):
    for _ in range(2):
        with pytest.warns(UserWarning, match=f"log.csv.*`{key}`") as caught:
            guessed = clicks(write(text))
        assert len(caught) == 1
    assert clicks("log.csv", **options) == guessed


def test_play_counts_and_pandas_column_numbers():
    with pytest.warns(UserWarning) as caught:
        read_log(write("0,1,2\n4,30,5\n5,31,1\n"))
    assert [
        key in str(each.message) for key, each in zip(("`header`", "`columns", "for stars"), caught, strict=True)
    ] == [True] * 3
    with pytest.warns(UserWarning, match="user: 0, item: 1, value: 2"):
        assert clicks("log.csv", header=True, threshold=1) == {("4", "30"), ("5", "31")}
    assert len(clicks("log.csv", header=True, threshold=1, columns={"user": 0, "item": 1, "value": 2})) == 2


def test_rows_can_be_filtered():
    write("user,item,click,flag,land\na,x,1,FALSE,de\na,y,1,TRUE,de\nb,x,1,FALSE,us\nc,y,1,FALSE,fr\nd,,1,TRUE,us\n")
    assert clicks("log.csv", where={"flag": False, "land": ["de", "fr"]}) == FIRST_AND_LAST
    for where, message in ({"land": "es"}, "no row has 'es'"), ({"lnd": 1}, "'land'"), ({"flag": 1}, "line 6"):
        with pytest.raises(InputError, match=message):
            read_log("log.csv", where=where)
    with pytest.warns(UserWarning, match="no row has 'rf'"):
        read_log("log.csv", where={"land": ["de", "rf"]})


def test_the_new_keys_work_in_scenarios():
    write("user,item,value,arm\na,x,buy,1\nb,y,buy,1\nb,x,view,1\nc,z,buy,2\n")
    keys = {"clicks": "buy", "where": {"arm": 1}}
    jsonschema.validate({"data": {"train": "log.csv"} | keys}, json.loads(command("schema").stdout))
    assert "2 users, 2 items, 2 clicks" in run({"data": {"train": "log.csv"} | keys}).data.note[0]
    world = {"world": {"kind": "from_log", "log": "log.csv"}}
    assert load(world, {"world.clicks": "buy", "world.where.arm": 1}).points[0].scenario.source.shape() == (2, 2)


def test_lists_and_pivots():
    assert read_log(write("u 3 4\nv 4\nw\n"), layout="lists").clicks.toarray().tolist() == [[1, 1], [0, 1], [0, 0]]
    with pytest.raises(InputError, match="`layout` to lists"):
        read_log(write("1 3 4\n2 4 5\n3 4\n4 5 6\n"))
    assert clicks(write("2 8 9\n0\n1 8\n"), layout="counted_lists") == {("0", "8"), ("0", "9"), ("2", "8")}
    with pytest.raises(InputError, match="line 2: the count is '3'"):
        read_log(write("1 8\n3 8\n"), layout="counted_lists")
    pivot = read_log(write("user,21,20\n8,5,0\n7,1,4\n"), 4, layout="matrix", header=True)
    assert (list(pivot.user_ids), list(pivot.item_ids)) == (["7", "8"], ["20", "21"])
    assert pivot.clicks.toarray().tolist() == [[1, 0], [0, 1]]


def test_containers_by_suffix(monkeypatch):
    log = pd.DataFrame({"user": ["a", "b", "c"], "item": ["x", "x", "y"], "click": [1, 0, 1]})
    log.to_json("log.jsonl", orient="records", lines=True)
    log.to_feather("log.feather")
    log.to_parquet("folder", partition_cols=["item"])
    Path("folder/_SUCCESS").touch()
    Path("log.csv.bz2").write_bytes(bz2.compress(log.to_csv(index=False).encode()))
    Path("log.jsonl.xz").write_bytes(lzma.compress(Path("log.jsonl").read_bytes()))
    for name in "log.jsonl", "log.feather", "folder", "log.csv.bz2", "log.jsonl.xz":
        assert clicks(name) == FIRST_AND_LAST
    folder = as_input("folder")
    monkeypatch.setitem(shipped, folder.digest, folder.stored_bytes())
    Path("folder").rename("gone")
    assert clicks(folder) == FIRST_AND_LAST


def test_uuid_and_float_ids():
    one = uuid.UUID(int=7)
    assert clicks(pd.DataFrame({"user": [one], "item": [98765432101.0]})) == {(str(one), "98765432101")}
    assert read_log(write("user,item\n3,5.0\n3.0,5\n4.0,6\n")).shape == (2, 2)
    assert read_log(write("user,item\n1.0,a\n1.1,a\n1.10,a\n1,a\n")).shape == (4, 1)
    with pytest.raises(InputError, match="too large for a float"):
        read_log(pd.DataFrame({"user": [1e17], "item": [1]}))


def test_a_cell_that_holds_a_list_is_refused_for_that():
    mind = write("1\tU1\t9:05\tN1 N2 N3\tN4-1 N5-0\n2\tU2\t9:06\tN2 N3 N7\tN6-0 N4-1\n", "behaviors.tsv")
    nested = pd.DataFrame({"user": [1], "item": [[2, 3]]})
    for source, columns in (mind, {}), (mind, {"user": 2, "item": 5}), (nested, {}):
        with pytest.raises(InputError, match=r"list.*DataFrame"):
            read_log(source, columns=columns)


def test_float32_values_and_repeated_sparse_cells():
    values = np.array([[0.7, 0.69]], np.float32)
    for source in values, sparse.csr_array(values), pd.DataFrame({"user": 0, "item": [0, 1], "value": values[0]}):
        assert clicks(source, threshold=0.7) == {("0", "0")}
    assert clicks(sparse.coo_array((np.ones(5), ([0, 0, 0, 0, 1], [1, 1, 1, 1, 0])))) == {("0", "1"), ("1", "0")}


def test_fit_reads_matrices_and_frames():
    model, matrix = RelMF(tune=False, rounds=1), sparse.csr_matrix(np.eye(6, 5))
    assert np.array_equal(model.fit(matrix).scores(), model.fit(read_log(matrix)).scores())
    with pytest.warns(UserWarning, match="for stars"):
        assert Popularity().fit(pd.read_csv(write(TRAIN))).scores()[0].tolist() == [2, 1, 1, 1]


def test_a_given_threshold_is_not_overridden():
    with pytest.raises(InputError, match=r"test\.csv holds no click"):
        benchmark(TRAIN, "user,item,rating\na,q,1\na,r,1\n", threshold=4, candidates="all")
    with pytest.warns(UserWarning, match="no value reaches 4"):
        assert not clicks(feedback("rating", 1, 1, 0, 1), threshold=4)
    assert "1 clicks" in benchmark(TRAIN, "user,item,click\na,q,1\na,r,0\n", threshold=4).data.note[1]


def test_a_test_file_that_hardly_meets_the_training_file():
    train, swapped = "user,item\n1,2\n2,3\n2,4\n1,5\n3,1\n", "user,item\n3,1\n4,1\n5,2\n1,3\n"
    with pytest.warns(UserWarning, match="user and item swapped.*`cold_start: true`"):
        benchmark("user,item\n1,2\n2,3\n2,4\n1,5\n2,1\n", swapped)
    benchmark(train, "user,item\n1,3\n8,9\n7,9\n", cold_start=True)


@pytest.mark.parametrize("scores", ["score\na,q,-1\na,r,-2\nb,s,-1\nb,r,-3\n", "rank\na,q,1\na,r,2\nb,s,1\nb,r,2\n"])
def test_top_n_lists(scores):
    def recall(**options):
        model = {"kind": "scores", "path": write(f"user,item,{scores}", "top.csv")} | options
        table = benchmark(TRAIN, "user,item\na,r\nb,s\nb,q\n", model, threshold=4).benchmark
        return table.query("model == 'scores' and metric == 'naive_recall@2' and slice == 'all'")["mean"].item()

    with pytest.warns(UserWarning, match="2 of 2 users.*`top_n: true`"):
        assert recall() == (1 + 1 / 2) / 2
    assert recall(top_n=True) == (1 + 1 / 2) / 2
    with pytest.raises(InputError, match="No score for user 'a' and item 's'"):
        recall(top_n=False)


def test_scores_for_the_test_users_alone_need_no_key():
    write("user,item,score\na,q,3\na,r,2\na,s,1\n", "mine.csv")
    benchmark(TRAIN, "user,item\na,r\n", {"kind": "scores", "path": "mine.csv"}, threshold=4)


def test_matrices_with_names_must_agree():
    world = {"kind": "arrays", "theta": write("p,q\n.5,.4\n", "t.csv"), "gamma": write("p,q\n.9,.2\n", "g.csv")}
    files = write("p,q\n.7,.1\n", "a.csv"), write("q,p\n.1,.7\n", "b.csv")
    predictions = [{"kind": "file", "path": file, "label": n} for n, file in enumerate(files)]
    biases = run(
        {"world": world, "audit": {"predictions": predictions, "estimators": "naive", "losses": "log"}}
    ).audit.exact_bias
    assert biases[0] == biases[1] != 0
    with pytest.raises(InputError, match=r"Column 1 is 'z' in r\.csv but 'p' in g\.csv"):
        load({"world": world, "audit": {"predictions": {"kind": "file", "path": write("z,p\n.2,.9\n", "r.csv")}}})
    with pytest.raises(InputError, match="in one order"):
        benchmark("p,q\n1,0\n", "q,p\n1,0\n", layout="matrix", header=True)


@pytest.mark.parametrize("theta", ["1,0,1\n1,1,0\n", ".5,.2,.3\n.6,.1,.4\n"])
def test_a_world_of_zeros_and_ones_gets_a_report_without_absurd_shares(theta):
    world = {"kind": "arrays", "theta": write(theta, "t.csv"), "gamma": write("1,1,0\n0,1,1\n", "g.csv")}
    done = command("run", write(json.dumps({"world": world, "audit": {"replications": 50}}), "s.yaml"), "--jobs", 1)
    assert (done.exit_code, "e+" in done.stdout, "nan" in done.stdout) == (0, False, False)
    assert_no_missing_figure(testbed.load("reports/s"))


@pytest.mark.parametrize(
    "source",
    [
        {"data": {"train": "log.csv"}},
        {"world": {"kind": "from_log", "log": "log.csv"}},
        {"world": {"kind": "semi_synthetic", "ratings": "log.csv", "rank": 1, "min_item_ratings": 1}},
    ],
)
def test_every_source_warns_in_python_and_in_check(source):
    write("".join(f"{user},{item},{int((user + item) % 3 > 0)}\n" for user in range(1, 13) for item in range(6)))
    for _ in range(2):
        with pytest.warns(UserWarning, match="by position") as caught:
            run(source)
        assert len(caught) == 1
    assert "Warning: log.csv: columns were" in command("check", write(json.dumps(source), "s.yaml")).stdout


def test_warnings_reach_the_report_and_escape_codes_do_not_reach_the_terminal():
    write("user,item,\x1b[2Jnote\na,x,k\nb,y,l\n")
    done = command("run", write("data: {train: log.csv}", "s.yaml"), "--jobs", 1, "--out", "out")
    assert "Warning: log.csv: every row" in done.stdout
    assert "every row was taken" in Path("out/report.html").read_text("utf-8")
    write("user,item,rating\na,x,\x1b]0;title\x07\n")
    for output in done.output, command("check", "s.yaml").output:
        assert ("\x1b" in output, r"\x1b" in output) == (False, True)
