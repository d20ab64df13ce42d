"""JAX's settings during a call, and the threads that a call uses."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from itertools import chain, islice
from typing import TypeVar

import jax
import numpy as np
import threadpoolctl

Item = TypeVar("Item")
Result = TypeVar("Result")


_SETTINGS = (
    (jax.enable_x64, True),
    (jax.numpy_rank_promotion, "allow"),
    (jax.numpy_dtype_promotion, "standard"),
    (jax.debug_nans, False),
    (jax.debug_infs, False),
)


@contextmanager
def precise() -> Iterator[None]:
    """Compute in float64, with NaN and infinity as ordinary values, for this thread and this block alone."""
    with np.errstate(all="ignore"), ExitStack() as scopes:
        for setting, value in _SETTINGS:
            if setting.value != value:
                scopes.enter_context(setting(value))
        if not jax.sharding.get_abstract_mesh().empty:  # the caller's would clash with those of our programs
            scopes.enter_context(jax.set_mesh(None))
        yield


def cores() -> int:
    """Return how many threads compute at once."""
    return min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 16)


@cache
def _pool(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "jaxlm")  # kept, since a new thread must fault in its memory afresh


def _in_pool() -> bool:
    """Tell whether this is one of the pool's threads, which could deadlock if it waited for the others."""
    return threading.current_thread().name.startswith("jaxlm_")


def scan(function: Callable[[Item], Result], slabs: Iterable[Item], entries: int) -> Iterator[Result]:
    """Map over parts of host data of this many `entries`, on threads if they would repay their cost."""
    return map(function, slabs) if entries < 2**23 else in_parallel(function, slabs)


def meanwhile(function: Callable[[], Result]) -> Callable[[], Result]:
    """Start host work on another thread, and return the function that waits for its result."""
    return function if _in_pool() else _pool(cores()).submit(function).result


class _SerialBlas:
    """A scope in which NumPy's matrix products start no threads, which would spin on our cores."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    @cached_property
    def _libraries(self) -> threadpoolctl.ThreadpoolController:
        return threadpoolctl.ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = self._libraries.limit(limits=1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


serial_blas = _SerialBlas()


def in_parallel(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Iterator[Result]:
    """Map on threads. Only a few items are under way at once, so memory stays flat and Ctrl-C acts soon."""
    first = list(islice(rest := iter(items), 2))
    items = chain(first, rest)
    if _in_pool() or len(first) < 2:
        yield from map(function, items)
        return
    count, device = threads or cores(), jax.default_device.value

    def scoped(item: Item) -> Result:
        with precise(), jax.default_device(device), serial_blas:
            return function(item)

    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(_pool(count).submit(scoped, item))
            if len(pending) > 2 * count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


class _Process:
    """What a forked process must know of its parent, whose threads it lacks."""

    has_fitted = False
    is_forked = False


def refuse_if_forked() -> None:
    """Raise where JAX would hang, waiting for threads that only the parent process has."""
    if _Process.is_forked:
        raise RuntimeError(
            "This process was forked after its parent had used JAX, which cannot run in such a process. "
            'Start workers with multiprocessing.get_context("spawn"), or fit all problems in one batch.'
        )
    _Process.has_fitted = True


def _after_fork() -> None:
    from jax._src.xla_bridge import _backends  # the public ways to ask would start a backend, or take a lock

    _Process.is_forked = _Process.has_fitted or bool(_backends)
    _pool.cache_clear()
    serial_blas.__init__()  # type: ignore[misc]  # a thread that is gone may have held its lock


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
