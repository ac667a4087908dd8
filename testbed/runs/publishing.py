"""The files of a run's folder."""

import os
from collections.abc import Iterable
from pathlib import Path

from testbed.core.finished import Run
from testbed.runs.folder import RunFolder, inputs_of
from testbed.runs.redaction import FAILURE_LOG, without_tracebacks
from testbed.studies.registry import without_csv

# Made to be edited and run, so once it is the user's it is left alone, and stops no run.
SCENARIO = "diagnosis.yaml"


def publish(run: Run, folder: RunFolder, cores: int = 1) -> bool:
    """Return whether the folder keeps a diagnosis.yaml of the user's that is not this run's scenario."""
    from testbed.report.build import report_files
    from testbed.report.overview import presenters

    folder.require_room([name for name in (*run.tables, *run.large) if name not in without_csv()])
    run, log = without_tracebacks(run)
    if log:
        (folder.path / FAILURE_LOG).write_text(log, "utf-8", "backslashreplace")
    elif run.failures.empty:
        (folder.path / FAILURE_LOG).unlink(missing_ok=True)
    files = report_files(run, cores) | _table_files(run)
    if not any(presenter.leaves_scenario for presenter in presenters(run)):
        folder.publish(files, run.manifest)
        return False
    ownership = folder.ownership(inputs_of(run.manifest))
    # A stored run has lost the paths that its own diagnosis.yaml still has.
    is_rebuilt = run.manifest.get("files") == ownership.written and ownership.is_unchanged(SCENARIO)
    if ownership.may_replace(SCENARIO) and not is_rebuilt:
        folder.publish(files | {SCENARIO: _scenario_file(run, folder.path)}, run.manifest)
        return False
    folder.publish(files, run.manifest, kept=[SCENARIO])
    return not ownership.is_input(SCENARIO) and not is_rebuilt


def _table_files(run: Run) -> dict[str, bytes | Iterable[bytes]]:
    from testbed.report.exports import csv_chunks

    files: dict[str, bytes | Iterable[bytes]] = {}
    for name, table in run.tables.items():
        files[f"results/{name}.parquet"] = table.to_parquet(index=False, compression="zstd")
        if name not in without_csv():
            files[f"{name}.csv"] = csv_chunks([table])
    for name, large in run.large.items():
        files[f"results/{name}.parquet"] = large.chunks()
        if name not in without_csv():
            files[f"{name}.csv"] = csv_chunks(large.batches())
    return files


def _scenario_file(run: Run, folder: Path) -> bytes:
    """Paths stay as they were written, so that a run of this file finds its tasks stored."""
    from testbed.display.parts import scenario_yaml

    scenario = dict(run.local_scenario or run.manifest["scenario"] | {"started_in": Path.cwd()})
    if "started_in" in scenario:
        scenario["started_in"] = os.path.relpath(scenario["started_in"], folder.resolve())
    return scenario_yaml(scenario).encode()
