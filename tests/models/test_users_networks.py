"""Networks that users write: they learn as they are, and neither they nor the caller's session are changed."""

import copy
import re
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from helpers import ROOT, assert_same_tables, run, without_workers

from testbed import FitError
from testbed.metrics.names import Metric
from testbed.metrics.ranking import Ranking
from testbed.models import Model, Neural, Popularity
from testbed.worlds import Synthetic

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")
nn = torch.nn

TASTE = {"relevance": {"rank": 2, "quality": 0, "spread": 3}, "exposure": {"power": 0.25}}
BRIEFLY = {"l2": 1, "rounds": 2, "tune": False}


class Dot(nn.Module):
    def __init__(self, users, items, factors):
        super().__init__()
        self.users = nn.Embedding(users, factors)
        self.items = nn.Embedding(items, factors)

    def forward(self, users, items):
        return (self.users(users) * self.items(items)).sum(dim=1, keepdim=True)


class Head(Dot):
    def __init__(self, users, items, factors):
        super().__init__(users, items, factors)
        self.head = nn.Linear(1, 1)

    def forward(self, users, items):
        return self.head(super().forward(users, items))


class Biased(Dot):
    def __init__(self, users, items, factors):
        super().__init__(users, items, factors)
        self.user_biases = nn.Embedding(users, 1)
        self.item_biases = nn.Embedding(items, 1)

    def forward(self, users, items):
        return super().forward(users, items) + self.user_biases(users) + self.item_biases(items)


class MLP(Dot):
    def __init__(self, users, items, factors, middle=nn.Identity):
        super().__init__(users, items, factors)
        first = nn.Linear(2 * factors, 32)
        self.layers = nn.Sequential(first, middle(32), nn.ReLU(), nn.Linear(32, 8), nn.ReLU(), nn.Linear(8, 1))

    def forward(self, users, items):
        return self.layers(torch.cat([self.users(users), self.items(items)], dim=1))


class NeuMF(Dot):
    def __init__(self, users, items, factors):
        super().__init__(users, items, factors)
        self.deep = MLP(users, items, factors)
        self.deep.layers.pop(-1)
        self.head = nn.Linear(factors + 8, 1)

    def forward(self, users, items):
        return self.head(torch.cat([self.users(users) * self.items(items), self.deep(users, items)], dim=1))


class Normed(Dot):
    def __init__(self, users, items, factors):
        super().__init__(users, items, factors)
        self.norm = nn.LayerNorm(factors)

    def forward(self, users, items):
        return (self.norm(self.users(users)) * self.norm(self.items(items))).sum(dim=1)


class Bilinear(nn.Module):
    def __init__(self, users, items, factors):
        super().__init__()
        self.users = nn.Parameter(torch.randn(users, factors))
        self.middle = nn.Parameter(torch.randn(factors, factors))
        self.items = nn.Parameter(torch.randn(factors, items))

    def forward(self, users, items):
        return (self.users @ self.middle @ self.items)[users, items]


ORDINARY = {
    "head": Head,
    "biases": Biased,
    "mlp": MLP,
    "neumf": NeuMF,
    "dropout": lambda users, items, factors: MLP(users, items, factors, lambda width: nn.Dropout(0.2)),
    "batch norm": lambda users, items, factors: MLP(users, items, factors, nn.BatchNorm1d),
    "layer norm": Normed,
    "bare parameters": Bilinear,
}


def ndcg(scores, world, observed):
    return Ranking(scores, world.gamma(), observed.clicks.toarray() == 0, 10).per_user(Metric("ndcg", 10)).mean()


def lead_over_popularity(scores, world, observed):
    return ndcg(scores, world, observed) - ndcg(Popularity().fit(observed).scores(), world, observed)


def small_log():
    return Synthetic(users=20, items=12).build().observe(with_impressions=True)


@pytest.mark.parametrize(("seed", "name"), list(enumerate(ORDINARY, 10)))
def test_an_ordinary_network_learns_taste_with_no_options(seed, name):
    world = Synthetic(users=120, items=60, **TASTE).build(seed)
    observed = world.observe()
    fitted = Neural(network=ORDINARY[name]).fit(observed, seed)
    scores, gamma = fitted.scores(), world.gamma()
    assert lead_over_popularity(scores, world, observed) > 0.2
    assert not fitted.learned.diverged
    level = gamma.mean()
    log_loss_of_a_constant = -level * np.log(level) - (1 - level) * np.log(1 - level)
    assert (np.logaddexp(0, scores) - gamma * scores).mean() < log_loss_of_a_constant


