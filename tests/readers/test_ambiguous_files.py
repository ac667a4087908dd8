"""An ordinary file is read without options. An ambiguous one is refused, and the key that is named settles it."""

import bz2
import hashlib
import json
import lzma
import shutil
import uuid
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, assert_no_missing_figure, command, run, triples
from scipy import sparse

import testbed
from testbed import InputError
from testbed.data import read_log
from testbed.models import Popularity, RelMF
from testbed.protocols.dataset import load as load_data
from testbed.protocols.options import Data
from testbed.readers.files import as_input, shipped
from testbed.scenario.sweep import load

pytestmark = [
    pytest.mark.usefixtures("here"),
    pytest.mark.filterwarnings("error::UserWarning"),
]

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
    assert read_log(log.assign(click=rows == 3)).clicks.nnz == 1


@pytest.mark.parametrize(
    "text",
    [
        "user,item,rating\na,x,5\nb,y,2\nc,y,4\n",
        "a,x,5,978300760\nb,y,3,978300761\nc,y,4,978300762\n",
        "user,item,click\na,x,1\nb,y,\nc,y,1\n",
        "user,item,label\na,x,click\nb,y,impression\nc,y,click\n",
        "user,item,timestamp\na,x,978300760\nc,y,978300761\n",
        ",user,item,created\n7,a,x,2024-03-31\n2,c,y,2024-03-31\n",
        "user,item,click,position,is_rand\na,x,1,1,0\nb,y,0,1,1\nc,y,1,2,0\n",
        "user,item,click,request,position,time\na,x,1,1,0,31/03/24\nb,y,0,2,0,31/03/24\nc,y,1,3,1,31/03/24\n",
    ],
)
def test_an_ordinary_file_needs_no_key(text):
    assert clicks(write(text)) == FIRST_AND_LAST


NUMBERED = "0,a,x\n1,c,y\n2,a,x\n3,c,y\n4,a,x\n5,c,y\n"
SLATES = "user,item,click,propensity,position\na,x,1,.5,1\na,y,0,.5,2\nc,y,1,.5,1\n"


@pytest.mark.parametrize(
    ("text", "key", "options"),
    [
        ("user,item,genre\na,x,7\nc,y,9\n", "columns.value", {"columns": {"value": "none"}}),
        ("user,item,watch_time\na,x,70\nb,y,0\nc,y,9\n", "columns.value", {"columns": {"value": 3}, "threshold": 9}),
        ("user,item,pscore\na,x,.5\na,x,.1\nc,y,.2\n", "repeats: merge", {"repeats": "merge"}),
        ("user,item,label\na,x,click\nc,y,buy\n", "clicks", {"clicks": ["click", "buy"]}),
        ("user,item,click\na,x,1\na,y,\nb,y,0\nc,y,1\n", "clicks", {"clicks": 1}),
        ("0,1,2\na,x,1\nb,y,0\nc,y,1\n", "header", {"header": True}),
        (NUMBERED, "columns: {user: 2, item: 3, value: none}", {"columns": {"user": 2, "item": 3, "value": "none"}}),
        ("a,x,0,1\nb,y,1,0\nc,y,1,1\n", "columns.value", {"columns": {"value": 4}}),
        (SLATES, "impressions", {"impressions": True}),
        (
            "user,item,click,request,display_pos\na,x,1,1,1\na,y,0,1,2\nc,y,1,2,1\n",
            "columns.position",
            {"columns": {"position": "display_pos"}},
        ),
    ],
)
def test_an_ambiguous_file_is_refused_until_its_key_is_given(text, key, options):
    with pytest.raises(InputError, match=f"log.csv.*`{key}`"):
        read_log(write(text))
    assert clicks("log.csv", **options) == FIRST_AND_LAST


def unnamed(shares, name):
    """A file without a header in which the values 1 to 5 come about this often."""
    generator = np.random.default_rng(len(name))
    users, items = np.nonzero(generator.random((80, 40)) < 0.3)
    table = pd.DataFrame({"user": users + 1, "item": items + 1})
    table["value"] = 1 + generator.choice(5, len(users), p=np.divide(shares, sum(shares)))
    table.to_csv(name, sep="\t", header=False, index=False)
    return table


@pytest.mark.parametrize("shares", [(50, 25, 12, 6, 3), (40, 14, 8, 5, 33), (28, 35, 22, 10, 5)], ids=str)
def test_counts_up_to_5_are_not_taken_for_stars(shares):
    plays = unnamed(shares, "plays")
    with pytest.raises(InputError, match=r"`threshold`.*`columns\.value` to none"):
        read_log("plays")
    assert read_log("plays", columns={"value": "none"}).clicks.nnz == len(plays)


@pytest.mark.parametrize("shares", [(31, 13, 16, 16, 24), (6, 11, 27, 34, 22), (1, 1, 1, 1, 1)], ids=str)
def test_stars_need_no_key_though_a_random_test_of_them_falls_off_like_counts(shares):
    train, test = unnamed(shares, "train"), unnamed((53, 24, 14, 6, 3), "test")
    dataset = load_data(Data(train="train", test="test", keep_repeated=True))
    assert (dataset.observed.clicks.nnz, dataset.relevant.nnz) == (sum(train.value >= 4), sum(test.value >= 4))


