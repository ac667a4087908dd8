"""Threads and forks inside one job. Results come back in order, so sums do not depend on the number of cores."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

Piece = TypeVar("Piece")
Result = TypeVar("Result")

_pool: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("pool", default=None)
_inherited: list[Callable[[], Any]] = []


@contextmanager
def use_threads(count: int) -> Iterator[None]:
    """Spread `ordered_map` over `count` threads. BLAS gets one, as its last bits vary with its thread count."""
    with threadpool_limits(1), ThreadPoolExecutor(count) as pool:
        token = _pool.set((pool, count) if count > 1 else None)
        try:
            yield
        finally:
            _pool.reset(token)


def ordered_map(function: Callable[[Piece], Result], pieces: Iterable[Piece]) -> Iterator[Result]:
    """Like `Executor.map`, but only a few results wait in memory."""
    active = _pool.get()
    if active is None:
        yield from map(function, pieces)
        return
    pool, count = active
    waiting: deque[Future[Result]] = deque()
    for piece in pieces:
        waiting.append(pool.submit(function, piece))
        if len(waiting) > 2 * count:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


def for_each(function: Callable[[Piece], object], pieces: Iterable[Piece]) -> None:
    deque(ordered_map(function, pieces), maxlen=0)


def in_forks(jobs: Sequence[Callable[[], Result]], cores: int) -> list[Result]:
    """Run pure Python jobs, which threads cannot share. A fork need import nothing, but is safe only on Linux."""
    if min(cores, len(jobs)) < 2 or sys.platform != "linux":
        return [job() for job in jobs]
    pool = ProcessPoolExecutor(min(cores, len(jobs)), multiprocessing.get_context("fork"), _adopt, (jobs, os.getpid()))
    try:
        with warnings.catch_warnings():
            # The only other threads are libraries' idle pools.
            warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
            return list(pool.map(_do_inherited, range(len(jobs))))
    finally:
        pool.shutdown(cancel_futures=True)


def _adopt(jobs: Sequence[Callable[[], Any]], parent: int) -> None:
    _inherited[:] = jobs
    follow_parent(parent)


def _do_inherited(index: int) -> Any:
    return _inherited[index]()


def follow_parent(parent: int) -> None:
    """In a child process: leave Ctrl-C to the parent, and do not outlive it if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