def test_layers_on_frozen_factors_find_their_scale():
    world = Synthetic(users=60, items=40, **TASTE).build(3)
    logits = np.log(world.gamma() / (1 - world.gamma()))

    def build(users, items):
        network = Head(users, items, items)
        network.users = nn.Embedding.from_pretrained(torch.tensor(logits / 3))
        network.items = nn.Embedding.from_pretrained(torch.eye(items))
        return network

    scores = Neural(network=build, trials=1).fit(world.observe()).scores()
    assert np.polyfit(logits.ravel(), scores.ravel(), 1)[0] == pytest.approx(1, abs=0.3)


@pytest.fixture
def manual(here, monkeypatch):
    """The files of docs/networks.md are written, and its other Python blocks are returned."""
    programs = []
    for code in re.findall(
        r"^```(?:python|yaml)\n(.*?)^```", (ROOT / "docs/networks.md").read_text("utf-8"), re.S | re.M
    ):
        if named := re.match(r"# (\w+\.\w+)\n", code):
            (here / named[1]).write_text(code, "utf-8")
        else:
            programs.append(code)
    monkeypatch.syspath_prepend(here)
    monkeypatch.delitem(sys.modules, "towers", raising=False)
    return programs


def test_every_network_in_the_manuals_scenario_beats_popularity(manual):
    with without_workers():
        results = run("towers.yaml", overrides={"benchmark.replications": 1, "benchmark.models.towers.trials": 1})
    scores = results["benchmark"].query("metric == 'ndcg@10' and slice == 'all'").set_index("model")["mean"]
    print(scores)
    assert (scores[["towers", "LightGCN", "dr_jl"]] > scores["popularity"] + 0.1).all()


def test_the_manuals_own_loop_beats_popularity(manual):
    (loop,) = manual
    made = {}
    torch.manual_seed(0)
    exec(loop, made)
    observed = made["observed"]
    logits = made["network"](*torch.cartesian_prod(*map(torch.arange, observed.shape)).T)
    assert lead_over_popularity(logits.detach().reshape(observed.shape).numpy(), made["world"], observed) > 0.4


def with_item_table(users, items, table):
    network = Head(users, items, table.shape[1])
    network.items = nn.Embedding.from_pretrained(table, freeze=False)
    return network


def item_table(dtype=torch.float32):
    return torch.tensor(np.random.default_rng(0).normal(size=(12, 4)), dtype=dtype)


def test_a_tables_strides_do_not_matter():
    table = item_table()
    by_columns = table.T.contiguous().T
    sliced = torch.cat([table, table], dim=1)[:, :4]
    fits = [
        Neural(network=lambda *shape, each=each: with_item_table(*shape, each), **BRIEFLY).fit(small_log()).scores()
        for each in (table, by_columns, sliced)
    ]
    assert np.array_equal(fits[0], fits[1])
    assert np.array_equal(fits[0], fits[2])


def test_what_a_constructor_adopts_or_changes_is_left_alone():
    table = item_table()
    head = nn.Sequential(nn.Linear(1, 3), nn.BatchNorm1d(3), nn.Linear(3, 1))
    options = {"shifts": [torch.zeros(4)], "factor": torch.ones(4, requires_grad=True) * 2}
    before = copy.deepcopy([table, head.state_dict(), options["shifts"]])

    def build(users, items, shifts, factor):
        network = with_item_table(users, items, table)
        network.users.weight.data += factor * shifts.pop().add_(1)
        network.head = head
        return network

    model = Neural(network=build, network_options=options, rounds=2, trials=2)
    assert np.array_equal(model.fit(small_log()).scores(), model.fit(small_log()).scores())
    torch.testing.assert_close([table, head.state_dict(), options["shifts"]], before, atol=0, rtol=0)


