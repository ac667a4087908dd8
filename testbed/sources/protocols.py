"""Which split a world or a data section gets, and the words for it."""

from dataclasses import asdict, dataclass, replace

import pandas as pd

from testbed.data.cells import Stored
from testbed.data.observed import Observed, Revealed
from testbed.estimators.propensities import KnownPropensity
from testbed.evaluation.splits import HeldOutClicks, Split, click_split, hold_out, random_test_split
from testbed.models import Model
from testbed.seeds import Seed
from testbed.sources.data import Data
from testbed.sources.dataset import Dataset
from testbed.worlds.world import World

NO_PROPENSITIES = "This data has no logged propensities. Use `propensity: popularity`."


@dataclass(frozen=True)
class Protocol:
    """`propensity` names the θ that weights held-out clicks, if those are the test."""

    note: str
    propensity: str = ""
    estimated: bool = False

    def table(self) -> pd.DataFrame:
        return pd.DataFrame([asdict(self)])


def observe_for(model: Model, world: World, seed: Seed, with_theta: bool = False) -> Observed:
    propensity, sees_relevance = model.needs()
    observed = world.observe(seed, with_theta or isinstance(propensity, KnownPropensity), model.needs_impressions)
    return Revealed(**vars(observed), gamma=Stored(world.gamma())) if sees_relevance else observed


def data_split(dataset: Dataset, data: Data, seed: Seed) -> Split:
    observed = dataset.observed
    if dataset.relevant is not None and dataset.tested is not None:
        return random_test_split(observed, dataset.relevant, dataset.tested)
    known = replace(observed, theta=dataset.test_theta or observed.theta)
    theta = data.propensity.resolve(data.propensity.lent(known), Seed(seed.root))
    if dataset.relevant is None or dataset.weighted_users is None:
        return hold_out(observed, theta, data.test_share, seed)
    return click_split(observed, HeldOutClicks(dataset.relevant, theta, 1.0, dataset.weighted_users))


def data_protocol(dataset: Dataset, data: Data) -> Protocol:
    if dataset.tested is not None:
        return Protocol("Each user's test items are ranked. They are taken to have been exposed at random.")
    known = isinstance(data.propensity, KnownPropensity) and bool(dataset.test_theta or dataset.observed.theta)
    theta = data.propensity.name
    if theta in ("auto", "true"):
        theta = "logged" if known else "popularity"
    if data.test:
        source, weight = "The test file's clicks are", "1/θ, and so estimates DCG with the fresh gain γ"
        if dataset.weighted_users is not None and not dataset.weighted_users.all():
            weight += ", for the users in the training file"
    else:
        source = f"A random {data.test_share:.0%} of the clicks are"
        weight = (
            f"(1 − {1 - data.test_share:.4g}θ)/({data.test_share:g}θ), and so estimates DCG with the realised gain "
            "(whether an item is relevant, given that it has no training click), for users with a training click"
        )
    note = (
        f"{source} held out, and all items that a user did not click in training are ranked. Held-out clicks share "
        f"the log's exposure bias, so each metric comes naive, IPS-weighted and self-normalised (snips), with {theta} "
        f"propensities; MAP has no weighted form. IPS DCG weights a click by {weight}. IPS recall estimates pooled "
        "recall: all users' hits over all their relevant items. Both are only as good as the propensities."
    )
    return Protocol(note, theta, estimated=not known)
