"""Threads inside one task. Results come back in order, so sums do not depend on the number of threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from threadpoolctl import threadpool_limits

Piece = TypeVar("Piece")
Result = TypeVar("Result")

_pool: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("pool", default=None)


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
