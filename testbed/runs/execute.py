"""Run tasks in this process or in workers."""

import os
import sys
import warnings
from collections import Counter, deque
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress

import cloudpickle
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from testbed.core.errors import InputError
from testbed.core.kinds import plugins_in
from testbed.core.parallel import follow_parent, use_threads
from testbed.core.plugins import Plugin
from testbed.runs.plan import Allocation, Planned
from testbed.studies.base import Failure, Incomplete, Output, attempt

ATTEMPTS = 3
ONE_BLAS_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")

TaskResult = Output | Incomplete
Finished = Generator[tuple[Planned, TaskResult], None, None]

WORKER_DIED = Incomplete(
    {},
    [
        Failure(
            "Its worker died every time: it may have run out of memory, crashed in compiled code, or called os._exit."
        )
    ],
)


def perform(task: Planned | bytes, threads: int) -> TaskResult:
    """A worker is sent bytes, so that an error in unpickling a plug-in is caught here too."""

    def unpack_and_run() -> TaskResult:
        planned = _unpack(task) if isinstance(task, bytes) else task
        with use_threads(threads):
            return attempt(planned.function, *planned.arguments)

    return attempt(unpack_and_run)


def pack(task: Planned) -> bytes:
    try:
        return cloudpickle.dumps((_plugins(task), cloudpickle.dumps(task)))
    except Exception as error:
        raise InputError(
            f"The task '{task.title}' cannot be sent to a worker ({error}). "
            "Create such objects inside the plug-in's methods, or use --jobs 1."
        ) from error


def worth_isolating(tasks: list[Planned]) -> bool:
    """A plug-in can end its process without a word, so it gets a worker even on one core, if it can be sent to one."""
    with_plugins = [task for task in tasks if _plugins(task)]
    try:
        for task in with_plugins:
            pack(task)
    except InputError:
        return False
    return bool(with_plugins)


def _plugins(task: Planned) -> list[Plugin]:
    return [plugin for plugin in plugins_in(task.arguments).values() if plugin]


def _unpack(payload: bytes) -> Planned:
    plugins, task = cloudpickle.loads(payload)
    for plugin in plugins:
        plugin.activate()
    return cloudpickle.loads(task)


def in_this_process(tasks: list[Planned], threads: int) -> Finished:
    for task in tasks:
        yield task, perform(task, threads)


def in_workers(tasks: list[Planned], allocation: Allocation) -> Finished:
    """Each worker is a pool of its own.

    Under `joblib.Parallel` one death fails every running task and hides which was to blame. With one job it also runs
    in this process, where a plug-in that crashes would end the run.
    """
    # Importing PyTorch looks like a leak to loky, which then swaps the worker between two tasks and loses nothing.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", module="joblib")
    waiting = deque(tasks)
    deaths = Counter[str]()
    idle = [_start_worker(allocation) for _ in range(allocation.workers)]
    running: dict[Future[TaskResult], tuple[Planned, ProcessPoolExecutor]] = {}
    try:
        while waiting or running:
            while waiting and idle:
                task = waiting.popleft()
                payload = pack(task)
                worker = idle.pop()
                running[_submit(worker, payload, allocation.threads)] = task, worker
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                task, worker = running.pop(future)
                died = isinstance(future.exception(), BrokenProcessPool)
                idle.append(_start_worker(allocation) if died else worker)
                deaths[task.key] += died
                if died and deaths[task.key] < ATTEMPTS:
                    waiting.append(task)
                else:
                    yield task, WORKER_DIED if died else future.result()
    finally:
        for worker in idle + [worker for _, worker in running.values()]:
            worker.shutdown(kill_workers=True)


def _submit(worker: ProcessPoolExecutor, payload: bytes, threads: int) -> Future[TaskResult]:
    try:
        return worker.submit(perform, payload, threads)
    except BrokenProcessPool as error:
        # It died while idle.
        broken: Future[TaskResult] = Future()
        broken.set_exception(error)
        return broken


def _start_worker(allocation: Allocation) -> ProcessPoolExecutor:
    alone = allocation.workers == 1
    return ProcessPoolExecutor(1, initializer=_serve_parent, initargs=(os.getpid(), alone), env=ONE_BLAS_THREAD)


def _serve_parent(parent: int, alone: bool) -> None:
    if alone:
        # So that `breakpoint()` in a plug-in reads the terminal.
        with suppress(OSError):
            sys.stdin = os.fdopen(0, closefd=False)
    follow_parent(parent)
