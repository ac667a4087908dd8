"""Tables as CSV, with users' text kept as text."""

import io

import pandas as pd

from testbed.report.exports import csv_chunks


def test_a_formula_is_made_inert_and_numbers_stay_numbers():
    labels = ["=1+1", "+a", "-b", "@SUM(1)", " =c", "a=b"]
    table = pd.DataFrame({"point": 0, "given": 1, "label": labels, "value": -1 / 3})
    read = pd.read_csv(io.BytesIO(b"".join(csv_chunks([table[:2], table[2:]]))), engine="pyarrow")
    assert read.to_dict("list") == {"label": [*(f"'{label}" for label in labels[:5]), "a=b"], "value": [-1 / 3] * 6}