@pytest.mark.parametrize(
    ("name", "cells", "click"),
    [("cost", (0, 1, 1, 0), 0), ("isSkipped", (False, True, True, False), 0), ("loss", (-1, 0, 0, -1), -1)],
)
@pytest.mark.parametrize("threshold", [None, 1])
def test_a_cost_is_not_a_click(name, cells, click, threshold):
    with pytest.raises(InputError, match=f"less is better.*`clicks: {click}`"):
        read_log(feedback(name, *cells), threshold, columns={"value": name})
    assert clicks("log.csv", columns={"value": name}, clicks=click) == FIRST_AND_LAST


def test_a_share_between_0_and_1_does_not_make_every_row_a_click():
    with pytest.raises(InputError, match="'watched': is this the feedback"):
        read_log(feedback("watched", 0.125, 0, 0, 0.9))
    for threshold in None, 0:
        with pytest.raises(InputError, match=r"`threshold`.*0\.125 takes all above 0") as refusal:
            read_log("log.csv", threshold, columns={"value": "watched"})
        assert "none" not in str(refusal.value)
    assert clicks("log.csv", threshold=0.125, columns={"value": "watched"}) == FIRST_AND_LAST


def test_repeated_pairs_need_their_requests_only_where_propensities_weight_them():
    log = pd.DataFrame({"user": "a", "item": list("xxxy"), "click": [1, 1, 0, 0], "propensity": 0.5})
    with pytest.raises(InputError, match=r"`columns\.request`"):
        read_log(log)
    observed = read_log(log.assign(request=range(4)))
    assert 1 / observed.theta.pairs(*observed.clicked_cells).item() == pytest.approx((2 / 0.5) / 4)
    train = pd.DataFrame({"user": ["a", "b", "b"], "item": ["z", "x", "y"]})
    assert load_data(Data(train=train, test=log)).tested.nnz == 2
    with pytest.raises(InputError, match="repeat a pair"):
        load_data(Data(train=train, test=log, candidates="all"))


def test_rows_can_be_filtered():
    write("user,item,click,flag,land\na,x,1,FALSE,de\na,y,1,TRUE,de\nb,x,1,FALSE,us\nc,y,1,FALSE,fr\nd,,1,TRUE,us\n")
    assert clicks("log.csv", where={"flag": False, "land": ["de", "fr"]}) == FIRST_AND_LAST
    for where, message in ({"land": "es"}, "no row has 'es'"), ({"lnd": 1}, "'land'"), ({"flag": 1}, "line 6"):
        with pytest.raises(InputError, match=message):
            read_log("log.csv", where=where)
    with pytest.raises(InputError, match="no row has 'rf'"):
        read_log("log.csv", where={"land": ["de", "rf"]})


def test_the_new_keys_work_in_scenarios():
    write("user,item,value,arm\na,x,buy,1\nb,y,buy,1\nb,x,view,1\nc,z,buy,2\n")
    keys = {"clicks": "buy", "where": {"arm": 1}}
    jsonschema.validate({"data": {"train": "log.csv"} | keys}, json.loads(command("schema").stdout))
    assert "2 users, 2 items, 2 clicks" in run({"data": {"train": "log.csv"} | keys}).data.note[0]
    plain = {"data": {"train": "log.csv"}}
    assert load(plain, {"data.clicks": "buy", "data.where.arm": 1}).points[0].scenario.source.shape() == (2, 2)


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
    assert Popularity().fit(pd.read_csv(write(TRAIN))).scores()[0].tolist() == [2, 1, 1, 1]


def test_a_given_threshold_is_not_overridden():
    with pytest.raises(InputError, match=r"test\.csv holds no click"):
        benchmark(TRAIN, "user,item,rating\na,q,1\na,r,1\n", threshold=4, candidates="all")
    with pytest.raises(InputError, match="no value reaches 4"):
        read_log(feedback("rating", 1, 1, 0, 1), threshold=4)
    assert "1 clicks" in benchmark(TRAIN, "user,item,click\na,q,1\na,r,0\n", threshold=4).data.note[1]


def test_a_test_file_that_hardly_meets_the_training_file():
    train, swapped = "user,item\n1,2\n2,3\n2,4\n1,5\n3,1\n", "user,item\n3,1\n4,1\n5,2\n1,3\n"
    with pytest.raises(InputError, match=r"user and item swapped.*`cold_start: true`"):
        benchmark("user,item\n1,2\n2,3\n2,4\n1,5\n2,1\n", swapped)
    benchmark(train, "user,item\n1,3\n8,9\n7,9\n", cold_start=True)


