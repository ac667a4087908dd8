"""Draws of what was shown, against literal draws."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

from testbed.core.seeds import Seed
from testbed.worlds import Synthetic

DRAWS = 40_000
RANKED = {"kind": "ranked", "k": 2, "exploration": 0.4, "examination": 1}


def drawn(world, replications=DRAWS):
    """Replications × cells × (seen, click)."""
    outcomes = np.zeros((replications, world.cells, 2))
    for seen, click, chunk in world.block(world.row_blocks[0]).show(replications, Seed(0)):
        assert not outcomes[chunk.replication, chunk.cell].any()
        outcomes[chunk.replication, chunk.cell] = seen, click
    return outcomes


def p_value(ours, literal):
    tallies = [Counter(draw.tobytes() for draw in each) for each in (ours, literal)]
    common = [key for key in tallies[0] | tallies[1] if tallies[0][key] + tallies[1][key] >= 10]
    return stats.chi2_contingency([[tally[key] for key in common] for tally in tallies]).pvalue


@pytest.mark.parametrize("chunk", [8, 2**15])
def test_independent_impressions_follow_literal_draws(chunk, monkeypatch):
    monkeypatch.setattr("testbed.worlds.sampling.CHUNK_CLICKS", chunk)
    world = Synthetic(users=2, items=2, relevance="beta", exposure="popularity_activity").build()
    generator = np.random.default_rng(0)
    for scale, agrees in (1, True), (0.97, False):
        seen = generator.random((DRAWS, 4)) < scale * world.theta().ravel()
        literal = 1.0 * np.stack([seen, seen & (generator.random((DRAWS, 4)) < world.gamma().ravel())], axis=-1)
        assert (p_value(drawn(world), literal) > 0.001) == agrees


def test_ranked_slates_follow_literal_draws():
    world = Synthetic(users=1, items=4, relevance={"mean": 0.5}, exposure=RANKED | {"noise": 0}).build()
    gamma, generator = world.gamma()[0], np.random.default_rng(0)
    for exploration, agrees in (0.4, True), (0.37, False):
        literal = np.zeros((DRAWS, 4, 2))
        for draw in literal:
            slate = generator.permutation(4) if generator.random() < exploration else np.argsort(-gamma)
            for position, item in enumerate(slate[:2], 1):
                draw[item] = 1 / position, generator.random() < 1 / position and generator.random() < gamma[item]
        assert (p_value(drawn(world), literal) > 0.001) == agrees


@pytest.mark.parametrize("exposure", ["popularity", "log_uniform", {"kind": "slates", "k": 2}, RANKED])
@pytest.mark.parametrize("departure", [{}, {"no_support": 0.3}, {"click_noise": {"relevant": 0.8, "irrelevant": 0.1}}])
def test_the_outcomes_have_their_stated_chances_and_the_clicks_stay_the_same(exposure, departure):
    world = Synthetic(users=3, items=5, exposure=exposure, **departure).build()
    block, draws = world.block(world.row_blocks[0]), drawn(world)
    for outcome, chance in block.outcomes().items():
        assert (draws == outcome).all(axis=2).mean(axis=0) == pytest.approx(chance.ravel(), abs=0.01)
    assert sum(seen * chance for (seen, _), chance in block.outcomes().items()) == pytest.approx(world.theta())
    clicks = np.zeros(draws.shape[:2])
    for chunk in block.draw(DRAWS, Seed(0)):
        clicks[chunk.replication, chunk.cell] = 1
    assert np.array_equal(clicks, draws[:, :, 1])
    observed = world.observe(3, with_impressions=True)
    rows = observed.impressions
    assert (rows.only(rows.clicks).pattern(5) != world.observe(3).clicks).nnz == 0
    assert np.array_equal(rows.theta, world.theta()[rows.users, rows.items])
