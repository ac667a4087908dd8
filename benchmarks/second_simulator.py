"""Simulated recommender logs with known answers, written without sight of the evaluator that they test.

`simulate(seed)` draws a scenario, serves it day by day and returns the log, two rankers and their true values.
Slates are arrays of shape (requests, longest slate) that hold -1 past the end of a shorter slate.
"""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd

DAYS = 21
MAX_PAIRS = 5_000_000  # user-item tables are dense, so this bounds time and memory
BREAK_CLICK_MODEL = {"screen_click_rates", "always_stop_at_click", "sometimes_stop_at_click", "never_click_twice"}


@dataclass
class Case:
    log: pd.DataFrame
    rankers: dict[str, pd.DataFrame]
    truth: dict[str, float]
    truth_in_bucket: dict[str, float]
    quirks: list[str]
    meets_assumptions: bool
    options: dict[str, str]


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_scenario(rng):
    """Choose the quirks and the sizes."""
    w = SimpleNamespace(items=round(log_uniform(rng, 30, 5000)), width=int(rng.integers(4, 11)), quirks=set())

    def maybe(name, chance, possible=True):
        if rng.random() < chance and possible:
            w.quirks.add(name)
        return name in w.quirks

    for name in ("heavy_tailed_users", "drifting_policy", "learning_policy", "non_monotone_positions"):
        maybe(name, 0.4)
    maybe("item_churn", 0.14)
    maybe("screen_click_rates", 0.3, maybe("mixed_slate_lengths", 0.35))
    maybe("unlike_bucket", 0.6, maybe("exploration_bucket", 0.25))
    maybe("fixed_insert_slot", 0.2, maybe("single_insert", 0.25))
    maybe("sometimes_stop_at_click", 0.08, not maybe("always_stop_at_click", 0.07))
    w.lengths = np.array([2, (w.width + 2) // 2, w.width] if "mixed_slate_lengths" in w.quirks else [w.width])
    w.stop = rng.uniform(0.2, 0.8) * ("sometimes_stop_at_click" in w.quirks) + ("always_stop_at_click" in w.quirks)
    w.click_rate = log_uniform(rng, 0.035, 0.24)
    w.explore_share, rows = log_uniform(rng, 0.03, 0.3), log_uniform(rng, 2e5, 2e6)

    def useful_clicks(candidates):
        random_rows = rows * w.explore_share / (w.lengths.mean() if "single_insert" in w.quirks else 1)
        return random_rows * w.lengths.mean() / candidates * w.click_rate

    # An engineer who expects too few random clicks on good items narrows the draw, or explores more and for longer.
    pooled = maybe("candidate_pools", 0.75 if useful_clicks(w.items) < 20 else 0.3, w.items >= 60)
    w.pool_size = log_uniform(rng, 35, min(300, 0.6 * w.items)) if pooled else w.items
    while useful_clicks(w.pool_size) < 80 and (rows < 2e6 or w.explore_share < 0.3):
        rows, w.explore_share = min(rows * 1.15, 2e6), min(w.explore_share * 1.25, 0.3)
    maybe("uneven_pools", 0.6, pooled)
    maybe("rankers_beyond_pool", 0.2, pooled)
    maybe("policy_beyond_pool", 0.3, pooled)
    w.requests = int(rows / w.lengths.mean())
    w.users = min(int(w.requests / log_uniform(rng, 4, 40)), MAX_PAIRS // w.items, 40_000)
    # Users with very many visits would use up a fixed slate, and the click rate would fall to nearly nothing.
    maybe("never_click_twice", 0.22, w.requests < 20 * w.users)
    if maybe("no_propensity", 1 / 3):
        maybe("candidate_count", 0.7 if pooled or "item_churn" in w.quirks else 0.2)
    else:
        maybe("slot_propensity", 0.12)
    return w


def add_traffic(rng, w):
    """Choose who comes when, on what screen, and which items exist on each day."""
    activity = rng.gamma(4, size=w.users)
    if "heavy_tailed_users" in w.quirks:
        activity = np.minimum(1 + rng.pareto(rng.uniform(1.1, 1.8), w.users), 300)
    w.user = rng.choice(w.users, w.requests, p=activity / activity.sum())
    w.time = np.sort(rng.uniform(0, DAYS, w.requests))
    w.day = w.time.astype(int)
    w.eagerness = rng.normal(0, rng.uniform(0.2, 0.7), w.users)

    screens = len(w.lengths)
    usual = rng.integers(screens, size=w.users)[w.user]
    screen = np.where(rng.random(w.requests) < 0.7, usual, rng.integers(screens, size=w.requests))
    w.length = w.lengths[screen]
    w.filled = np.arange(w.width) < w.length[:, None]
    factor = np.arange(1, w.width + 1) ** -rng.uniform(0.2, 1.0)
    if "non_monotone_positions" in w.quirks:
        factor *= rng.lognormal(0, 0.25, w.width)
        bump = rng.integers(1, w.width)
        factor[bump] = factor[bump - 1] * rng.uniform(1.15, 1.6)
    screen_rate = rng.permutation([1, 0.75, 0.45]) if "screen_click_rates" in w.quirks else np.ones(screens)
    w.attention = w.filled * screen_rate[screen, None] * factor / factor.max()

    share = rng.uniform(max(0.15, 1.5 * w.explore_share), 0.6) if "exploration_bucket" in w.quirks else 1
    order = rng.normal(size=w.users)
    if "unlike_bucket" in w.quirks:
        order += rng.choice([-1, 1]) * w.eagerness / w.eagerness.std()
    w.bucket = order <= np.quantile(order, share)
    w.explore_chance = w.bucket * min(w.explore_share / w.bucket[w.user].mean(), 0.9)

    w.evergreen = rng.permutation(w.items) < w.items * (rng.uniform(0.4, 0.7) if "item_churn" in w.quirks else 1)
    age = np.arange(DAYS)[:, None] - rng.integers(-3, DAYS - 1, w.items)
    w.alive = w.evergreen | ((age >= 0) & (age < rng.integers(4, 15, w.items)))


def draw_taste(rng, w):
    """Log affinity: item quality, a taste for genres shared within a tribe, a pet genre and personal favourites."""
    tribes, genres = rng.integers(3, 25), rng.integers(4, 20)
    tribe, genre = rng.integers(tribes, size=w.users), rng.integers(genres, size=w.items)
    quality = rng.uniform(0.2, 0.6) * np.clip(rng.standard_t(4, w.items), -4, 4)
    shared = quality + rng.normal(0, 0.3, (tribes, w.items)) + rng.laplace(0, 0.35, (tribes, genres))[:, genre]
    taste = shared.astype(np.float32)[tribe]
    taste += (rng.integers(genres, size=(w.users, 1)) == genre) * np.float32(rng.uniform(0.3, 1.2))
    taste += rng.uniform(0.15, 0.5) * rng.standard_exponential(taste.shape, np.float32)
    return taste / taste.std(), float(taste.std())


def draw_error(rng, w):
    """A model's error: partly a bias for or against an item, which does not average out over users."""
    return rng.standard_normal((w.users, w.items), np.float32) + 0.5 * rng.standard_normal(w.items, np.float32)


def best_items(w, score, count):
    """Each user's top list, best first, with enough permanent items in it to fill a slate on any day."""
    count, priority = min(count, w.items), score
    if not w.evergreen.all():
        reserve = np.argpartition(np.where(w.evergreen, -score, np.inf), w.width - 1)[:, : w.width]
        priority = score.copy()
        np.put_along_axis(priority, reserve, np.inf, 1)
    top = np.argpartition(-priority, count - 1)[:, :count]
    return np.take_along_axis(top, np.argsort(-np.take_along_axis(score, top, 1), kind="stable"), 1)


def add_models(rng, w):
    """Build the pools, the logging policy's shortlists, the true appeal and the two rankers' lists."""
    taste, spread = draw_taste(rng, w)
    w.pool = np.ones(taste.shape, bool)
    if "candidate_pools" in w.quirks:
        sizes = w.pool_size * rng.lognormal(0, 0.5 * ("uneven_pools" in w.quirks), w.users)
        sizes = np.clip(sizes, 25, w.items).astype(int)
        retrieval = taste + 2 * draw_error(rng, w)
        w.pool = retrieval >= np.sort(retrieval)[np.arange(w.users), -sizes, None]
        np.put_along_axis(w.pool, best_items(w, retrieval, w.width), True, 1)
    w.pool_start = np.concatenate([[0], w.pool.sum(1).cumsum()])
    w.pool_items = np.flatnonzero(w.pool) % w.items
    w.candidates = (w.pool.astype(np.float32) @ w.alive.T.astype(np.float32)).astype(int)[w.user, w.day]

    def allowed(score, quirk):
        return score if quirk in w.quirks else np.where(w.pool, score, -np.inf)

    policy_error = draw_error(rng, w)
    score = allowed(taste + rng.uniform(0.6, 1.6) * policy_error, "policy_beyond_pool")
    w.shortlist = best_items(w, score, 30)
    w.policy_score = np.take_along_axis(score, w.shortlist, 1)

    # Calibrating on a sample of requests weights users as the truth does.
    sample = w.user[rng.integers(w.requests, size=300)]
    affinity = np.exp(spread * taste + w.eagerness[:, None].astype(np.float32))
    sampled, attention = affinity[sample], w.attention.sum(0) / w.filled.sum()

    def click_rate(lists, scale):
        return -np.expm1(-scale * np.take_along_axis(sampled, lists[:, : w.width], 1)).mean(0) @ attention

    scale = min(np.geomspace(1e-5, 3, 150), key=lambda s: abs(click_rate(w.shortlist[sample], s) - w.click_rate))
    w.appeal = -0.98 * np.expm1(-np.float32(scale) * affinity)

    # Rankers trained on the same data share errors, with the policy and with each other.
    error = rng.uniform(0, 0.8) * policy_error + rng.uniform(0.4, 1.1) * draw_error(rng, w)
    first = allowed(taste + error, "rankers_beyond_pool")
    change = rng.uniform(0, 0.5) * -error
    noise, base = draw_error(rng, w), first[sample] + change[sample]
    target = click_rate(best_items(w, first[sample], w.width), scale) / (1 + 0.38 * rng.random() ** 1.4)
    size = min(
        np.geomspace(0.1, 4, 30).tolist(),
        key=lambda s: abs(click_rate(best_items(w, base + s * noise[sample], w.width), scale) - target),
    )
    scores, count = (first, first + change + size * noise), int(rng.integers(20, 51))
    w.lists, w.rankers = {}, {}
    for label, index in zip("ab", rng.permutation(2), strict=True):
        top = best_items(w, scores[index], count)
        listed = np.isfinite(np.take_along_axis(scores[index], top, 1))  # a small pool gives a short list
        user, rank = np.nonzero(listed)
        w.lists[label] = top
        # Scores come from ranks, so that rounding can never tie two items.
        w.rankers[label] = pd.DataFrame({"user": user, "item": top[listed], "score": 1 / (1 + rank)})


def fill_slates(w, lists, requests):
    """The first available items of one ordered list for each request."""
    if w.evergreen.all():
        return np.where(w.filled[requests], lists[:, : w.width], -1)
    order = np.argsort(~w.alive[w.day[requests, None], lists], kind="stable")[:, : w.width]
    return np.where(w.filled[requests], np.take_along_axis(lists, order, 1), -1)


def draw_from_pool(rng, w, requests, count):
    """Distinct, uniformly random, available items from each request's pool, by rejection."""
    drawn = np.full((len(requests), count), -1)
    for column in range(count):
        todo = np.arange(len(requests))
        while len(todo):
            user = w.user[requests[todo]]
            item = w.pool_items[rng.integers(w.pool_start[user], w.pool_start[user + 1])]
            good = w.alive[w.day[requests[todo]], item] & (drawn[todo] != item[:, None]).all(1)
            drawn[todo[good], column] = item[good]
            todo = todo[~good]
    return drawn


def insert_chances(w, requests):
    """For each request and slot, the chance that an inserted item goes there."""
    weight = w.filled[requests] & (np.arange(w.width) == 1 if "fixed_insert_slot" in w.quirks else True)
    return weight / weight.sum(1, keepdims=True)


def explore(rng, w, requests, normal):
    """The slates that are really shown, and which of their rows are random."""
    shown, random = normal.copy(), np.zeros(normal.shape, bool)
    rows = np.flatnonzero(rng.random(len(requests)) < w.explore_chance[w.user[requests]])
    if "single_insert" in w.quirks:
        # Later items move down. The draw may hit an item that is already in the slate, which then just moves.
        item = draw_from_pool(rng, w, requests[rows], 1)
        slot = rng.multinomial(1, insert_chances(w, requests[rows])).argmax(1)[:, None]
        rest = np.take_along_axis(normal[rows], np.argsort(normal[rows] == item, kind="stable"), 1)
        slots = np.arange(w.width)
        random[rows] = slots == slot
        shown[rows] = np.where(random[rows], item, np.take_along_axis(rest, slots - (slots > slot), 1))
    else:
        shown[rows], random[rows] = draw_from_pool(rng, w, requests[rows], w.width), True
    return np.where(w.filled[requests], shown, -1), random


def propensities(w, requests, normal, shown):
    """The exact chance of each shown item, in its own slot or in any slot as the scenario asks."""
    user, length, slots = w.user[requests, None], w.length[requests, None], np.arange(w.width)
    pool_size, chance = w.candidates[requests, None], w.explore_chance[user]
    drawn = w.pool[user, shown] / pool_size
    match = shown[:, :, None] == normal[:, None, :]
    is_normal, home = match.any(2), match.argmax(2)
    by_slot = "slot_propensity" in w.quirks
    if "single_insert" not in w.quirks:
        exploring = drawn if by_slot else drawn * length
    else:
        # Drawing an item from above in the normal slate frees a place. Any other draw frees none.
        in_pool = w.pool[user, normal]
        freed = np.take_along_axis(in_pool.cumsum(1) - in_pool, home, 1) / pool_size
        if by_slot:
            here = insert_chances(w, requests)
            above, below = here.cumsum(1) - here, 1 - here.cumsum(1)
            not_freed = 1 - freed - drawn
            moved = (slots == home - 1) * freed * below + (slots == home + 1) * not_freed * above
            exploring = here * drawn + is_normal * (moved + (slots == home) * (freed * above + not_freed * below))
        else:
            exploring = np.where(is_normal, np.where(home == length - 1, freed + drawn, 1), drawn)
    return np.minimum(chance * exploring + (1 - chance) * (is_normal & (home == slots) if by_slot else is_normal), 1)


def browse(rng, w, requests, slates, clicked):
    """Draw clicks and record them in `clicked`. Also return each request's expected clicks, given the past."""
    clicks, expected, users = np.zeros(slates.shape, bool), np.zeros(len(requests)), w.user[requests]
    remembers = "never_click_twice" in w.quirks
    # With memory, a user's visits must be played in order: everyone's first, then everyone's second, and so on.
    visit = pd.Series(users).groupby(users).cumcount().to_numpy() if remembers else np.zeros(len(users), int)
    for rows in np.split(np.argsort(visit, kind="stable"), np.bincount(visit).cumsum()[:-1]):
        user, items = users[rows, None], slates[rows]
        chance = w.attention[requests[rows]] * w.appeal[user, items]
        if remembers:
            chance *= ~clicked[user, items]
        reach = np.cumprod(1 - w.stop * chance, 1)
        expected[rows] = chance[:, 0] + (chance[:, 1:] * reach[:, :-1]).sum(1)
        draw = rng.random(chance.shape)
        leaves = draw < w.stop * chance
        clicks[rows] = hit = (draw < chance) & (leaves.cumsum(1) == leaves)
        clicked[users[rows[np.nonzero(hit)[0]]], items[hit]] = True
    return clicks, expected


def serve(rng, w):
    """Run the logging policy, which is rebuilt each night. Return the log and its slates without exploration."""
    clicked, everyone = np.zeros(w.pool.shape, bool), np.arange(w.users)[:, None]
    views, wins, drift = np.zeros(w.items), np.zeros(w.items), np.zeros(w.items)
    days = []
    for day in range(DAYS):
        requests = np.flatnonzero(w.day == day)
        if "drifting_policy" in w.quirks:
            drift = 0.9 * drift + rng.normal(0, 1.0 if day % 7 == 0 else 0.2, w.items)  # a release every week
        score = w.policy_score + drift[w.shortlist]
        if "learning_policy" in w.quirks:
            score += np.log((wins + 30 * w.click_rate) / (views + 30))[w.shortlist] + clicked[everyone, w.shortlist]
        user = w.user[requests]
        normal = fill_slates(w, w.shortlist[user[:, None], np.argsort(-score[user])], requests)
        shown, random = explore(rng, w, requests, normal)
        clicks, _ = browse(rng, w, requests, shown, clicked)
        views += np.bincount(shown[shown >= 0], minlength=w.items)
        wins += np.bincount(shown[clicks], minlength=w.items)
        days.append((normal, shown, random, clicks, propensities(w, requests, normal, shown)))
    normal, shown, random, clicks, propensity = (np.concatenate(part) for part in zip(*days, strict=True))
    request, slot = np.nonzero(w.filled)
    log = pd.DataFrame({"request": request, "time": w.time[request] * 86400, "user": w.user[request]})
    log["item"], log["position"] = shown[w.filled], slot + 1
    log["click"], log["random"] = clicks[w.filled].astype(int), random[w.filled].astype(int)
    if "no_propensity" not in w.quirks:
        log["propensity"] = propensity[w.filled]
    if "candidate_count" in w.quirks:
        log["candidate_count"] = w.candidates[request]
    return log, normal


def true_clicks(rng, w, slates):
    """Expected clicks of each request: exact, or averaged over replays when earlier clicks matter."""
    replays = max(2, 300_000 // w.requests) if "never_click_twice" in w.quirks else 1
    runs = [browse(rng, w, np.arange(w.requests), slates, np.zeros(w.pool.shape, bool))[1] for _ in range(replays)]
    return np.mean(runs, 0)


def meets_assumptions(w, log, ranker_slates):
    # An item that comes or goes cannot be drawn in every request, so showing one counts as a breach.
    drawable, matters = w.pool & w.alive.all(0), w.filled & w.bucket[w.user, None]
    covered = all(drawable[w.user[:, None], slates][matters].all() for slates in ranker_slates)
    every_position = log["position"][log["random"] == 1].nunique() == w.width
    draw_known = (w.candidates == w.items).all() or "propensity" in log or "candidate_count" in log
    return bool(covered and every_position and draw_known and not w.quirks & BREAK_CLICK_MODEL)


def simulate(seed: int) -> Case:
    """Draw one case. The "policy" truth keeps the policy as it stood each day, with what it learned from the log."""
    rng = np.random.default_rng(seed)
    w = draw_scenario(rng)
    add_traffic(rng, w)
    add_models(rng, w)
    log, normal = serve(rng, w)
    slates = {label: fill_slates(w, lists[w.user], np.arange(w.requests)) for label, lists in w.lists.items()}
    clicks = {label: true_clicks(rng, w, shown) for label, shown in {**slates, "policy": normal}.items()}
    return Case(
        log=log,
        rankers=w.rankers,
        truth={label: float(value.mean()) for label, value in clicks.items()},
        truth_in_bucket={label: float(value[w.bucket[w.user]].mean()) for label, value in clicks.items()},
        quirks=sorted(w.quirks),
        meets_assumptions=meets_assumptions(w, log, slates.values()),
        options={"propensity_of": "slot"} if "slot_propensity" in w.quirks else {},
    )
