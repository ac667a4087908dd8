"""What every model must satisfy. A new kind is covered without a change here."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import case, triples

from testbed import InputError
from testbed.core.parallel import use_threads
from testbed.core.seeds import Seed
from testbed.data.cells import Stored
from testbed.data.observed import click_matrix
from testbed.data.ratings import Ratings
from testbed.metrics.names import Metric
from testbed.metrics.ranking import Ranking
from testbed.models import Model, load_model
from testbed.models.factor_model import FactorModel
from testbed.models.folds import Fold
from testbed.scenario.meanings import meaning
from testbed.worlds import Synthetic


def every_kind_of(family):
    # Only a benchmark can give these what they need.
    left_out = "ceiling", "sample_means"
    parts = {kind: part for kind, part in Model.kinds.items() if issubclass(part, family) and kind not in left_out}
    return pytest.mark.parametrize("kind", [case(kind, needs_torch=part._packages) for kind, part in parts.items()])


every_model = every_kind_of(Model)
factor_models = every_kind_of(FactorModel)


def make(kind, shape, **options):
    part = Model.kinds[kind]
    if kind == "scores":
        return part(path=triples(np.random.default_rng(0).uniform(1, 2, shape)))
    if kind == "bayes_mf":
        return part(steps=20)
    if kind in ("ease", "item_knn"):
        return part(tune=False)
    return part(**options) if issubclass(part, FactorModel) else part()


def observe(world, kind):
    observed = world.observe(with_impressions=Model.kinds[kind].uses_impressions)
    return replace(observed, gamma=Stored(world.gamma())) if Model.kinds[kind].uses_relevance else observed


@every_model
@pytest.mark.parametrize(
    "options",
    [
        {"users": 10, "items": 10},
        {"users": 1, "items": 5, "exposure": {"power": 0}},
        {"users": 7, "items": 1},
        {"users": 6, "items": 6, "exposure": {"kind": "uniform", "level": 0}},
        {"users": 6, "items": 6, "exposure": {"power": 0}, "relevance": {"offset": 50}},
        {"users": 12, "items": 12, "no_support": 0.5},
    ],
    ids=["10x10", "one user", "one item", "no clicks", "all clicks", "no support"],
)
def test_scores_are_finite_in_tiny_worlds_with_more_factors_than_items(kind, options):
    world = Synthetic(**options).build()
    scores = make(kind, world.shape, rounds=5, trials=2).fit(observe(world, kind)).scores()
    assert scores.shape == world.shape
    assert np.isfinite(scores).all()


@every_model
def test_a_fit_follows_its_seed_alone_and_changes_nothing(kind, monkeypatch):
    monkeypatch.setattr("testbed.models.folds.TILE_WIDTH", 8)
    world = Synthetic(users=40, items=25).build()
    observed, model = observe(world, kind), make(kind, world.shape, rounds=3, trials=2)
    before, first = observed.clicks.toarray(), model.fit(observed, 1).scores()
    other = model.fit(observed, 2).scores()
    with use_threads(3):
        assert np.array_equal(first, model.fit(observed, 1).scores())
    assert np.array_equal(before, observed.clicks.toarray())
    assert np.array_equal(first, other) != (isinstance(model, FactorModel) or kind == "bayes_mf")


@every_model
def test_it_recommends_saves_and_loads(kind, tmp_path):
    world = Synthetic(users=20, items=15).build()
    observed = observe(world, kind)
    if kind != "scores":
        observed = replace(observed, user_ids="u" + observed.user_ids, item_ids="0" + observed.item_ids)
    user = observed.user_ids[3]
    fitted = make(kind, world.shape, rounds=2, trials=1).fit(observed)
    fitted.save(tmp_path / "model")
    loaded, unclicked = load_model(tmp_path / "model"), observed.clicks.toarray()[3] == 0
    assert np.array_equal(loaded.scores(), fitted.scores())
    assert loaded.chosen == fitted.chosen
    top = loaded.recommend(user, 4)
    assert top.equals(fitted.recommend(user, 4))
    assert list(top.score) == pytest.approx(sorted(fitted.scores()[3, unclicked], reverse=True)[:4], abs=1e-5)
    assert set(loaded.recommend(user, 99).item) == set(observed.item_ids[unclicked])
    with pytest.raises(InputError, match="user 'nobody'"):
        loaded.recommend("nobody")


@pytest.mark.slow
@factor_models
def test_it_learns_taste_within_the_common_budget(kind):
    relevance = {"rank": 2, "quality": 0, "spread": 3}
    world = Synthetic(users=150, items=60, relevance=relevance, exposure={"power": 0.1}).build()
    observed = observe(world, kind)
    learned = make(kind, world.shape).fit(observed)

    def ndcg(scores):
        return Ranking(scores, world.gamma(), observed.clicks.toarray() == 0, 5).per_user(Metric("ndcg", 5)).mean()

    assert ndcg(learned.scores()) > ndcg(observed.clicks.sum(axis=0)) + 0.25
    assert learned.learned.trials == {"upl": 12, "wmf": 18, "expomf": 18}.get(kind, 6)


@factor_models
def test_training_never_sees_held_out_cells(kind):
    world = Synthetic(users=30, items=20).build()
    observed = replace(world.observe(), gamma=Stored(world.gamma()))
    if kind == "upl":
        observed = replace(world.observe(), imputed=Stored(np.full(world.shape, 0.5)))
    training, validation = Fold.everything(world.shape, Seed(0)).split(0.2)
    clicks, held = observed.clicks.toarray() > 0, validation.contains(np.arange(30)[:, None], np.arange(20))
    # Shuffled within each item, since MF-DU's propensities count an item's clicks.
    for item in range(20):
        clicks[held[:, item], item] = np.roll(clicks[held[:, item], item], 1)
    changed, model = replace(observed, clicks=click_matrix(*np.nonzero(clicks), world.shape)), make(kind, world.shape)
    if model.uses_impressions:
        every_cell = np.indices(world.shape, np.int32).reshape(2, -1)
        observed, changed = (
            replace(own, impressions=Ratings(*every_cell, own.clicks.toarray().ravel()).impressions(30, None))
            for own in (observed, changed)
        )
    first, second = (next(model.train(own, training, 1.0, Seed(0))) for own in (observed, changed))
    assert (changed.clicks != observed.clicks).nnz
    assert np.array_equal(first.user_factors, second.user_factors)


@every_model
def test_it_is_documented(kind):
    part = Model.kinds[kind]
    assert part.summary()
    assert all(meaning(part, name) for name in part.options())
