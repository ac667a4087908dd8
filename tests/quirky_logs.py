"""Logs of ranked worlds with quirks, and rankers whose true clicks are known."""

import json
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa

import testbed
from testbed.core.seeds import Seed
from testbed.worlds import Synthetic
from testbed.worlds.traffic import Visits

POLICY = {"kind": "ranked", "k": 4, "exploration": 0.25, "noise": 2}


class Shop:
    """`good` ranks a user's candidates by γ, and `poor` by a blurred γ."""

    def __init__(self, policy, users, items, requests, seed):
        recipe = Synthetic(users=users, items=items, exposure=POLICY | policy)
        self.world = recipe.build()
        self.visits = Visits(self.world, recipe.exposure, requests)
        self.full_log = pa.concat_tables(self.visits.log(Seed(seed))).to_pandas()
        self.log = self.full_log.drop(columns=["slot_propensity", "candidate_count"])
        self.gamma = self.world.gamma()
        self.pools = self.world.stack(lambda block: block.reach.pools if block.reach else 1) > 0
        blurred = self.gamma + np.random.default_rng(0).normal(0, 0.5, self.gamma.shape)
        self.scores = {"good": np.where(self.pools, self.gamma, -9), "poor": np.where(self.pools, blurred, -9)}
        self.rankers = {label: as_rows(scores) for label, scores in self.scores.items()}

    def truth(self, label, users=slice(None)):
        earned = self.visits.earnings(self.scores.get(label), Seed(0))
        return earned[users].sum() / self.visits.requests_by_user()[users].sum()


def shop(users=400, items=40, requests=25, seed=0, **policy):
    return _shop(json.dumps(policy), users, items, requests, seed)


@cache
def _shop(policy, *sizes):
    return Shop(json.loads(policy), *sizes)


def as_rows(scores):
    users, items = np.indices(scores.shape).reshape(2, -1)
    return pd.DataFrame({"user": users, "item": items, "score": scores.ravel()})


def one_row_each(log):
    """Make each row of these slates a request of its own, which shows one of its slate's items at random."""
    return log.assign(request=np.arange(len(log)), propensity=log.propensity / POLICY["k"])


def evaluate(log, rankers, **options):
    with warnings.catch_warnings(action="ignore"):
        results = testbed.evaluate(log, rankers, **options)
    assert not results.problems
    return results


def failed(results):
    return set(results.assumptions.query("status == 'fails'").assumption)
