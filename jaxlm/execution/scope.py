"""JAX's settings during a call, and the threads that a call uses."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

import jax
import numpy as np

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
    """Float64, with NaN and infinity as ordinary values, for this thread and this block alone."""
    with np.errstate(all="ignore"), ExitStack() as scopes:
        for setting, value in _SETTINGS:
            if setting.value != value:
                scopes.enter_context(setting(value))
        yield


def default_device() -> Any:
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)[0]
    return chosen


def workers(device: Any) -> int:
    """One more than can compute at once, so that the host's copying overlaps the device's work."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return 1 + min(cores, 16 if device.platform == "cpu" else 6)


@cache
def _pool(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "jaxlm")  # kept, since a new thread must fault in its memory afresh


def scan(function: Callable[[Item], Result], slabs: Iterable[Item], entries: int) -> Iterator[Result]:
    """`map` over parts of host data of this many `entries`, on threads if they would repay their cost."""
    if entries < 2**23:
        return map(function, slabs)
    return in_parallel(function, slabs, jax.local_devices(backend="cpu")[0])


def meanwhile(function: Callable[[], Result]) -> Callable[[], Result]:
    """Starts host work on another thread, and gives the function that waits for its result."""
    if _in_pool():
        return function
    return _pool(workers(jax.local_devices(backend="cpu")[0])).submit(function).result


def _in_pool() -> bool:
    """Waiting for the pool from one of its threads could deadlock."""
    return threading.current_thread().name.startswith("jaxlm_")


def in_parallel(
    function: Callable[[Item], Result], items: Iterable[Item], device: Any, devices: int = 1
) -> Iterator[Result]:
    """`map` on threads. Only a few items are under way at once, so memory stays flat and Ctrl-C acts soon."""

    def scoped(item: Item) -> Result:
        with precise(), jax.default_device(device):
            return function(item)

    if _in_pool():
        yield from map(scoped, items)
        return
    count = max(workers(device), 2 * devices)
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