@pytest.mark.parametrize("scores", ["score\na,q,-1\na,r,-2\nb,s,-1\nb,r,-3\n", "rank\na,q,1\na,r,2\nb,s,1\nb,r,2\n"])
def test_top_n_lists(scores):
    def recall(**options):
        model = {"kind": "scores", "path": write(f"user,item,{scores}", "top.csv")} | options
        table = benchmark(TRAIN, "user,item\na,r\nb,s\nb,q\n", model, threshold=4).benchmark
        return table.query("model == 'scores' and metric == 'naive_recall@2' and slice == 'all'")["mean"].item()

    with pytest.raises(InputError, match=r"No score for user 'a' and item 's'\. 2 of 2 users.*`top_n: true`"):
        recall()
    assert recall(top_n=True) == (1 + 1 / 2) / 2


def scored_world(rows, metrics, **options):
    model = {"kind": "scores", "path": rows} | options
    benchmark = {"models": model, "metrics": metrics, "replications": 1}
    table = run({"world": {"users": 9, "items": 20}, "benchmark": benchmark}).benchmark
    return table.query("slice == 'all'")["mean"].item()


def test_lists_must_reach_the_cut_off_and_an_error_needs_every_score():
    everything = triples(np.tile(np.linspace(0.9, 0.1, 20), (9, 1)))
    lists = everything[everything.item < 8]
    with pytest.raises(InputError, match="9 of 9 users have fewer than 10 scored candidates"):
        scored_world(lists, "dcg@10", top_n=True)
    assert scored_world(lists, "dcg@3", top_n=True) == pytest.approx(scored_world(everything, "dcg@3"))
    with pytest.raises(InputError, match="mean over all candidates"):
        scored_world(lists, "mse", top_n=True, as_probabilities=True)


def test_scores_for_the_test_users_alone_need_no_key():
    write("user,item,score\na,q,3\na,r,2\na,s,1\n", "mine.csv")
    benchmark(TRAIN, "user,item\na,r\n", {"kind": "scores", "path": "mine.csv"}, threshold=4)


def test_pooled_auc_needs_the_scores_of_users_without_a_relevant_item():
    test = pd.DataFrame({"user": list("aabb"), "item": list("qrrs"), "click": [1, 0, 0, 0], "score": [2, 1, 3, 3]})

    def pooled_auc(rows):
        model = {"kind": "scores", "path": rows[["user", "item", "score"]]}
        data = {"train": write(TRAIN), "test": test.drop(columns="score")}
        table = run(
            {"data": data, "benchmark": {"models": model, "metrics": "pooled_auc", "replications": 1}}
        ).benchmark
        return table.query("model == 'scores' and slice == 'all'")["mean"].item()

    with pytest.raises(InputError, match="No score for user 'b'"):
        pooled_auc(test[:2])
    assert pooled_auc(test) == pytest.approx(1 / 3)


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
def test_a_world_of_zeros_and_ones_gets_a_report_without_absurd_shares(theta, no_figures):
    world = {"kind": "arrays", "theta": write(theta, "t.csv"), "gamma": write("1,1,0\n0,1,1\n", "g.csv")}
    done = command("run", write(json.dumps({"world": world, "audit": {"replications": 50}}), "s.yaml"), "--jobs", 1)
    assert (done.exit_code, "e+" in done.stdout, "nan" in done.stdout) == (0, False, False)
    assert_no_missing_figure(testbed.load("reports/s"))


@pytest.mark.parametrize(
    "source",
    [
        {"data": {"train": "log.csv"}},
        {"world": {"kind": "semi_synthetic", "ratings": "log.csv", "rank": 1, "min_item_ratings": 1}},
    ],
)
def test_every_source_reads_columns_by_position(source):
    write("".join(f"{user},{item},{int((user + item) % 3 > 0)}\n" for user in range(1, 13) for item in range(6)))
    assert load(source).points[0].scenario.source.shape() == (12, 6)


def test_warnings_that_an_earlier_release_stored_are_still_shown():
    folder = shutil.copytree(ROOT / "tests/stored/run-1-test-file", Path("run"))
    manifest = json.loads((folder / "manifest.json").read_text("utf-8"))
    names = ["input_guesses", "score_guesses", "ranker_guesses", "loop_guesses"]
    for name in names:
        file = f"results/{name}.parquet"
        pd.DataFrame({"point": 0, "warning": [f"from {name}"]}).to_parquet(folder / file)
        manifest["files"][file] = hashlib.sha256((folder / file).read_bytes()).hexdigest()
    (folder / "manifest.json").write_text(json.dumps(manifest))
    results = testbed.load(folder)
    assert {f"from {name}" for name in names} <= {finding.note for finding in results.findings}
    assert set(results).isdisjoint(names)


def test_escape_codes_do_not_reach_the_terminal():
    write("user,item,click,\x1b[2Jnote\na,x,1,k\nb,y,1,l\n")
    done = command("run", write("data: {train: log.csv}", "s.yaml"), "--jobs", 1, "--out", "out")
    write("user,item,rating\na,x,\x1b]0;title\x07\n")
    for output in done.output, command("check", "s.yaml").output:
        assert ("\x1b" in output, r"\x1b" in output) == (False, True)
