"""Describe the source."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from testbed.core.costs import Size
from testbed.core.finished import Run, Tables
from testbed.data.observed import item_clicks
from testbed.protocols.log_protocols import Protocol, WeightedClicks
from testbed.protocols.source import Source
from testbed.protocols.validity import weights_are_logged
from testbed.studies.base import Outputs, Result, Study, Task
from testbed.worlds.profile import long_tail, profile


class Description(Study):
    presenter = "testbed.studies.description.report:DescriptionPresenter"
    csv_tables = ("world", "data")
    has_section = False
    private_tables = ("world_histograms", "long_tail", "protocol", "warnings")
    large_tables = ("world_histograms", "long_tail")

    def tasks(self, source: Source, size: Size) -> Iterator[Task]:
        yield Task(describe, (source,), size.one_pass, "data" if source.data else "world")

    @classmethod
    def summarise(cls, outputs: Outputs) -> Tables:
        return outputs.joined("world", "data", "protocol")

    @classmethod
    def result(cls, run: Run) -> Result:
        return Result(run)


def describe(source: Source) -> Tables:
    if not source.data:
        return profile(source.world())
    loaded = source.dataset
    clicks = item_clicks(loaded.observed.clicks)
    if log := loaded.log:
        clicks = np.bincount(log.items, log.counts * log.clicks, len(clicks)).astype(int)
    return {
        "data": pd.DataFrame({"note": loaded.notes}),
        "protocol": pd.DataFrame([_protocol_row(source.protocol)]),
        "long_tail": long_tail(np.sort(clicks)[::-1]).assign(counts_repeats=bool(loaded.log)),
    }


def _protocol_row(protocol: Protocol) -> dict[str, object]:
    """`propensity` names the θ that weights held-out clicks, if those are the test."""
    data = protocol.data
    propensity = protocol.theta_name if isinstance(protocol, WeightedClicks) else ""
    is_guessed = bool(propensity) and not weights_are_logged(protocol.dataset)
    no_verdict = protocol.why_no_verdict()
    caption = protocol.caption.replace("randomly exposed ", "") if no_verdict else protocol.caption
    if is_guessed:
        caption += ", with θ guessed"
    if data.test and data.keep_repeated:
        caption += ", with those that repeat a training pair"
    note = protocol.note()
    if scale := protocol.dataset.observed.rating_scale:
        note += (
            f" Models fit the ratings. MSE and MAE are in their units, with predictions held within {scale}. Other "
            f"metrics, and models that read only clicks, count a rating from {scale.liked:g} as a click."
        )
    elif data.has_ratings:
        note += " A rated cell counts as shown, with an outcome of 0 or 1."
    return {
        "note": note,
        "propensity": propensity,
        "estimated": is_guessed,
        "caption": caption,
        "trained_on": data.feedback,
        "no_verdict": no_verdict,
    }
