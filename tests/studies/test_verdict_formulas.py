"""Each test, interval and summary figure against an answer found in another way."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import brentq

from testbed.studies.audit.losses.result import lowest_rmse
from testbed.studies.audit.losses.study import Audit
from testbed.studies.audit.verdicts.evidence import weigh
from testbed.studies.audit.verdicts.summary import summarise

LIGHT, HEAVY = 0.01, 1e6


def evidence(bias, count=100, ideal=10, variance=4, lyapunov=LIGHT, max_jump=3, alpha=0.01, margin=0.05):
    return weigh(np.full(count, ideal + bias), ideal, variance, lyapunov, max_jump, alpha, margin)


def summary(draws, ideal=10, exact_mean=np.nan, variance=np.nan, **options):
    """One row for each estimator's draws."""
    facts = {"ideal": ideal, "exact_mean": exact_mean, "exact_variance": variance, "lyapunov": LIGHT, "max_jump": 1}
    facts = pd.DataFrame([{"point": 0, "estimator": name} | facts for name in draws])
    long = pd.concat(pd.DataFrame({"point": 0, "estimator": name, "value": own}) for name, own in draws.items())
    return summarise([(facts, long)], ["estimator"], {0: Audit(**options)}).set_index("estimator")


def test_a_bias_that_is_significant_alone_is_not_so_among_three_rows():
    # With a standard error of 0.1, this has a p-value of 0.0006.
    suspect, exact = np.full(100, 10 + 0.1 * stats.norm.isf(0.0003)), np.full(100, 10.0)
    assert summary({"ips": suspect}, variance=1).verdict["ips"] == "biased"
    table = summary({"ips": suspect, "b": exact, "c": exact}, variance=1)
    assert (table.verdict["ips"], table.p_holm["ips"]) == ("inconclusive", pytest.approx(0.0018))


def test_a_significant_bias_is_biased_even_within_the_margin():
    draws = {"ips": np.full(100, 10.05), "wmf": np.full(100, 10.001)}
    table = summary(draws, variance=0.01, expect={"ips": "unbiased"})
    assert (list(table.verdict), list(table.expected)) == (["biased", "unbiased"], ["unbiased", ""])
    assert table.replications_needed.isna().all()


@pytest.mark.parametrize("bias", [-0.7, 0.3])
def test_the_z_test_is_the_normal_distributions(bias):
    found = evidence(bias)
    assert (found.test, found.p_value) == ("z", pytest.approx(2 * stats.norm.sf(abs(bias), scale=0.2)))
    assert (found.bias_low, found.bias_high) == pytest.approx(stats.norm.interval(0.98, bias, 0.2))


def test_the_t_test_is_scipys():
    draws = np.array([9.1, 10.4, 11.9, 12.3, 10.8])
    found, theirs = weigh(draws, 10, np.nan, LIGHT, 3, 0.01, 0.05), stats.ttest_1samp(draws - 10, 0)
    assert (found.test, found.p_value) == ("t", pytest.approx(theirs.pvalue))
    assert (found.bias_low, found.bias_high) == pytest.approx(tuple(theirs.confidence_interval(0.98)))


@pytest.mark.parametrize("bias", [-1.5, 0.01, 0.9])
def test_the_bernstein_interval_ends_where_the_inequality_reaches_alpha(bias):
    def tail(distance):
        total = 100 * distance
        return np.exp(-(total**2 / 2) / (100 * 5 + 70 * total / 3))

    found, half = evidence(bias, variance=5, lyapunov=HEAVY, max_jump=70), brentq(lambda t: tail(t) - 0.01, 0, 100)
    assert (found.test, found.p_value) == ("bernstein", pytest.approx(min(1, 2 * tail(abs(bias)))))
    assert (found.bias_low, found.bias_high) == pytest.approx((bias - half, bias + half))


def test_the_bernstein_interval_covers_for_one_rare_click():
    """IPS on one cell with θ = 0.002 and γ = 1, summed over every number of clicks in 200 draws."""
    covered = 0
    for clicks in range(20):
        found = weigh(500.0 * (np.arange(200) < clicks), 1, 499, 22.3, 500, 0.01, 0.05)
        assert found.test == "bernstein"
        covered += stats.binom.pmf(clicks, 200, 0.002) * (found.bias_low < 0 < found.bias_high)
    assert covered > 0.98


@pytest.mark.parametrize(("variance", "tests"), [(4, ["z", "bernstein"]), (np.nan, ["t", "none"])])
def test_the_normal_approximation_ends_at_a_lyapunov_ratio_of_a_tenth(variance, tests):
    assert [weigh(np.arange(400.0), 10, variance, own, 3, 0.01, 0.05).test for own in (1.99, 2.01)] == tests


