"""Ordinary files that could be misread. Each is read rightly, or refused with its cause."""

import numpy as np
import pandas as pd
import pytest
from helpers import run

from testbed import InputError
from testbed.data import read_log
from testbed.models import Scores
from testbed.protocols.dataset import load
from testbed.protocols.options import Data

LOG = pd.DataFrame({"user": ["001", "001", "1", "02"], "item": ["a", "b", "a", "c"], "click": [1, 0, 0, 1]})


def clicked(observed):
    users, items = observed.clicked_cells
    return set(zip(observed.user_ids[users], observed.item_ids[items], strict=True))


@pytest.mark.parametrize("named", [{"propensity": "chance"}, {"propensity": 4}, {"time": "chance"}], ids=str)
def test_a_test_file_need_not_have_the_columns_that_describe_the_log(named):
    test = LOG.assign(item=["c", "d", "b", "a"])
    dataset = load(Data(train=LOG.assign(chance=0.5), test=test, columns=named, cold_start=True))
    assert (dataset.tested.nnz, dataset.relevant.nnz, dataset.observed.theta is None) == (4, 2, "time" in named)
    with pytest.raises(InputError, match="no column 'liked'"):
        seen = test.rename(columns={"click": "seen"})
        load(Data(train=LOG.rename(columns={"click": "liked"}), test=seen, columns={"value": "liked"}))


def test_a_test_file_with_the_named_feedback_is_not_read_by_its_clicks():
    train, test = LOG.rename(columns={"click": "liked"}), LOG.assign(item=["c", "d", "b", "a"], liked=[0, 0, 0, 1])
    assert load(Data(train=train, test=test, columns={"value": "liked"}, cold_start=True)).relevant.nnz == 1


@pytest.mark.parametrize("threshold", [None, 1])
def test_where_minus_one_may_be_a_click_the_cure_does_not_invert_the_labels(threshold):
    with pytest.raises(InputError, match=r"only −1 or 0.*`clicks: -1`") as refusal:
        read_log(LOG.assign(click=-LOG.click), threshold)
    assert "threshold" not in str(refusal.value)
    assert clicked(read_log(LOG.assign(click=-LOG.click), clicks=-1)) == clicked(read_log(LOG))


def test_a_numbered_header_is_asked_about_before_a_threshold(tmp_path):
    pd.DataFrame([[7, 8, 1], [9, 8, 0]]).to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(InputError, match=r"pandas' column numbers, or data\? Set `header`"):
        read_log(tmp_path / "log.csv")


@pytest.mark.parametrize("mark", ",;|")
def test_lists_parted_by_other_marks_than_spaces(tmp_path, mark):
    (tmp_path / "lists.txt").write_text(f"ann\t4{mark}5\nbob\t5{mark}6\n")
    with pytest.raises(InputError, match=r"line 1: .* would become part of an id\. Set `separator`"):
        read_log(tmp_path / "lists.txt", layout="lists")
    assert list(read_log(tmp_path / "lists.txt", layout="lists", separator=mark).item_ids) == ["4", "5", "6"]


def test_clicks_that_are_glued_to_the_ids_are_refused():
    glued = pd.DataFrame({"user": LOG.user, "item": LOG.item + "-" + LOG.click.astype(str)})
    with pytest.raises(InputError, match="ends in -0 or -1"):
        read_log(glued)
    assert read_log(glued, columns={"value": "none"}).clicks.nnz == 4


DAYS = pd.date_range("2023-12-24", periods=10)
SECONDS = [int(day.timestamp()) for day in DAYS]


def split_by_time(times):
    log = pd.DataFrame({"user": ["ann", "bob"] * 10, "item": np.repeat(range(10), 2), "time": np.repeat(times, 2)})
    return load(Data(train=log, split="time"))


@pytest.mark.parametrize(
    ("times", "cut_off"),
    [
        (DAYS, "2024-01-01"),
        (DAYS.date, "2024-01-01"),
        (DAYS.strftime("%Y-%m-%d"), "2024-01-01"),
        (DAYS.strftime("%Y%m%d"), "20240101"),
        (SECONDS, "1704067200"),
    ],
)
def test_a_split_by_time_states_its_cut_off_and_does_not_blame_the_columns_for_new_items(times, cut_off):
    dataset = split_by_time(times)
    assert set(dataset.observed.item_ids[dataset.relevant.indices]) == {"8", "9"}
    assert f"Rows from the time {cut_off} on are held out." in " ".join(dataset.notes)


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (DAYS.strftime("%d%m%Y"), "year last"),
        (DAYS.strftime("%m%d%Y").astype(int), "year last"),
        ([1000 * each for each in SECONDS[:2]] + SECONDS[2:], "milliseconds"),
    ],
)
def test_numbers_that_do_not_sort_as_their_times_are_refused(times, cause):
    with pytest.raises(InputError, match=cause):
        split_by_time(times)


RATINGS = pd.DataFrame(
    np.random.default_rng(0).integers(0, 6, (9, 7)), pd.Index([31, 4, 15, 9, 26, 5, 35, 8, 97]), list("abcdefg")
)
LIKED = {(str(user), item) for (user, item), stars in RATINGS.stack().items() if stars >= 4}


def read_matrix(source, **form):
    return read_log(source, threshold=4, layout="matrix", **form)


