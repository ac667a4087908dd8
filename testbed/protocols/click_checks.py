"""Do clicks follow the position-based model, in which each impression is looked at and liked independently?"""

import numpy as np
import pandas as pd

from testbed.core.arrays import Array
from testbed.data.checks import Check, count_check, even_weights
from testbed.data.request_sample import RequestSample

TOLERANCE = 0.1


def clicks_below_clicks(sample: RequestSample) -> Check:
    """Divide the click rate below a click by that of like rows without one above (Mantel and Haenszel's ratio).

    Random rows are alike at one position of one length of slate, and the policy's if they share user and item too.
    """
    # Without positions the order must say nothing of relevance, and ids often follow popularity.
    shuffled = pd.util.hash_pandas_object(sample.rows[["user", "item"]], index=False)
    rows = sample.rows.assign(shuffled=shuffled).sort_values(["request", "position", "shuffled"])
    is_below = (rows.groupby("request").click.cumsum() > rows.click).to_numpy()
    lengths = sample.requests.length.reindex(rows.request).to_numpy()
    alike = [rows.user.where(~rows.random, -1), rows.item.where(~rows.random, -1), rows.position, lengths]
    strata = rows.groupby(alike).ngroup().to_numpy()
    share_below = (np.bincount(strata, is_below) / np.bincount(strata))[strata]
    observed = np.bincount(rows.user, (rows.click & is_below) * (1 - share_below))
    expected = np.bincount(rows.user, (rows.click & ~is_below) * share_below)
    return count_check(observed, expected, least=1 - TOLERANCE)


def repeated_clicks(sample: RequestSample, examination: Array) -> Check:
    """Count the pairs of clicks by one user on one item, against what one click rate for all would give.

    Rates that differ between pairs can only raise the count.
    """
    rows = sample.rows
    seen = examination[rows.position]
    cells = rows.groupby(["user", "item"]).ngroup().to_numpy()
    other_views = np.bincount(cells, seen)[cells] - seen
    other_clicks = np.bincount(cells, rows.click)[cells] - rows.click
    seen_twice, clicked_once, clicked_twice = (
        np.bincount(rows.user, products / 2)
        for products in (seen * other_views, rows.click * other_views, rows.click * other_clicks)
    )
    if not clicked_once.any():
        return Check()
    weights = even_weights(seen_twice * (clicked_once.sum() / seen_twice.sum()) ** 2)
    rate = weights @ clicked_once / (weights @ seen_twice)
    return count_check(clicked_twice, seen_twice * rate**2, weights, least=1 - TOLERANCE)


def backtest(sample: RequestSample, examination: Array, draw_shares: Array) -> Check:
    """Value the logging policy by the random slates alone, and divide by its real clicks.

    A policy that learns from random rows flatters itself in this. So if the check fails, the earlier half of the
    policy's requests is tried on the later random slates, which in turn would be upset by tastes that change.
    """
    requests = sample.requests.reindex(sample.rows.request)
    by_policy = (requests.drawn == 0).to_numpy()
    at_random = (requests.drawn == requests.length).to_numpy()
    check = _backtest(sample.rows[by_policy], sample.rows[at_random], examination, draw_shares)
    if not (check.fails and sample.has_times):
        return check
    is_late = (requests.time > sample.requests.time.median()).to_numpy()
    in_order = _backtest(sample.rows[by_policy & ~is_late], sample.rows[at_random & is_late], examination, draw_shares)
    low, high = in_order.interval
    return in_order if in_order.status == "holds" and not low <= check.value <= high else check


def _backtest(policy: pd.DataFrame, random: pd.DataFrame, examination: Array, draw_shares: Array) -> Check:
    policy = policy.assign(seen=examination[policy.position])
    by_user = policy.groupby("user")[["click", "seen"]].sum()
    exposure = policy.groupby(["user", "item"]).seen.sum().div(by_user.seen, level="user")
    hits = random.join(exposure.rename("exposure"), on=["user", "item"], how="inner") if len(policy) else policy
    if hits.empty:
        return Check()
    credits = hits.exposure.to_numpy() / draw_shares[hits.item]
    # In units of a typical click, as a count's variance needs.
    credits *= credits.sum() / (credits @ credits)
    real_rates = (by_user.click / by_user.seen).reindex(hits.user).to_numpy()
    observed = np.bincount(hits.user, credits * hits.click)
    expected = np.bincount(hits.user, credits * examination[hits.position] * real_rates)
    # Count at least one click for the policy, or no prediction could fail the check.
    expected = np.maximum(expected, 1 / len(expected)) if observed.any() and not expected.any() else expected
    return count_check(observed, expected, least=1 - TOLERANCE, most=1 + TOLERANCE)
