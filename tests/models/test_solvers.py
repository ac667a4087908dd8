from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from helpers import run
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse, stats

from testbed.core.seeds import Seed
from testbed.data.cells import Factored, Stored
from testbed.models import BPR, MF, MFDU, UBPR, UPL, WMF, ClippedRelMF, LikelihoodMF, NaiveMF, RelMF
from testbed.models.biases import biases_for
from testbed.models.folds import Fold
from testbed.models.objective import Objective
from testbed.models.pointwise import Oracle
from testbed.models.solvers.exposure_em import ExposureEM, posterior
from testbed.worlds import Synthetic

WORLD = Synthetic(users=40, items=30, exposure={"kind": "popularity_activity", "power": 0.2}).build()
OBSERVED = replace(WORLD.observe(), gamma=Stored(WORLD.gamma()))
Y, THETA, GAMMA = OBSERVED.clicks.toarray().astype(float), WORLD.theta(), WORLD.gamma()
EVERYTHING = Fold.everything(WORLD.shape, Seed(0))
TRAINING, VALIDATION = EVERYTHING.split(0.3)


def mask(fold):
    return fold.contains(np.arange(40)[:, None], np.arange(30))


def factors(rank=3, dtype=float):
    generator = np.random.default_rng(0)
    return Factored(*(generator.normal(0, 0.5, (size, rank)).astype(dtype) for size in WORLD.shape))


def product(model):
    return model.user_factors.astype(float) @ model.item_factors.T


def assert_gradient(value, gradients, model):
    for table, gradient in zip(vars(model).values(), gradients, strict=True):
        for place in [(0, 0), (7, 1), (29, 2)]:
            table[place] += 1e-5
            above = value(model)
            table[place] -= 2e-5
            assert gradient[place] == pytest.approx((above - value(model)) / 2e-5, rel=1e-4, abs=1e-5)
            table[place] += 1e-5


def log_loss(w1, w0):
    return lambda s: w1 * np.logaddexp(0, -s) + w0 * np.logaddexp(0, s)


def squared(w1, w0, link=lambda s: s):
    return lambda s: w1 * (1 - link(s)) ** 2 + w0 * link(s) ** 2


def sigmoid(s):
    return 1 / (1 + np.exp(-s))


def mfdu_weights():
    share = Y.sum(axis=0) / Y.sum(axis=0).max()
    weights = Y / np.maximum(np.sqrt(share), 0.1), (1 - Y) / np.maximum(np.sqrt(1 - share), 0.1)
    return [weight / weight.sum() * Y.size / 2 for weight in weights]


@pytest.mark.parametrize("fold", [EVERYTHING, TRAINING], ids=["all", "training"])
@pytest.mark.parametrize(
    ("model", "literal"),
    [
        (NaiveMF(), log_loss(Y, 1 - Y)),
        (RelMF(), log_loss(Y / THETA, 1 - Y / THETA)),
        (RelMF(loss="squared"), squared(Y / THETA, 1 - Y / THETA, sigmoid)),
        (RelMF(link="identity"), squared(Y / THETA, 1 - Y / THETA)),
        (ClippedRelMF(floor=0.4), log_loss(Y / np.maximum(THETA, 0.4), 1 - Y / np.maximum(THETA, 0.4))),
        (WMF(loss="log"), log_loss(5 * Y, 1 - Y)),
        (MF(estimator="expomf"), log_loss(Y, (1 - Y) * THETA * (1 - GAMMA) / (1 - THETA * GAMMA))),
        (Oracle(), log_loss(GAMMA, 1 - GAMMA)),
        (MFDU(), log_loss(*mfdu_weights())),
        (LikelihoodMF(), lambda s: -np.log(np.where(Y, sigmoid(s), 1 - THETA * sigmoid(s)))),
    ],
    ids=lambda value: getattr(value, "kind", ""),
)
def test_objectives_are_their_formulas_and_gradients_match_finite_differences(model, literal, fold, monkeypatch):
    monkeypatch.setattr("testbed.models.folds.TILE_WIDTH", 8)
    objective, point = Objective(model.cell_loss(OBSERVED), OBSERVED, fold), factors()
    assert objective.value(point) == pytest.approx(literal(product(point))[mask(fold)].sum(), rel=1e-5)
    assert_gradient(objective.value, objective.gradient(point), point)


@pytest.mark.parametrize(
    ("model", "first", "second", "floor"),
    [
        (BPR(), Y, 1 - Y, -np.inf),
        (UBPR(beta=1), Y / THETA, 1 - Y / THETA, -1),
        (UPL(), Y / THETA, (1 - Y) * (1 - sigmoid(GAMMA)) / (1 - THETA * sigmoid(GAMMA)), -np.inf),
    ],
    ids=["bpr", "ubpr", "upl"],
)
def test_sampled_pairs_estimate_the_pairwise_loss(model, first, second, floor):
    imputed = replace(WORLD.observe(), imputed=Stored(sigmoid(GAMMA)))
    objective, point, inside = model.objective(imputed, TRAINING), factors(), mask(TRAINING)
    scores = product(point)
    terms = first[:, :, None] * second[:, None, :] * np.logaddexp(0, scores[:, None, :] - scores[:, :, None])
    terms = np.maximum(terms, floor) * inside[:, :, None] * inside[:, None, :] * (1 - np.eye(30))
    pairs = objective.sample(2000, np.random.default_rng(0))
    assert objective.value(point, pairs) / 2000 == pytest.approx(
        (terms.sum(axis=(1, 2)) / inside.sum(axis=1)).sum(), rel=0.02
    )
    pairs = objective.sample(3, np.random.default_rng(0))
    assert_gradient(lambda at: objective.value(at, pairs), objective.gradient(point, pairs), point)


