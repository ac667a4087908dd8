"""The first screen needs no manual."""

import numpy as np
import pandas as pd
import pytest
from helpers import run

from testbed.display.blocks import Findings
from testbed.report.outline import charts_of, first_screen, outline
from testbed.report.overview import headline_tables
from testbed.report.terminal import summary


@pytest.fixture(scope="module")
def both():
    audit = {"estimators": ["naive", "ips"], "replications": 20}
    benchmark = {"models": ["naive_mf", "relmf"], "replications": 2, "metrics": "ndcg@10"}
    return run({"world": {"users": 40, "items": 20}, "audit": audit, "benchmark": benchmark})


def subjects(elements):
    return [each.subject for element in elements if isinstance(element, Findings) for each in element.findings]


def test_findings_that_repeat_a_table_follow_the_sections(both):
    first = subjects(first_screen(both._run))
    assert {"IPS", "Rel-MF against Naive MF"} <= set(first)
    assert not {"Naive", "Lowest RMSE", "nDCG@10, all items", "Scope of the model findings"} & set(first)
    assert sorted(subjects(outline(both._run))) == sorted(each.subject for each in both.findings)


def test_the_abbreviations_in_use_are_spelled_out(both):
    for text in " ".join(summary(both._run).split()), first_screen(both._run)[1].text:
        assert all(words in text for words in ("inverse propensity", "matrix factorisation", "normalised discounted"))
        assert "doubly robust" not in text


def test_a_loops_table_gives_the_share_of_items_that_its_opening_quotes():
    feedback = {"rounds": 2, "replications": 2, "slate": 2, "exploration": 0.5, "models": ["popularity", "click_rate"]}
    results = run({"world": {"users": 80, "items": 20}, "feedback": feedback})
    (table,) = headline_tables(results._run)
    shares = [row[table.header.index("Share of items it recommends")].split(" ±")[0] for row in table.rows]
    assert all(share in results.answer.partition("In the end")[2] for share in shares)
    assert results.feedback.query("metric == 'coverage'")["mean"].min() > 0.9


@pytest.mark.parametrize(
    ("impressions", "quantity", "most"), [(True, "Clicks on", 30), (False, "Users who clicked", 3)]
)
def test_the_long_tail_draws_what_its_caption_says(impressions, quantity, most):
    log = pd.DataFrame({"request": np.arange(60) // 2, "user": np.arange(60) // 20, "item": np.arange(60) % 2})
    results = run({"data": {"train": log.assign(click=log.item), "impressions": impressions}})
    assert results.figure("long_tail").axes[0].lines[0].get_ydata().max() == most
    assert charts_of(results._run)["long_tail"].caption.startswith(f"{quantity} each item")
