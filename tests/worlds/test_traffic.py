"""The quirks of the ranked world: what it logs is what it did."""

from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import audit, command
from quirky_logs import shop

from testbed.core.seeds import Seed
from testbed.worlds import Synthetic
from testbed.worlds.traffic import impression_tables

NARROW = {"kind": "ranked", "k": 2, "exploration": 0.5, "candidates": 4, "bucket": 0.5}


def test_pools_and_buckets_are_in_theta_and_in_the_log():
    world = Synthetic(users=12, items=9, exposure=NARROW).build()
    log = pa.concat_tables(impression_tables(world, 4000, Seed(0))).to_pandas()
    cells = log.assign(look=1 / log.position).groupby(["user", "item"])
    examination = cells.look.sum().unstack(fill_value=0).reindex(columns=range(9), fill_value=0) / 4000
    assert examination.to_numpy() == pytest.approx(world.theta(), abs=0.03)
    assert (cells.size() / 4000).to_numpy() == pytest.approx(cells.propensity.first().to_numpy(), abs=0.03)
    assert set((world.theta() > 0).sum(axis=1)) == {2, 4}


def test_the_audit_is_exact_under_pools_and_finds_ips_biased_there():
    world = Synthetic(users=40, items=9, exposure=NARROW).build()
    # Under a random prediction the terms that IPS misses cancel.
    table = audit(world, ["ips", "dr"], np.full(world.shape, 0.1), replications=2000)[0]
    assert table.verdict["ips"] == "biased"
    assert table.mc_mean.to_numpy() == pytest.approx(table.exact_mean.to_numpy(), rel=0.01)


@pytest.mark.parametrize("inserted", [False, True])
def test_logged_propensities_are_the_rates_at_which_items_are_shown(inserted):
    log = shop(
        users=3, items=8, requests=20_000, exploration=0.5, traffic={"inserted": inserted, "shortest": 1}
    ).full_log
    log = log.assign(length=log.groupby("request").position.transform("max"))
    requests = log.groupby(["user", "length"]).request.transform("nunique")
    for column, cell in ("propensity", []), ("slot_propensity", ["position"]):
        rates = log.groupby(["user", "length", "item", *cell]).item.transform("size") / requests
        assert (rates - log[column]).abs().max() < 0.03


def test_earnings_are_those_of_every_path_through_a_slate():
    store = shop(users=2, items=8, requests=1, k=3, traffic={"stop": 0.6})
    chances = -np.sort(-store.gamma)[:, :3] / [1, 2, 3]
    expected = np.zeros(2)
    for clicks, stops in product(product([0, 1], repeat=3), repeat=2):
        path = np.where(clicks, chances, 1 - chances).prod(axis=1) * np.where(stops, 0.6, 0.4).prod()
        last = next((slot for slot in range(3) if clicks[slot] and stops[slot]), 2)
        expected += path * sum(clicks[: last + 1])
    assert store.visits.earnings(store.gamma, Seed(0)) == pytest.approx(expected)


def test_each_habit_shows_in_the_log():
    def clicks(by, **traffic):
        return shop(traffic=traffic).log.groupby(by).click.sum().max()

    assert clicks("request", stop=1) == 1 < clicks("request")
    assert clicks(["user", "item"], fatigue=1) == 1 < clicks(["user", "item"])
    requests = shop(traffic={"activity": 0.7}).log.groupby("user").request.nunique()
    assert requests[0] / requests[9] == pytest.approx(10**0.7, rel=0.02)
    log = shop(traffic={"lifetime": 0.4}).log
    assert set((log.time // 10**5).groupby(log.item).nunique()) == {4}


def test_an_export_with_traffic_has_no_theta_that_would_mislead(here):
    (here / "s.yaml").write_text("world: {users: 30, items: 20, exposure: {kind: ranked, traffic: {shortest: 2}}}")
    assert command("export", "s.yaml", "--requests", 5, "--out", "out").exit_code == 0
    assert sorted(path.name for path in (here / "out").glob("*/*")) == ["gamma.npy", "impressions.csv"]
    assert pd.read_csv(next((here / "out").glob("*/impressions.csv"))).groupby("request").size().min() == 2