def test_wmf_agrees_with_implicit():
    theirs = AlternatingLeastSquares(
        factors=3, regularization=6, alpha=5, iterations=300, use_cg=False, random_state=0, num_threads=1
    )
    theirs.fit(sparse.csr_matrix(OBSERVED.clicks), show_progress=False)
    ours = WMF(factors=3, l2=6, weight=5, rounds=300, tune=False).fit(OBSERVED).scores()
    assert np.abs(ours).max() > 0.5
    assert ours == pytest.approx(theirs.user_factors @ theirs.item_factors.T, abs=0.005)


def test_ips_least_squares_is_a_soft_thresholded_svd():
    left, values, right = np.linalg.svd(Y / THETA, full_matrices=False)
    l2 = (values[3] + values[4]) / 2
    ours = RelMF(link="identity", biases=False, factors=8, l2=l2, rounds=400, tune=False).fit(OBSERVED).scores()
    assert ours == pytest.approx(left * np.maximum(values - l2, 0) @ right, abs=0.005)


@pytest.mark.parametrize(
    ("model", "weights"),
    [
        (WMF(factors=3), (5 * Y, 1 - Y)),
        (RelMF(factors=3, link="identity"), (Y / THETA, 1 - Y / THETA)),
        (WMF(factors=3, biases=True), (5 * Y, 1 - Y)),
    ],
)
def test_least_squares_on_training_cells_reaches_a_stationary_point(model, weights):
    fitted = next(islice(model.train(OBSERVED, TRAINING, 3.0, Seed(0)), 400, None))
    residual = (sum(weights) * product(fitted) - weights[0]) * mask(TRAINING)
    assert np.abs(fitted.user_factors).max() > 0.1
    users, items = fitted.user_factors[:, :3], fitted.item_factors[:, :3]
    assert np.abs(residual @ items + 3 * users).max() < 0.02
    assert np.abs(residual.T @ users + 3 * items).max() < 0.02
    if model.biases:
        offset = weights[0][mask(TRAINING)].sum() / sum(weights)[mask(TRAINING)].sum()
        biases = biases_for(model.objective(OBSERVED, TRAINING), "identity")
        assert np.abs(residual.sum(axis=1) + biases.user_l2 * fitted.user_factors[:, 3]).max() < 0.02
        assert np.abs(residual.sum(axis=0) + biases.item_l2 * (fitted.item_factors[:, 4] - offset)).max() < 0.02


def test_rel_mf_by_least_squares_is_no_worse_than_its_item_means():
    models = ["ips_popularity", RelMF(link="identity"), RelMF(link="identity", biases=False, label="without")]
    scores = run({"benchmark": {"models": models, "metrics": "ndcg@10", "replications": 1}}).benchmark
    popularity, with_biases, without = scores.query("slice == 'all'")["mean"]
    assert without < popularity - 0.03 < popularity - 0.01 < with_biases


def test_adam_reaches_a_stationary_point_of_the_penalised_loss():
    fitted = next(islice(NaiveMF(factors=3).train(OBSERVED, EVERYTHING, 1.0, Seed(0)), 400, None))
    residual = sigmoid(product(fitted)) - Y
    assert np.abs(fitted.user_factors[:, :3]).max() > 0.1
    assert np.abs(residual @ fitted.item_factors[:, :3] + 2 * fitted.user_factors[:, :3]).max() < 0.1
    assert abs(residual.sum()) < 1


def test_the_posterior_of_exposure():
    assert posterior(np.zeros(1), 0.5, 1.0) == pytest.approx([0.285], abs=5e-4)


@pytest.mark.parametrize("fold", [EVERYTHING, TRAINING], ids=["all", "training"])
@pytest.mark.parametrize("precision", [1.0, 20.0])
def test_em_never_lowers_its_objective(fold, precision):
    def objective(model, mu):
        density = stats.norm(product(model), precision**-0.5).pdf
        cells = np.log(np.where(Y, mu * density(1), mu * density(0) + 1 - mu))[mask(fold)].sum()
        penalty = precision * 0.5 * sum(np.square(table, dtype=float).sum() for table in vars(model).values()) / 2
        return cells + stats.beta(2, 3).logpdf(mu).sum() - penalty

    start = factors(dtype=np.float32), np.full(30, 0.3)
    steps = islice(ExposureEM(OBSERVED, fold, 0.5, precision, (2, 3)).iterations(*start), 25)
    values = [objective(*state) for state in [start, *steps]]
    assert np.diff(values).min() > -1e-4
    assert values[-1] > values[0] + 50


def test_held_out_cells_are_a_fair_share_and_partition_the_matrix():
    assert (mask(TRAINING) ^ mask(VALIDATION)).all()
    assert mask(VALIDATION).mean() == pytest.approx(0.3)
    assert np.array_equal(VALIDATION.transposed().contains(np.arange(30)[:, None], np.arange(40)), mask(VALIDATION).T)
    chances = np.mean([mask(Fold.everything((40, 30), Seed(seed)).split(0.2)[1]) for seed in range(1000)], axis=0)
    assert np.abs(chances - 0.2).max() < 0.06


@pytest.mark.parametrize(
    "model", [WMF(), RelMF(link="identity"), ClippedRelMF(link="identity")], ids=lambda model: model.kind
)
def test_least_squares_models_never_take_a_dense_gradient(model, monkeypatch):
    monkeypatch.delattr(Objective, "_add_dense_gradients")
    assert np.isfinite(model.fit(OBSERVED).scores()).all()
