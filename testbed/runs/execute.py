"""Run tasks in this process or in workers."""

import faulthandler
import multiprocessing
import os
import sys
import warnings
from collections import Counter, deque
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import cast

import cloudpickle
from joblib.externals.loky.backend.process import LokyProcess
from joblib.externals.loky.backend.utils import kill_process_tree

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


def in_workers(tasks: list[Planned], allocation: Allocation, may_fork: bool) -> Finished:
    """Each worker has a pipe of its own, and one task at a time.

    Under `joblib.Parallel` one death fails every running task and hides which was to blame. With one job it also runs
    in this process, where a plug-in that crashes would end the run.
    """
    # A fork need import nothing. It is safe only on Linux, and only if no plug-in or PyTorch has started threads.
    forks = may_fork and sys.platform == "linux" and "torch" not in sys.modules and not any(map(_plugins, tasks))
    waiting = deque(tasks)
    deaths = Counter[str]()
    workers: dict[Connection, BaseProcess] = {}
    running: dict[Connection, Planned] = {}
    try:
        while waiting or running:
            while waiting and len(workers) < allocation.workers:
                workers.update([_start_worker(allocation, forks)])
            for pipe in [pipe for pipe in workers if pipe not in running][: len(waiting)]:
                running[pipe] = waiting.popleft()
                payload = pack(running[pipe])
                # If it died while idle, reading from it will tell.
                with suppress(OSError):
                    pipe.send_bytes(payload)
            for pipe in cast(list[Connection], wait(list(running))):
                task = running.pop(pipe)
                try:
                    result = pipe.recv()
                except (EOFError, OSError):
                    _stop_worker(pipe, workers.pop(pipe))
                    deaths[task.key] += 1
                    if deaths[task.key] < ATTEMPTS:
                        waiting.append(task)
                        continue
                    result = WORKER_DIED
                yield task, result
    finally:
        for worker in workers.items():
            _stop_worker(*worker)


def _start_worker(allocation: Allocation, forks: bool) -> tuple[Connection, BaseProcess]:
    ours, theirs = multiprocessing.Pipe()
    # Unlike Python's own fresh processes, loky's do not run the caller's script again.
    create = multiprocessing.get_context("fork").Process if forks else partial(LokyProcess, env=ONE_BLAS_THREAD)
    process = create(target=_serve_parent, args=(theirs, os.getpid(), allocation))
    with theirs, warnings.catch_warnings():
        # The only other threads are libraries' idle ones.
        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        process.start()
    return ours, process


def _stop_worker(pipe: Connection, process: BaseProcess) -> None:
    kill_process_tree(process)
    pipe.close()


def _serve_parent(pipe: Connection, parent: int, allocation: Allocation) -> None:
    follow_parent(parent)
    if allocation.workers == 1:
        # So that `breakpoint()` in a plug-in reads the terminal.
        with suppress(OSError):
            sys.stdin = os.fdopen(0, closefd=False)
    # A crash in compiled code then says where it happened.
    with suppress(OSError):
        faulthandler.enable(2)
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send_bytes(cloudpickle.dumps(perform(pipe.recv_bytes(), allocation.threads)))
