"""Describe the source."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np
import pandas as pd

from testbed.core.costs import Size
from testbed.core.finished import Run, Tables
from testbed.data.observed import item_clicks
from testbed.protocols.source import Source
from testbed.studies.base import Outputs, Result, Study
from testbed.studies.description.protocol import protocol_note
from testbed.studies.tasks import Task
from testbed.worlds.profile import long_tail, profile

# Runs of earlier releases may hold these tables of warnings about their files.
STORED_WARNINGS = ("input_guesses", "score_guesses", "ranker_guesses", "loop_guesses")


class Description(Study):
    presenter = "testbed.studies.description.report:DescriptionPresenter"
    csv_tables = ("world", "data")
    has_section = False
    private_tables = ("world_histograms", "long_tail", "protocol", *STORED_WARNINGS)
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
        "protocol": pd.DataFrame([asdict(protocol_note(loaded))]),
        "long_tail": long_tail(np.sort(clicks)[::-1]).assign(counts_repeats=bool(loaded.log)),
    }
