"""Run tasks on a dask.distributed cluster. Input files and plug-ins travel with the tasks.

joblib's Dask back end would cancel all other tasks when one kills its workers, so futures are used directly.
"""

import uuid
from concurrent.futures import CancelledError

from distributed import Client, Future, KilledWorker, Worker, WorkerPlugin, as_completed
from threadpoolctl import threadpool_limits

from testbed.core.errors import InputError
from testbed.readers import files
from testbed.runs.execute import WORKER_DIED, Finished, TaskResult, pack, perform
from testbed.runs.identity import environment, input_files, installed_version, optional_versions
from testbed.runs.plan import Planned, useful_workers
from testbed.studies.base import Failure, Incomplete

CONNECT_SECONDS = 15


class Inputs(WorkerPlugin):
    """The scheduler installs this on every worker, including those that join later."""

    def __init__(self, contents: dict[str, bytes]) -> None:
        self.contents = contents

    def setup(self, worker: Worker) -> None:
        # For good, since tasks that share a process would undo each other's limits.
        threadpool_limits(1)
        files.shipped.maps.append(self.contents)

    def teardown(self, worker: Worker) -> None:
        files.shipped.maps[:] = [contents for contents in files.shipped.maps if contents is not self.contents]


def on_cluster(tasks: list[Planned], address: str) -> Finished:
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No scheduler answers at {address} ({error}). Start one with `dask scheduler`.") from None
    name = f"testbed-{uuid.uuid4().hex}"
    with client:
        inputs = {file.digest: file.stored_bytes() for file in input_files([task.arguments for task in tasks])}
        try:
            client.register_plugin(Inputs(inputs), name=name)
        except Exception as error:
            raise InputError(f"The cluster cannot load mnar-testbed ({error}). Install it on every machine.") from None
        try:
            cores = list(client.nthreads().values()) or [1]
            threads = max(1, min(*cores, sum(cores) // useful_workers(tasks)))
            futures = {
                client.submit(_perform_here, pack(task), threads, _versions_for(task), key=f"{name}-{task.key}"): task
                for task in tasks
            }
            for future in as_completed(futures, loop=client.loop):
                yield futures.pop(future), _outcome(future, address)
                future.release()
        finally:
            if client.status == "running":
                client.unregister_worker_plugin(name)


def _outcome(future: Future, address: str) -> TaskResult:
    try:
        return future.result()
    except KilledWorker:
        return WORKER_DIED
    except (CancelledError, OSError) as error:
        raise ConnectionError(f"The scheduler at {address} was lost") from error


def _versions_for(task: Planned) -> dict[str, str]:
    return environment() | optional_versions(task.arguments)


def _perform_here(task: bytes, threads: int, expected: dict[str, str]) -> TaskResult:
    """A result from other versions would be stored as if it came from ours."""
    here = {name: installed_version(name) for name in expected} | environment()
    if different := [name for name, version in here.items() if expected.get(name) != version]:
        text = f"A worker differs from this machine in: {', '.join(different)}. Install the same versions."
        return Incomplete({}, [Failure(text)])
    return perform(task, threads)
