import numpy as np
import pytest
from helpers import rating_matrices, triples
from scipy import sparse, stats

from testbed.core.seeds import Seed
from testbed.data.observed import click_matrix
from testbed.estimators.propensities import LowRankEstimate, PopularityEstimate
from testbed.studies.audit.simulation.monte_carlo import batches, dense_clicks
from testbed.worlds import Exposure, SemiSynthetic, Synthetic, World
from testbed.worlds.exposure import Slates, under_policy
from testbed.worlds.semi_synthetic import fit_presence, fit_ratings

THETA, GAMMA = np.array([[1, 0.5], [0.05, 0.9]]), np.array([[0.9, 0.4], [0.7, 0.2]])


def draws(world, replications, seed=0):
    return np.array([clicks for batch in batches(replications, Seed(seed)) for clicks in dense_clicks(world, batch)])


def same_law(fast, generator):
    """The p-value that whole click patterns, and one cell over successive draws, follow literal draws of O and R."""
    literal = (generator.random(fast.shape) < THETA) & (generator.random(fast.shape) < GAMMA)

    def patterns(clicks):
        bits = np.column_stack([clicks[::2].reshape(-1, 4), clicks[1::2, 0, 1]])
        return np.bincount(bits @ 2 ** np.arange(5), minlength=32)

    counts = np.array([patterns(fast), patterns(literal)])
    return stats.chi2_contingency(counts[:, counts.sum(axis=0) >= 10]).pvalue


@pytest.mark.parametrize("chunk", [8, 2**15])
def test_the_sampler_agrees_with_literal_draws(chunk, monkeypatch):
    monkeypatch.setattr("testbed.worlds.sampling.CHUNK_CLICKS", chunk)
    generator = np.random.default_rng(0)
    assert same_law(draws(World.from_arrays(THETA, GAMMA), 100_000), generator) > 0.001
    assert same_law(draws(World.from_arrays(THETA, 0.97 * GAMMA), 100_000), generator) < 0.001


def test_certain_impossible_and_very_rare_clicks():
    theta = np.tile([1, 0, 1e-5, 1e-300], (1000, 1))
    counts = draws(World.from_arrays(theta, np.ones_like(theta)), 10_000).sum(axis=(0, 1))
    assert counts[[0, 1, 3]].tolist() == [10**7, 0, 0]
    assert 60 < counts[2] < 140


def test_a_slate_shows_exactly_k_items_each_with_its_theta():
    theta = Synthetic(users=3, items=12, exposure={"kind": "slates", "k": 4, "decay": 2}).build().theta()
    shown = draws(World(3, 12, lambda rows: (theta, np.ones((3, 12))), slates=True), 20_000)
    assert (shown.sum(axis=2) == 4).all()
    assert np.abs(shown.mean(axis=0) - theta).max() < 0.012
    assert theta.min() >= 0.1 * 4 / 12


@pytest.mark.parametrize("k", [1, 5, 12])
@pytest.mark.parametrize("decay", [0, 1, 50])
def test_slate_chances_sum_to_k_and_follow_relevance(k, decay):
    world = Synthetic(users=4, items=12, exposure={"kind": "slates", "k": k, "decay": decay, "noise": 0}).build()
    assert world.theta().sum(axis=1) == pytest.approx(k)
    assert (np.diff(np.take_along_axis(world.theta(), np.argsort(world.gamma()), axis=1)) >= 0).all()


@pytest.mark.parametrize("kind", Exposure.kinds)
def test_worlds_are_valid_and_follow_their_seed(kind):
    first, again, other = (Synthetic(users=900, items=200, exposure=kind).build(seed) for seed in (0, 0, 1))
    assert len(first.row_blocks) > 1
    assert 0 < first.theta().min() <= first.theta().max() <= 1
    assert np.array_equal(first.theta(), again.theta())
    assert not np.array_equal(first.gamma(), other.gamma())
    observed = first.observe()
    assert np.allclose(observed.theta.grid(np.arange(900), np.arange(200)), first.theta())
    assert observed.clicks.nnz == pytest.approx((first.theta() * first.gamma()).sum(), rel=0.08)