@pytest.mark.parametrize("ideal", [10, -10])
def test_equivalence_needs_the_whole_interval_within_the_margin(ideal):
    room = 0.5 - 0.2 * stats.norm.isf(0.01)
    found = [evidence(share * room, ideal=ideal).equivalent for share in (-1.01, -0.99, 0.99, 1.01)]
    assert found == [False, True, True, False]


def test_an_estimate_that_never_varies_is_judged_up_to_rounding():
    assert [evidence(bias, variance=0).p_value for bias in (0, 5e-10, -5e-10, 5e-9, -5e-9)] == [1, 1, 1, 0, 0]
    assert [evidence(bias, ideal=0, variance=0).p_value for bias in (5e-14, 5e-13)] == [1, 0]
    assert evidence(5e-14, ideal=0, variance=0).equivalent
    assert evidence(1, variance=0, lyapunov=HEAVY).test == evidence(1, variance=np.nan).test == "constant"
    assert evidence(1, variance=np.nan, lyapunov=HEAVY).test == "none", "the rare click was just not drawn"


def test_the_advised_replications_show_equivalence_nine_times_in_ten():
    needed = int(evidence(0, count=2, variance=9).replications_needed)
    room = 0.5 - evidence(0, needed, variance=9).bias_high
    assert 1 - 2 * stats.norm.sf(room, scale=3 / np.sqrt(needed)) == pytest.approx(0.9, abs=0.002)
    draws = np.array([7.0, 10, 13])
    assert weigh(draws, 10, np.nan, LIGHT, 3, 0.01, 0.05).replications_needed == needed
    assert evidence(0, count=1000).replications_needed == 2000


@pytest.mark.parametrize(("variance", "max_jump"), [(900, 1), (9, 5000), (900, 3000)])
def test_the_advice_suffices_under_heavy_tails_and_is_not_wasteful(variance, max_jump):
    def chance(count):
        room = 0.5 - evidence(0, int(count), variance=variance, lyapunov=HEAVY, max_jump=max_jump).bias_high
        return 1 - 2 * stats.norm.sf(room, scale=np.sqrt(variance / count))

    needed = evidence(0, count=2, variance=variance, lyapunov=HEAVY, max_jump=max_jump).replications_needed
    assert chance(needed) > 0.899 > chance(0.45 * needed)


def test_without_exact_moments_the_advice_reaches_the_normal_approximation():
    assert evidence(0, variance=np.nan, lyapunov=30).replications_needed == pytest.approx(90_000, abs=1)


def test_summary_figures_are_the_textbook_ones():
    draws = np.array([9.0, 10.5, 11, 12.5, 14, 19, 10])
    row = summary({"ips": draws}, exact_mean=13, variance=16).iloc[0]
    variance, squares = stats.tvar(draws), (draws - 10) ** 2
    expected = {
        "exact_bias": 3,
        "exact_rmse": 5,
        "mc_mean": 86 / 7,
        "mc_bias": 16 / 7,
        "mc_se": stats.sem(draws),
        "mc_variance": variance,
        "mc_variance_se": np.sqrt(stats.moment(draws, 4) / 7 - variance**2 * 4 / 42),
        "rmse": np.sqrt(squares.mean()),
        "rmse_se": stats.sem(squares) / 2 / np.sqrt(squares.mean()),
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected)
    assert list(summary({"ips": np.full(5, 10.0)}).iloc[0][["mc_variance_se", "rmse_se"]]) == [0, 0]


def test_the_lowest_rmse_is_exact_where_possible_and_allows_two_standard_errors():
    rows = [
        ("a", "exact", "z", 3.0, 1.0, 5.0),
        ("a", "best", "t", np.nan, 2.0, 0.3),
        ("a", "level", "t", np.nan, 2.99, 0.4),
        ("a", "worse", "t", np.nan, 3.01, 0.4),
        ("b", "best", "z", 7.0, 9.0, 1.0),
        ("b", "equal", "z", 7.0 + 1e-12, 9.0, 1.0),
        ("b", "worse", "z", 7.001, 1.0, 1.0),
        ("c", "best", "constant", 0.0, 0.0, 0.0),
        ("c", "equal", "constant", 0.0, 0.0, 0.0),
        ("d", "too rare", "none", np.nan, 0.1, 0.01),
        ("d", "rival", "z", 3.0, 1.0, 5.0),
    ]
    columns = ["prediction", "estimator", "test", "exact_rmse", "rmse", "rmse_se"]
    table = lowest_rmse(pd.DataFrame(rows, columns=columns).assign(point=0, loss="log"))
    assert list(table.estimator[table.lowest]) == ["best"] * 3
    assert list(table.estimator[~table.level_with_lowest]) == ["exact", "worse", "worse", "rival"]
    ratios = [1.5, 2 / 2.99, 1.495, 1.505, 1, 1, 7.001 / 7, 1, 1, np.nan]
    assert list(table.ratio_to_best_other) == pytest.approx(ratios, nan_ok=True)
