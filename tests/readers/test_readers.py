"""Files as people save them give the clean file's result, or a message with the cause and the line."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from testbed import InputError
from testbed.data import read_log
from testbed.readers.events import read_events
from testbed.readers.files import InputFile
from testbed.readers.formats import LogFormat
from testbed.readers.matrices import read_probabilities
from testbed.worlds import Arrays

CLEAN = "user,item,rating\n007,NA,4.5\n7,NA,2\n7,b c,5\nx,b c,4\n"
CLICKS = {("007", "NA"), ("7", "b c"), ("x", "b c")}


def file(content, name="log.csv"):
    content = content.encode() if isinstance(content, str) else content
    return InputFile(name, str(hash(content)), content=content)


def clicks(source, **options):
    observed = read_log(file(source) if isinstance(source, str) else source, **options)
    users, items = observed.clicked_cells
    return set(zip(observed.user_ids[users], observed.item_ids[items], strict=True))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("user,item,rating", " User ID ,ITEM_id,Rating"),
        CLEAN.replace("user,item,rating", "user_id:token,item_id:token,rating:float").replace(",", "\t"),
        '"' + CLEAN.replace(",", '","').replace("\n", '"\n"').removesuffix('"'),
        CLEAN.replace("4.5", '"4,5"').replace(",b c", ', "b c"'),
        "\n\n" + CLEAN.replace("\n", "\n\n,,\n \xa0\n"),
        "Ratings exported in May\n\n" + CLEAN,
        "Ratings,,\nExported,2024,by me\n" + CLEAN,
        CLEAN.replace("\n", ",\n"),
        "," + CLEAN.replace("\n", "\n,"),
        CLEAN.partition("\n")[2].replace(",", "::").replace("\n", "::978300760\n"),
        CLEAN.partition("\n")[2],
        CLEAN + "7,b c,1\n",
        'rating,note,item,user\n4.5,"two\nlines, too",NA,007\n2,,NA,7\n5,,b c,7\n4,,b c,x\n',
    ],
)
def test_a_log_however_it_is_saved(text):
    assert clicks(text) == CLICKS


def test_other_containers(tmp_path):
    table = pd.DataFrame({"user": ["007", "7", "7", "x"], "item": ["NA", "NA", "b c", "b c"], "rating": [4.5, 2, 5, 4]})
    table.to_parquet(tmp_path / "log.parquet")
    for source in (
        table,
        table.astype("category"),
        tmp_path / "log.parquet",
        file(gzip.compress(CLEAN.encode()), "a.csv.gz"),
    ):
        assert clicks(source) == CLICKS
    for matrix in np.array([[0, 1], [1, 0]]), sparse.csr_matrix([[0, 1], [1, 0]]), file("0 5\n4 2\n", "train.ascii"):
        assert clicks(matrix) == {("0", "1"), ("1", "0")}


def test_columns_and_separator_can_be_named():
    text = "who~what~watch_ratio~is_click\na~x~2.5~0\nb~x~0.1~1\n"
    named = {"separator": "~", "columns": {"user": "Who", "item": 2, "value": "watch_ratio"}}
    assert clicks(text, threshold=2, **named) == {("a", "x")}
    assert clicks("1\t10\t5\n2\t11\t2\n", separator="\\t", columns={"user": 1, "item": 2}) == {("1", "10")}
    assert clicks("1,10,,5,1\n2,11,,2,5\n", columns={"user": 1, "item": 2, "value": 4}) == {("1", "10")}
    assert clicks("user,item,click\na,x,TRUE\nb,x,FALSE\n", threshold=4) == {("a", "x")}


def test_it_says_what_was_read_and_keeps_logged_propensities():
    text = "Title\nuser;item;pscore;time\na;x;0,5;100\na;x;0,25;200\nb;y;0,1;300\nc;x;0,3;400\n"
    observed = read_log(file(text), repeats="merge")
    for words in (
        "semicolons",
        "not used: 'time'",
        "1 title line",
        "4 rows, 3 users, 2 items, 3 clicks",
        "1 rows repeat",
    ):
        assert words in observed.note
    assert observed.theta.grid(np.arange(3), np.arange(2)).tolist() == [[0.5, 0.1], [0.4, 0.1], [0.3, 0.1]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("user,item\n", "header but no rows"),
        (CLEAN + "\ny,z\n", "line 7: 2 cells, where other rows have 3"),
        (CLEAN + "y,z,1,2\n", "line 6: 4 cells"),
        ("1,2\n" + "3,4,5\n" * 4, "line 1: 2 cells"),
        ("u1,i1\n" + "u2,i2,5\n" * 4, "line 1: a title or a damaged row"),
        ("user,item,rating\n" + "r1,1,10,5\n" * 3, "line 1: 3 names for 4 columns"),
        ("Title\n\n" + CLEAN + "y,z,good\n", "line 8, column 'rating': 'good' is not a number"),
        (CLEAN + "y,z,NaN\n", "line 6.*not a number"),
        (CLEAN + "y,,4\n", "line 6, column 'item': an empty cell is no id"),
        ("user,item\na,b\nuser,item\n", "line 3.*repeats the header"),
        ('user,item,title\n1,a,"12 inch\n2,b,foo\n3,c,bar\n', "line 2: a quotation mark is never closed"),
        ((CLEAN + "é,z,4\n").encode("latin-1"), "line 6: this is not UTF-8"),
        (CLEAN.encode("utf-16"), "line 1: this is not UTF-8"),
        ("a,b\nc,d\n", "line 1: is this a header or data"),
        ("who,what,how\n1,2,3\n", "line 1: cannot tell the user and item columns"),
        ("user,item,rating,is_click\na,b,1,1\n", "line 1: 'rating' and 'is_click' could each be"),
        ("user,item,liked\na,b,0\nc,d,1\n", "column 'liked': is this the feedback"),
        ("user,item,watch_ratio\na,b,2.5\n", "runs from 2.5 to 2.5. Set `threshold`"),
        ("user;item;value\na;b;1,234\n", "line 2.*decimal comma or a thousands comma"),
        ("user,item,propensity\na,b,0\n", "line 2.*must be above 0"),
        ("11,22,1,0,99\n12,23,0,1,98\n", "Is it a matrix or a log"),
        ("0,1,2,3,4\n5,0,3,0,0\n", "line 1: pandas' column numbers, or data"),
    ],
)
def test_an_ambiguous_or_damaged_log_is_refused(content, message):
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        read_log(file(content))


@pytest.mark.parametrize(
    "options", [{"sep": ","}, {"threshold": float("nan")}, {"separator": ";"}, {"columns": {"user": "usr"}}]
)
def test_bad_options_from_python_are_input_errors(options):
    with pytest.raises(InputError):
        read_log(file(CLEAN), **options)


def test_true_ratings_beside_scores_are_never_taken_for_them():
    assert list(read_events(file("user,item,rating,pred\n1,b,5,.1\n"), LogFormat(), holds_scores=True).values) == [0.1]
    assert read_events(file("user,item,rating,mine\n1,b,5,.1\n"), LogFormat(), holds_scores=True).values is None


@pytest.mark.parametrize(
    "text",
    [
        "1,0.5,1e-3\n0,.25,1\n",
        "θ for May\n\n1;0,5;0,001\r\n0;0,25;1\r\n;;\r\n",
        "  1   0.5 1e-3\n  0 0.25   1  \n",
        "a,b,c\n1,0.5,1e-3\n0,.25,1\n",
        "0,1,2\n1,0.5,1e-3\n0,.25,1\n",
        ",0,1,2\n0,1,0.5,1e-3\n1,0,.25,1\n",
        "user,a,b,c\n0,1,0.5,1e-3\n1,0,.25,1\n",
        "ann,1,0.5,1e-3\nbob,0,.25,1\n",
    ],
)
def test_a_matrix_however_it_is_saved(text):
    assert read_probabilities(file(text)).tolist() == [[1, 0.5, 0.001], [0, 0.25, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.1,0.2\n0.3,1.2\n", "line 2, column 2: '1.2' is not a probability"),
        ("0.1,,0.3\n0.4,,0.6\n", "line 1, column 2: an empty cell is not a number"),
        ("0.5,#DIV/0!\n0.9,0.1\n", "line 1, column 2"),
        ("1 0.5\n0\t0.25\n0.3\t0.2\n0.3\t0.2\n", "line 1: 1 cells"),
        ("nan,nan\n0.9,0.1\n", "line 1, column 1"),
        ("50%,10%\n90%,10%\n", "line 1, column 1"),
        ("0,1\n0.9,0.1\n", "column numbers or data"),
    ],
)
def test_a_damaged_matrix_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read_probabilities(file(text))


def test_theta_and_gamma_are_matched_by_name():
    world = Arrays(theta=file("a,b\n0.1,0.2\n", "t"), gamma=file("b,a\n0.3,0.4\n", "g")).build()
    assert world.theta().tolist() == [[0.2, 0.1]]
    with pytest.raises(ValueError, match="Column 1 is 'a' in t but 'b' in g"):
        Arrays(theta=file("a,b\n0.1,0.2\n", "t"), gamma=file("b,c\n0.1,0.2\n", "g"))


PIECES = [
    "user",
    "item",
    "rating",
    "pscore",
    "a",
    "0",
    "1",
    "4",
    "0.5",
    "0,5",
    "1e999",
    "NA",
    "é",
    "²",
    '"',
    "\xa0",
    "\x1c",
]
TEXT = st.lists(st.sampled_from([*PIECES, *",,,,;\t |\n\n\n\r", "::"]), max_size=30).map("".join)


@settings(max_examples=600)
@given(
    TEXT | st.binary(max_size=40),
    st.sampled_from(
        ["a.csv"] * 8 + ["a.ascii", "a.npy", "a.npz", "a.gz", "a.parquet", "a.jsonl", "a.feather", "a.xz", "a.bz2"]
    ),
)
def test_any_table_gives_a_result_or_our_own_error(content, name):
    for read, is_valid in (
        (read_log, lambda observed: observed.shape == (len(observed.user_ids), len(observed.item_ids))),
        (read_probabilities, lambda matrix: matrix.size and 0 <= matrix.min() <= matrix.max() <= 1),
    ):
        try:
            assert is_valid(read(file(content, name)))
        except InputError as error:
            assert name in str(error)