def test_exposure_formulas():
    def world(**exposure):
        return Synthetic(users=2, items=4, exposure=exposure).build()

    by_item = np.array([1, 1 / 2, 1 / 3, 1 / 4])
    assert np.allclose(world(kind="uniform", level=0.3).theta(), 0.3)
    assert np.allclose(world(kind="popularity", power=1).theta(), by_item)
    assert np.allclose(world(kind="popularity_activity", power=1, activity=2).theta(), [by_item, by_item / 4])
    assert np.allclose(world(kind="correlated", power=1, strength=2).theta(), by_item * world().gamma() ** 2)


def test_relevance_has_its_mean_and_rank():
    gamma = Synthetic(relevance={"rank": 3, "mean": 0.1}).build().gamma()
    assert gamma.mean() == pytest.approx(0.1, abs=0.005)
    assert np.linalg.matrix_rank(np.log(gamma / (1 - gamma)), tol=1e-6) == 4
    beta = Synthetic(relevance={"kind": "beta", "a": 2, "b": 5}).build().gamma()
    assert stats.kstest(beta.ravel(), stats.beta(2, 5).cdf).pvalue > 0.001


def test_no_support_hides_its_share_of_cells():
    assert (Synthetic(no_support=0.2).build().theta() == 0).mean() == pytest.approx(0.2, abs=0.005)


def test_the_generators_reach_the_optimum_of_their_losses():
    ratings = rating_matrices()[0].astype(float)
    for fit, data, slope in (
        (fit_ratings, ratings, lambda s: 2 * (s - ratings) * (ratings > 0)),
        (fit_presence, 1.0 * (ratings > 0), lambda s: 1 / (1 + np.exp(-s)) - (ratings > 0)),
    ):
        model = fit(sparse.csr_array(data), 2, 1.0, Seed(0))
        slopes = slope(model.user_factors @ model.item_factors.T)
        assert np.abs(slopes @ model.item_factors[:, :2] + 2 * model.user_factors[:, :2]).max() < 0.05
        assert abs(slopes.sum()) < 0.1


def test_semi_synthetic_reads_both_movielens_layouts(here):
    table = triples(rating_matrices()[0], 1).assign(timestamp=0)
    table.to_csv("u.data", sep="\t", header=False, index=False)
    table.rename(columns={"user": "userId", "item": "movieId"}).to_csv("ratings.csv", index=False)
    plain, squared = (
        SemiSynthetic(ratings="u.data", rank=2).build(),
        SemiSynthetic(ratings="ratings.csv", rank=2, power=2).build(),
    )
    assert np.allclose(plain.theta() ** 2, squared.theta())
    assert np.array_equal(plain.gamma(), squared.gamma())
    assert 1 / (1 + np.e**4) <= plain.gamma().min() < plain.gamma().max() <= 0.5


def test_an_item_without_clicks_gets_a_finite_weight_and_shifts_no_other():
    users, items = np.array([0, 1, 2, 3, 0]), np.array([0, 0, 0, 0, 1])
    assert list(PopularityEstimate().estimate(click_matrix(users, items, (4, 2)))) == [1, 0.5]
    assert list(PopularityEstimate().estimate(click_matrix(users, items, (4, 3)))) == [1, 0.5, 0.5]


def test_the_low_rank_propensity_is_a_truncated_svd():
    clicks = Synthetic(users=200, items=50).build().observe().clicks
    left, values, right = np.linalg.svd(clicks.toarray().astype(float))
    theta = LowRankEstimate(rank=1).estimate(clicks).grid(np.arange(200), np.arange(50))
    assert theta == pytest.approx(np.clip(values[0] * np.outer(left[:, 0], right[0]) / 0.25, 0.01, 1), abs=1e-4)


@pytest.mark.parametrize("kind", Exposure.kinds)
def test_a_world_under_another_policy_is_the_world_built_with_it(kind):
    options = {"users": 500, "items": 300, "no_support": 0.1, "click_noise": {"relevant": 0.9}}
    first, wanted = Synthetic(exposure="slates", **options).build(3), Synthetic(exposure=kind, **options)
    moved, built = under_policy(first, wanted.exposure), wanted.build(3)
    assert np.array_equal(moved.gamma(), first.gamma())
    assert np.array_equal(moved.theta(), built.theta())
    assert (moved.observe().clicks != built.observe().clicks).nnz == 0


def test_given_relevance_can_be_shown_in_slates():
    world = World.from_arrays(THETA, GAMMA)
    assert under_policy(world, Slates(k=1)).theta().sum(axis=1) == pytest.approx([1, 1])
    with pytest.raises(ValueError, match="at least as many items"):
        under_policy(world, Slates(k=3))
