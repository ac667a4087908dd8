"""Write each replication's data for other libraries."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv as arrow_csv
from filelock import FileLock, Timeout
from scipy import sparse

from testbed.core.errors import InputError
from testbed.data.ratings import Ratings
from testbed.protocols.source import Source, draw_name, draw_seed, training_clicks
from testbed.report.exports import csv_chunks
from testbed.runs.identity import input_digests
from testbed.runs.ownership import Ownership, digest
from testbed.runs.redaction import by_name, renamed
from testbed.scenario.sweep import Sweep
from testbed.worlds.traffic import Visits, impression_tables

INDEX = "draws.csv"
# While this is in the folder, the export is not whole, and the same command starts it again.
STAGING = "UNFINISHED"
# Within it: the lock, the files as they are written, and the digests of those that may have been moved out.
LOCK, FILES, MOVED = "lock", "files", "moved.json"
SHORTEST_ROW = 16


def export(sweep: Sweep, folder: Path, requests: int = 1) -> int:
    """Return the number of draws. Files appear only once all are written, and the index last.

    Only what an unfinished export left, and is unchanged, is ever written over.
    """
    if requests != 1 and not all(_is_ranked(point.scenario.source) for point in sweep.points):
        raise InputError("--requests needs a world with `exposure: ranked`. Set that, or leave the flag out.")
    staging = folder / STAGING
    is_unfinished = staging.is_dir() and {path.name for path in staging.iterdir()} <= {LOCK, FILES, MOVED}
    if folder.exists() and not is_unfinished and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty, and may hold scores. Move it, or choose another --out.")
    _require_space(sweep, folder, requests)
    try:
        staging.mkdir(parents=True, exist_ok=True)
        lock = FileLock(staging / LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another export is writing to {folder}. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None
    with lock:
        written = staging / FILES
        inputs = input_digests([point.scenario for point in sweep.points])
        moved = json.loads((staging / MOVED).read_bytes()) if (staging / MOVED).exists() else {}
        ownership = Ownership(folder, moved, inputs.values())
        ownership.require_replaceable([*moved, INDEX])
        try:
            shutil.rmtree(written, ignore_errors=True)
            index = renamed(_write_draws(sweep, written, requests), by_name(inputs, sweep.written))
            (written / INDEX).write_bytes(b"".join(csv_chunks([index])))
            files = [*sorted(written.glob("*/*")), written / INDEX]
            digests = {file.relative_to(written).as_posix(): digest(file) for file in files}
            ownership.require_replaceable(digests)
            for name in filter(ownership.may_replace, moved):
                (folder / name).unlink(missing_ok=True)
            (written / MOVED).write_text(json.dumps(digests), "utf-8")
            (written / MOVED).replace(staging / MOVED)
            for file in files:
                (place := folder / file.relative_to(written)).parent.mkdir(exist_ok=True)
                file.replace(place)
        finally:
            shutil.rmtree(written, ignore_errors=True)
    shutil.rmtree(staging)
    return index.draw.nunique()


def _require_space(sweep: Sweep, folder: Path, requests: int) -> None:
    """Refuse a log that cannot fit even if every row is as short as can be."""
    sources = [source for point in sweep.points for source in point.scenario.sources if _is_ranked(source)]
    least = max((source.shape()[0] for source in sources), default=0) * requests * SHORTEST_ROW
    free = shutil.disk_usage(next(each for each in (folder, *folder.absolute().parents) if each.exists())).free
    if least > free:
        raise InputError(
            f"With --requests {requests}, one log needs over {least / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB are free. "
            "Lower it, or choose another --out."
        )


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
        # Not through a memory map, which dies of SIGBUS on a full disk.
        with (folder / f"{name}.npy").open("wb") as stream:
            np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": world.shape})
            for block in map(world.block, world.row_blocks):
                stream.write(np.broadcast_to(getattr(block, name), block.gamma.shape).astype("<f8").tobytes())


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
