"""The protocol of real data, in words."""

from dataclasses import dataclass, replace

from testbed.protocols.collection import JudgedOn
from testbed.protocols.dataset import Dataset
from testbed.studies.description.validity import weights_are_logged, why_no_verdict


@dataclass(frozen=True)
class ProtocolNote:
    """`propensity` names the θ that weights held-out clicks, if those are the test. `caption` says on what.

    `no_verdict` says why these data cannot show which model is better, if they cannot.
    """

    note: str
    propensity: str = ""
    estimated: bool = False
    caption: str = ""
    trained_on: str = "clicks"
    no_verdict: str = ""


CAPTIONS = {
    JudgedOn.TESTED_ITEMS: "each user's randomly exposed test items",
    JudgedOn.COMPLETE_TEST: "all pairs of a fully observed test",
    JudgedOn.OTHER_CLICKS: "all items, judged by separate test clicks",
    JudgedOn.HELD_OUT_CLICKS: "all items, judged by held-out clicks",
    JudgedOn.RANDOM_ROWS: "each user's held-out random rows",
    JudgedOn.HELD_OUT_REQUESTS: "all items, judged by held-out requests",
    JudgedOn.LAST_REQUESTS: "the items of each user's held-out request",
}


def protocol_note(dataset: Dataset) -> ProtocolNote:
    data = dataset.options
    found = _how_judged(dataset)
    caption = CAPTIONS[dataset.collection.judged_on]
    no_verdict = why_no_verdict(dataset)
    if no_verdict and dataset.collection.judged_on == JudgedOn.TESTED_ITEMS:
        caption = "each user's test items"
    if found.estimated:
        caption += ", with θ guessed"
    if data.test and data.keep_repeated:
        caption += ", with those that repeat a training pair"
    note = found.note
    if scale := dataset.observed.rating_scale:
        note += (
            f" Models fit the ratings. MSE and MAE are in their units, with predictions held within {scale}. Other "
            f"metrics, and models that read only clicks, count a rating from {scale.liked:g} as a click."
        )
    elif data.has_ratings:
        note += " A rated cell counts as shown, with an outcome of 0 or 1."
    return replace(found, note=note, caption=caption, trained_on=data.feedback, no_verdict=no_verdict)


def _how_judged(dataset: Dataset) -> ProtocolNote:
    data = dataset.options
    judged_on = dataset.collection.judged_on
    if judged_on == JudgedOn.TESTED_ITEMS:
        return ProtocolNote("Each user's test items are ranked.")
    if dataset.complete:
        return ProtocolNote(f"The test is complete, so it needs no weights. {dataset.complete.note}")
    if judged_on == JudgedOn.LAST_REQUESTS:
        assert dataset.log
        which = "the last request" if dataset.log.sample.has_times else "one request, picked at random,"
        return ProtocolNote(
            f"For each user with several, {which} is held out, as is the only request of a fifth of the others, and "
            "its items are ranked. The policy chose and placed them, so this shows how well a model reorders the "
            "policy's slates, and not what it would earn."
        )
    held = f"{'The latest' if data.needs_times else 'A random'} {data.test_share:.0%} of the"
    if judged_on == JudgedOn.RANDOM_ROWS:
        rows = "rows are held out, and the random ones among them"
        return ProtocolNote(
            f"{held} {rows if data.needs_times else 'random slates are held out, and'} ranked for each user. An item's "
            "gain is its click rate there, whatever its position. Pairs that also occur in training are kept."
        )
    is_known = weights_are_logged(dataset)
    theta = data.propensity.name
    if theta in ("auto", "true"):
        theta = "logged" if is_known else "popularity"
    if judged_on == JudgedOn.HELD_OUT_REQUESTS:
        note = (
            f"{held} requests are held out, and all items are ranked. Each metric comes naive, IPS-weighted and "
            f"self-normalised (snips), with {theta} propensities. IPS weights a click by 1/θ over the user's requests."
        )
        return ProtocolNote(note, theta, estimated=not is_known)
    if judged_on == JudgedOn.OTHER_CLICKS:
        clicks = "The test file's clicks are" if data.test else f"{held} rows are"
        weight = "1/θ, and so estimates DCG with the fresh gain γ"
        if dataset.weighted_users is not None and not dataset.weighted_users.all():
            weight += ", for the users in the training file"
    else:
        clicks = f"{held} clicks are"
        weight = (
            f"(1 − {1 - data.test_share:.4g}θ)/({data.test_share:g}θ), and so estimates DCG with the realised gain "
            "(whether an item is relevant, given that it has no training click)"
        )
        weight += "" if dataset.collection.has_unclicked_rows else ", for users with a training click"
    note = (
        f"{clicks} held out, and all items that a user did not click in training are ranked. Held-out clicks share "
        f"the log's exposure bias, so each metric comes naive, IPS-weighted and self-normalised (snips), with {theta} "
        f"propensities; MAP has no weighted form, and nDCG no IPS form. IPS DCG weights a click by {weight}. "
        "IPS recall estimates pooled recall: all users' hits over all their relevant items."
    )
    return ProtocolNote(note, theta, estimated=not is_known)