def test_a_pretrained_network_starts_where_it_was():
    trained = MLP(20, 12, 4, nn.LayerNorm)
    for parameter in trained.parameters():
        nn.init.normal_(parameter)

    def build(users, items):
        network = MLP(users, items, 4, nn.LayerNorm)
        network.load_state_dict(trained.state_dict())
        return network

    scores = Neural(network=build, estimator="naive", learning_rate=1e-9, **BRIEFLY).fit(small_log()).scores()
    expected = trained(*torch.cartesian_prod(torch.arange(20), torch.arange(12)).T)
    assert scores.ravel() == pytest.approx(expected.detach().numpy().ravel(), abs=1e-3)


def test_a_padding_row_stays_zero():
    def build(users, items):
        network = Dot(users, items, 3)
        network.items = nn.Embedding(items, 3, padding_idx=0)
        return network

    scores = Neural(network=build, **BRIEFLY).fit(small_log()).scores()
    assert not scores[:, 0].any()
    assert scores[:, 1:].all()


def test_tables_with_a_pretrained_option_do_not_depend_on_jobs(here):
    (here / "pretrained.py").write_text(
        "from torch import nn\n"
        "class Items(nn.Module):\n"
        "    def __init__(self, users, items, table):\n"
        "        super().__init__()\n"
        "        self.items = nn.Embedding.from_pretrained(table, freeze=False)\n"
        "    def forward(self, users, items):\n"
        "        return self.items(items).sum(dim=1)\n"
    )
    model = {"kind": "neural", "network": "pretrained:Items", "network_options": {"table": item_table()}} | BRIEFLY
    scenario = {"world": {"users": 20, "items": 12}, "benchmark": {"replications": 3, "models": model}}
    with without_workers():
        in_this_process = run(scenario)
    assert_same_tables(in_this_process, run(scenario, jobs=2))


class Unregistered(Dot):
    def __init__(self, users, items, holder):
        super().__init__(users, items, 2)
        self.layers = holder([nn.Linear(1, 1)])

    def forward(self, users, items):
        return self.layers[0](super().forward(users, items))


class Closure(Head):
    def __init__(self, users, items):
        super().__init__(users, items, 2)
        self.forward = lambda users, items: Head.forward(self, users, items)


def test_weights_that_would_not_be_trained_are_refused_and_the_cure_works():
    for network, options in (Unregistered, {"holder": list}), (Closure, {}):
        with pytest.raises(FitError, match="not among its parameters"):
            Neural(network=network, network_options=options, **BRIEFLY).fit(small_log())
    cured = Neural(network=Unregistered, network_options={"holder": nn.ModuleList}, **BRIEFLY).fit(small_log())
    assert np.array_equal(cured.scores(), Neural(network=Head, factors=2, **BRIEFLY).fit(small_log()).scores())


@contextmanager
def double_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@contextmanager
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        yield
    finally:
        torch.set_num_threads(before)


SETTINGS = {
    "float64": double_by_default,
    "inference mode": torch.inference_mode,
    "no grad": torch.no_grad,
    "autocast": lambda: torch.autocast("cpu"),
    "threads": three_threads,
}


def session():
    modes = torch.is_inference_mode_enabled(), torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")
    return torch.get_default_dtype(), torch.get_num_threads(), modes, torch.get_rng_state().tolist()


class Noisy(nn.Module):
    """It draws random numbers even when it scores."""

    def __init__(self, users, items, table):
        super().__init__()
        self.users = nn.Embedding(users, 4)
        self.features = table
        self.project = nn.Linear(4, 4)

    def forward(self, users, items):
        return (nn.functional.dropout(self.users(users)) * self.project(self.features[items])).sum(dim=1)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("kind", ["neural", "dr_jl", "mrdr"])
@pytest.mark.parametrize("network", ["mf", "lightgcn", Noisy])
def test_the_callers_settings_change_nothing_and_are_not_changed(network, kind, setting):
    def scores():
        options = {"table": item_table(torch.get_default_dtype())} if network is Noisy else {}
        model = Model.kinds[kind](network=network, network_options=options, rounds=1, trials=1)
        return model.fit(small_log()).scores()

    expected = scores()
    with SETTINGS[setting]():
        before = session()
        assert np.array_equal(scores(), expected)
        assert session() == before


def test_a_gpu_is_not_used_unless_it_is_asked_for(monkeypatch):
    devices = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(nn.Module, "to", lambda self, device: devices.append(device.type) or self)
    Neural(**BRIEFLY).fit(small_log())
    assert devices == ["cpu"]
