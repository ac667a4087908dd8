"""What the manual's models must achieve, read from the reports and variables that running a page leaves behind."""

import numpy as np
import pandas as pd
from scipy.special import expit


def ndcg(table):
    return table.query("slice == 'all' and metric == 'ndcg@10'").set_index("model")["mean"]


def ndcg_in(report):
    return ndcg(pd.read_csv(report / "benchmark.csv"))


def own_model(reports, variables):
    others, outside = (ndcg_in(reports / name) for name in ("others", "outside"))
    assert others["others:als"] > others["wmf"] - 0.05
    assert min(others["others:als"], others["rounds:Alternating"]) > others["popularity"] + 0.25
    assert others["others:doubly_robust"] > others["rounds:Alternating"]
    assert outside["co-clicks"] > outside["popularity"] + 0.15

    # The stand-in for Coat has tastes, which popularity cannot learn.
    paper = pd.read_csv(reports / "paper/benchmark.csv").query("slice == 'all' and metric == 'ndcg@5'")
    means = paper.set_index("model")["mean"]
    assert means["Mine"] > max(means["popularity"], means["naive_mf"] - 0.05)
    assert f"{means['Mine']:.3f}" in (reports / "paper/tables/models_all.tex").read_text("utf-8")
    from_file = ndcg(variables["results"].benchmark)
    assert from_file["scores"] > from_file["popularity"] + 0.05


def extending(reports, variables):
    mine, parts = (ndcg_in(reports / name) for name in ("mine", "parts"))
    assert min(mine["smoothed MF"], mine["relmf"]) > mine["ips_popularity"] + 0.2
    assert parts["ease"] > parts["popularity"] + 0.05


def tutorial(reports, variables):
    starter = ndcg_in(reports / "my-scenario")
    assert starter["relmf"] > starter["naive_mf"] + 0.04

    gamma = variables["world"].gamma()
    assert np.mean((expit(variables["fitted"].scores()) - gamma) ** 2) < 0.75 * gamma.var()


def feedback(reports, variables):
    totals = pd.read_csv(reports / "loop/feedback_totals.csv")
    clicks = totals.pivot(index="feedback.exploration", columns="model", values="clicks")
    assert (clicks.click_rate > 1.1 * clicks.popularity).all()


def diagnose(reports, variables):
    naive = variables["naive"]
    gamma = variables["world"].gamma()[np.ix_(naive.user_ids.astype(int), naive.item_ids.astype(int))]

    def relevance_of_top(scores):
        return np.take_along_axis(gamma, np.argsort(-scores)[:, :10], axis=1).mean()

    for scores in variables["weighted"].scores(), variables["rescaled"]:
        assert relevance_of_top(scores) > 1.2 * relevance_of_top(naive.scores())


RESULTS_OF_PAGE = {
    "diagnose": diagnose,
    "own-model": own_model,
    "extending": extending,
    "tutorial": tutorial,
    "feedback": feedback,
}
