"""`neural` against a plain DataLoader loop over all cells, and on a log too large for any such loop."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common import Row, faster
from benchmarks.log_loss import curve
from benchmarks.scale import measured_run, on_a_large_log
from testbed.core.parallel import use_threads
from testbed.core.seeds import Seed
from testbed.data import Observed
from testbed.models import Neural, RelMF
from testbed.models.biases import biases_for
from testbed.models.folds import Fold
from testbed.models.objective import Objective
from testbed.worlds import Synthetic

PURE_TASTE = {"relevance": {"rank": 6, "quality": 0, "spread": 1.5, "offset": -1.5}, "exposure": {"power": 0.25}}
LEARNING_RATES = 0.001, 0.003, 0.01
BATCH = 16_384
EPOCHS = 3
CHECKS_IN_AN_EPOCH = 10


def data_loader_curves(observed: Observed, training: Fold, held_out: Objective, l2: float, cores: int) -> list[tuple]:
    """The same network, start and penalties. Each point is the seconds of loading, those of stepping, and the loss.

    The step sizes share each batch, and each is charged the whole time of loading it.
    """
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    from testbed.models.neural.forward import snapshot
    from testbed.models.neural.networks import MF

    torch.manual_seed(0)
    torch.set_num_threads(cores)
    users, items = np.nonzero(training.contains(np.arange(observed.shape[0])[:, None], np.arange(observed.shape[1])))
    targets = (observed.clicks.toarray() / np.asarray(observed.theta))[users, items].astype(np.float32)
    loader = DataLoader(TensorDataset(*map(torch.from_numpy, (users, items, targets))), BATCH, shuffle=True)
    biases = biases_for(RelMF().objective(observed, training), "sigmoid")
    networks = {rate: MF(*observed.shape) for rate in LEARNING_RATES}
    optimisers = {rate: torch.optim.Adam(each.start_from(biases, l2), rate) for rate, each in networks.items()}
    loading = 0.0
    stepping = dict.fromkeys(LEARNING_RATES, 0.0)
    points = []
    for _ in range(EPOCHS):
        began = time.perf_counter()
        for number, (user, item, target) in enumerate(loader, 1):
            loading += time.perf_counter() - began
            for rate, network in networks.items():
                began = time.perf_counter()
                optimisers[rate].zero_grad()
                loss = torch.nn.functional.binary_cross_entropy_with_logits(network(user, item), target)
                (len(targets) * loss).backward()
                optimisers[rate].step()
                stepping[rate] += time.perf_counter() - began
                if number % (len(loader) // CHECKS_IN_AN_EPOCH) == 0:
                    points.append((loading, stepping[rate], held_out.value(snapshot(network, torch.device("cpu")))))
            began = time.perf_counter()
    return points


def against_a_data_loader(cores: int) -> Iterator[Row]:
    observed = Synthetic(users=15_400, items=1000, **PURE_TASTE).build().observe()
    training, validation = Fold.everything(observed.shape, Seed(0)).split(0.2)
    held_out = RelMF().objective(observed, validation)
    with use_threads(cores):
        l2 = Neural(refit=False).fit(observed).chosen["l2"]
        ours = curve(Neural().train(observed, training, l2, Seed(0)), held_out)
    theirs = data_loader_curves(observed, training, held_out, l2, cores)
    best_of_ours, best_of_theirs = (min(point[-1] for point in points) for points in (ours, theirs))
    goal = max(best_of_ours, best_of_theirs) * 1.0001
    loading, stepping, _ = min((point for point in theirs if point[-1] <= goal), key=lambda point: sum(point[:2]))
    yield faster(
        "`neural` against a `DataLoader` over all cells, to the same held-out loss",
        loading + stepping,
        min(seconds for seconds, loss in ours if loss <= goal),
        5,
        f"the baseline's best of 3 step sizes, {stepping:.3g} s without its loader; our best loss is "
        f"{best_of_ours / best_of_theirs:.4f} of its best",
    )


def on_20_million_clicks(cores: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        measured = measured_run(on_a_large_log(Path(name), ["neural"]), Path(name), cores)
    yield measured.row("20 million clicks: read, and tune `neural` on the log loss", 4, 1200)
