"""Diagnose Coat by its random test, and KuaiRec by a sample of its complete one."""

from pathlib import Path

import pandas as pd

import testbed
from benchmarks.results.markdown import number, table
from testbed.core.seeds import Seed
from testbed.core.titles import TITLES
from testbed.scenario.sweep import load
from testbed.studies.diagnosis.result import DiagnosisResult

SCENARIOS = Path(__file__).parents[1] / "scenarios"
ROWS_AN_ITEM = 20


def kuairec(data_dir):
    dataset = load(SCENARIOS / "kuairec.yaml", {}, data_dir).points[0].scenario.source.dataset
    observed, complete = dataset.observed, dataset.complete
    sample = complete.sample(ROWS_AN_ITEM / complete.users.sum(), Seed(0).generator()).ratings

    def rows(users, items):
        return pd.DataFrame({"user": observed.user_ids[users], "item": observed.item_ids[items]})

    test = rows(sample.users, sample.items).assign(click=sample.outcomes)
    return {"train": rows(*observed.clicked_cells), "test": test}


def markdown_table(data_dir):
    coat = {"train": str(data_dir / "coat/train.ascii"), "test": str(data_dir / "coat/test.ascii"), "threshold": 4}
    rows = []
    for name, data in {"Coat": coat, "KuaiRec": kuairec(data_dir)}.items():
        result = DiagnosisResult(testbed.run({"data": data, "diagnosis": {}})._run)
        share, found = result.share, result.recommendation
        low, high = (number(end, ".0%") for end in (share.ci_low, share.ci_high))
        rows.append(
            {
                "Data": name,
                "Random rows": f"{share.rows:,.0f}",
                "Clicked": f"{share.liked:,.0f}",
                "Exposure's share": f"{number(share.share, '.0%')} ({low} to {high})",
                "Advice": TITLES[found.model] if found.model else "Too few rows",
            }
        )
    return table(rows)