@pytest.mark.parametrize("name", [None, "account", "user"])
def test_a_matrix_that_pandas_saved_as_parquet_keeps_its_ids(tmp_path, name):
    RATINGS.rename_axis(name).to_parquet(tmp_path / "ratings.parquet")
    assert clicked(read_matrix(tmp_path / "ratings.parquet")) == LIKED


def test_a_matrix_may_have_row_numbers_before_its_ids(tmp_path):
    RATINGS.reset_index(names="user").to_csv(tmp_path / "ratings.csv")
    assert clicked(read_matrix(tmp_path / "ratings.csv", header=True)) == LIKED
    with pytest.raises(InputError, match="`header: true`"):
        read_matrix(tmp_path / "ratings.csv")


def test_the_index_of_a_matrix_is_not_dropped_in_silence():
    with pytest.raises(InputError, match="does its index hold user ids"):
        read_matrix(RATINGS)
    assert clicked(read_matrix(RATINGS.reset_index(names="user"))) == LIKED


@pytest.mark.parametrize(
    ("table", "axis"),
    [
        (RATINGS.assign(Gesamtergebnis=RATINGS.sum(axis=1)), "column"),
        (RATINGS.assign(All=RATINGS.mean(axis=1)), "column"),
        (pd.concat([RATINGS, RATINGS.sum().to_frame("Summe").T]), "row"),
        (pd.concat([RATINGS, RATINGS.mean().to_frame("Grand Total").T]), "row"),
    ],
)
def test_totals_are_not_read_as_ratings(tmp_path, table, axis):
    table.to_csv(tmp_path / "ratings.csv")
    with pytest.raises(InputError, match=f"the last {axis} holds totals"):
        read_matrix(tmp_path / "ratings.csv", header=True)


@pytest.mark.parametrize(
    ("table", "saving", "question"),
    [
        (RATINGS, {"header": False}, "user ids"),
        (RATINGS.reset_index(drop=True), {"header": False}, "user ids"),
        (RATINGS.set_axis(range(1, 10)), {"index_label": False, "sep": " "}, "user ids"),
        (RATINGS.set_axis(range(1, 8), axis=1), {"index": False}, "item ids"),
    ],
)
def test_ids_are_not_read_as_ratings(tmp_path, table, saving, question):
    table.to_csv(tmp_path / "ratings.csv", **saving)
    with pytest.raises(InputError, match=f"{question} or ratings"):
        read_matrix(tmp_path / "ratings.csv")


@pytest.mark.parametrize("first", [0, 1])
def test_ranks_under_another_name_are_not_reversed_in_silence(first):
    ranks = pd.DataFrame({"user": 0, "item": [0, 1, 2], "place": first + np.array([1, 0, 2])})
    with pytest.raises(ValueError, match="`rank` if the lowest is"):
        Scores(path=ranks)
    for rows in ranks, ranks.assign(place=first + np.array([1, 0, 4])):
        with pytest.raises(ValueError, match="count up like ranks"):
            Scores(path=rows, columns={"value": "place"})

    def best(rows, **options):
        return Scores(path=rows, **options).fit(np.eye(1, 3)).scores().argmax()

    assert best(ranks.assign(place=[1, 7, 3]), columns={"value": "place"}) == 1
    assert best(ranks.rename(columns={"place": "score"})) == 2
    assert best(ranks.rename(columns={"place": "rank"}), columns={"value": "rank"}) == 1
    assert Scores(path=ranks.rename(columns={"place": "rank"})).fit(np.eye(1, 3)).scores().argmax() == 1


def test_ids_that_lost_their_zeros_in_one_file_are_refused():
    users = ["07", "10", "11", "12"]
    train = pd.DataFrame({"user": users, "item": list("abca")})
    test = pd.DataFrame({"user": users * 2, "item": list("bcab") + list("cabc"), "click": [1] * 4 + [0] * 4})
    stripped = test.astype({"user": int})
    with pytest.raises(InputError, match="user '7' does not match '07'"):
        load(Data(train=train, test=stripped))
    assert load(Data(train=train, test=stripped, cold_start=True)).observed.shape == (5, 3)
    scores = {"kind": "scores", "path": stripped.rename(columns={"click": "score"}), "top_n": True}
    with pytest.raises(InputError, match="user '7' does not match '07' of the data"):
        run({"data": {"train": train, "test": test}, "benchmark": {"models": scores, "metrics": "dcg@1"}})
    with pytest.raises(InputError, match="user '7' does not match '07' of the log"):
        run({"data": {"train": test, "impressions": True}, "evaluate": {"rankers": [scores["path"]]}})


def test_thousands_points_are_not_read_as_decimals(tmp_path):
    (tmp_path / "scores.csv").write_text("user;item;score\n0;0;526\n0;1;1.839\n")
    with pytest.raises(ValueError, match=r"line 3, column 'score': '1\.839' may have a thousands point"):
        Scores(path=tmp_path / "scores.csv")
    (tmp_path / "scores.csv").write_text("user;item;score\n0;0;526.000\n0;1;1.839\n")
    assert Scores(path=tmp_path / "scores.csv").fit(np.eye(1, 2)).scores().tolist() == [[526, 1.839]]


def test_times_that_cannot_be_read_are_left_out_unless_they_were_named():
    log = LOG.assign(request=[1, 1, 2, 3], time="31/03/2024")
    assert "the checks that need times are left out" in read_log(log).note
    with pytest.raises(InputError, match="year first"):
        read_log(log, columns={"time": "time"})
