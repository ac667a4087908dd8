"""Write each replication's data for other libraries."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv as arrow_csv
from scipy import sparse

from testbed.core.errors import InputError
from testbed.data.ratings import Ratings
from testbed.protocols.draws import draw_name, draw_seed, training_clicks
from testbed.protocols.source import Source
from testbed.report.exports import csv_chunks
from testbed.scenario.sweep import Sweep
from testbed.worlds.traffic import Visits
from testbed.worlds.written_log import impression_tables

INDEX = "draws.csv"


def export(sweep: Sweep, folder: Path, requests: int = 1) -> int:
    """Return the number of draws. Files appear only once all are written, and nothing is ever written over."""
    if requests != 1 and not all(_is_ranked(point.scenario.source) for point in sweep.points):
        raise InputError("--requests needs a world with `exposure: ranked`. Set that, or leave the flag out.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty, and may hold scores. Remove it, or choose another --out.")
    try:
        folder.absolute().parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=".export-", dir=folder.absolute().parent))
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None
    try:
        index = _write_draws(sweep, staging / "whole", requests)
        (staging / "whole" / INDEX).write_bytes(b"".join(csv_chunks([index])))
        shutil.copytree(staging / "whole", folder, copy_function=shutil.move, dirs_exist_ok=True)
    finally:
        shutil.rmtree(staging)
    return index.draw.nunique()


def _write_draws(sweep: Sweep, folder: Path, requests: int) -> pd.DataFrame:
    rows = []
    worlds = dict[Source, str]()
    for number, point in enumerate(sweep.points):
        replications = max(study.draws_to_export for study in point.scenario.studies.values())
        for index, source in enumerate(point.scenario.sources):
            if not source.data and source not in worlds:
                worlds[source] = f"world-{len(worlds)}"
                _write_world(source, folder / worlds[source])
            for replication in range(replications):
                if not (folder / (name := draw_name(source, replication))).exists():
                    (folder / name).mkdir(parents=True)
                    if source.data or not source.recipe._has_traffic:
                        _write_clicks(source, replication, folder / name)
                    if _is_ranked(source):
                        _write_impressions(source, replication, requests, folder / name / "impressions.csv")
                place = {"point": number, "world_index": index, "replication": replication}
                rows.append(point.values | place | {"draw": name, "world_folder": worlds.get(source, "")})
    return pd.DataFrame(rows)


def _is_ranked(source: Source) -> bool:
    return not source.data and source.recipe.positions is not None


def _write_impressions(source: Source, replication: int, requests: int, path: Path) -> None:
    seed = draw_seed(source, replication)
    if (policy := source.recipe._ranked) and source.recipe._has_traffic:
        tables = Visits(source.world(), policy, requests).log(seed)
    else:
        tables = impression_tables(source.world(), requests, seed)
    with path.open("wb") as stream:
        for number, table in enumerate(tables):
            arrow_csv.write_csv(table, stream, arrow_csv.WriteOptions(include_header=not number, quoting_style="none"))


def _write_world(source: Source, folder: Path) -> None:
    world = source.world()
    folder.mkdir(parents=True)
    for name in ("gamma",) if source.recipe._has_traffic else ("theta", "gamma"):
        matrix = np.lib.format.open_memmap(folder / f"{name}.npy", "w+", float, world.shape)
        for rows in world.row_blocks:
            matrix[rows] = getattr(world.block(rows), name)
        matrix.flush()


def _write_clicks(source: Source, replication: int, folder: Path) -> None:
    observed = training_clicks(source, replication)
    users, items = observed.clicked_cells
    # Ids must come back unchanged, so this file is for programs, and unlike our tables guards against no spreadsheet.
    table = pd.DataFrame({"user": observed.user_ids[users], "item": observed.item_ids[items]})
    table.to_csv(folder / "clicks.csv", index=False)
    if source.data and source.data.has_ratings:
        rated = Ratings.of(observed.require_impressions())
        low, high = observed.rating_scale or (0, 1)
        table = pd.DataFrame({"user": observed.user_ids[rated.users], "item": observed.item_ids[rated.items]})
        table.assign(rating=(low + (high - low) * rated.outcomes).round(9)).to_csv(folder / "ratings.csv", index=False)
    if not source.data:
        sparse.save_npz(folder / "clicks.npz", observed.clicks)
