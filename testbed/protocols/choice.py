"""Which split a world or a data section gets, and the words for it."""

from dataclasses import asdict, dataclass, replace

import pandas as pd

from testbed.core.seeds import Seed
from testbed.estimators.propensities import KnownPropensity
from testbed.protocols.dataset import Dataset
from testbed.protocols.impression_splits import impression_split, shares_one_draw
from testbed.protocols.options import Data
from testbed.protocols.splits import Gain, HeldOutClicks, Split, click_split, hold_out, random_test_split


@dataclass(frozen=True)
class Protocol:
    """`propensity` names the θ that weights held-out clicks, if those are the test."""

    note: str
    propensity: str = ""
    estimated: bool = False

    def table(self) -> pd.DataFrame:
        return pd.DataFrame([asdict(self)])


def gain_of(dataset: Dataset, data: Data) -> Gain:
    """A test file or a later request is a new draw of relevance, while held-out clicks share the training clicks'."""
    one_draw = shares_one_draw(dataset.log, data) if dataset.log else not (data.test or data.needs_times)
    return "realised" if one_draw else "fresh"


def data_split(dataset: Dataset, data: Data, seed: Seed) -> Split:
    observed = dataset.observed
    if dataset.log and not data.test:
        return impression_split(dataset.log, data, seed)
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
    held = f"The latest {data.test_share:.0%} of the" if data.needs_times else f"A random {data.test_share:.0%} of the"
    if dataset.log and dataset.log.has_random_rows and not data.test:
        rows = (
            "rows are held out, and the random ones among them"
            if data.needs_times
            else "random slates are held out, and"
        )
        return Protocol(
            f"{held} {rows} ranked for each user. An item's gain is its click rate there, whatever its position. "
            "Pairs that also occur in training are kept."
        )
    known = isinstance(data.propensity, KnownPropensity) and bool(dataset.test_theta or dataset.observed.theta)
    theta = data.propensity.name
    if theta in ("auto", "true"):
        theta = "logged" if known else "popularity"
    if dataset.log and not data.test and not shares_one_draw(dataset.log, data):
        note = (
            f"{held} requests are held out, and all items are ranked. Each metric comes naive, IPS-weighted and "
            f"self-normalised (snips), with {theta} propensities. IPS weights a click by 1/θ over the user's requests, "
            "and counts nothing for items that the policy never shows."
        )
        return Protocol(note, theta, estimated=not known)
    if data.test or data.needs_times:
        source, weight = (
            "The test file's clicks are" if data.test else f"{held} rows are",
            "1/θ, and so estimates DCG with the fresh gain γ",
        )
        if dataset.weighted_users is not None and not dataset.weighted_users.all():
            weight += ", for the users in the training file"
    else:
        source = f"A random {data.test_share:.0%} of the clicks are"
        weight = (
            f"(1 − {1 - data.test_share:.4g}θ)/({data.test_share:g}θ), and so estimates DCG with the realised gain "
            "(whether an item is relevant, given that it has no training click)"
        )
        weight += "" if dataset.observed.impressions else ", for users with a training click"
    note = (
        f"{source} held out, and all items that a user did not click in training are ranked. Held-out clicks share "
        f"the log's exposure bias, so each metric comes naive, IPS-weighted and self-normalised (snips), with {theta} "
        f"propensities; MAP has no weighted form. IPS DCG weights a click by {weight}. IPS recall estimates pooled "
        "recall: all users' hits over all their relevant items. Both are only as good as the propensities."
    )
    return Protocol(note, theta, estimated=not known)
