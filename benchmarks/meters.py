"""Time, memory and agreement."""

import ctypes
import gc
import math
import re
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from .workload import Answer


class Timing(NamedTuple):
    first: float
    warm: float
    result: Any


def time_calls(
    call: Callable[[], Any], repeats: int = 3, fill: float = 0.7, beat: float = math.inf
) -> Timing:
    """The first call, then the median of `repeats` or more: as many as take `fill` seconds.

    Repeats end early once a warm call has no hope of being faster than `beat`.
    """
    times: list[float] = []
    while len(times) <= repeats or sum(times[1:]) < fill:
        result = None  # or two results would count towards the peak memory
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        if len(times) > 1 and min(times) > 1.2 * beat:
            break
    return Timing(times[0], statistics.median(times[1:]), result)


def watch_memory(where: str | None = "host") -> Callable[[], int | None]:
    """A function that gives the peak, in bytes above what is held now, or None if it is unknown."""
    gc.collect()
    if where == "device" and (stats := jax.devices()[0].memory_stats()):
        # A device's peak cannot be reset, so this is an upper bound.
        return lambda: jax.devices()[0].memory_stats()["peak_bytes_in_use"] - stats["bytes_in_use"]
    if where == "host":
        with suppress(OSError, AttributeError):  # needs Linux and glibc
            ctypes.CDLL("libc.so.6").malloc_trim(0)  # reuse of freed pages would go unseen
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            held = resident("VmRSS")
            return lambda: max(0, resident("VmHWM") - held)
    return lambda: None


def resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def difference(ours: Answer, theirs: Answer) -> float | None:
    """The largest relative difference (absolute for estimates below 1); None if it is not finite.

    A peer may answer for only the first problems, or only the first coefficients.
    """
    worst = []
    for a, b, least in (ours.coef, theirs.coef, 1.0), (ours.se, theirs.se, 0.0):
        if b is not None:
            b = np.asarray(b.cpu() if hasattr(b, "cpu") else b)
            a = np.asarray(a)[tuple(map(slice, b.shape))]
            worst.append(np.max(np.abs(a - b) / np.maximum(np.abs(b), least)))
    return float(max(worst)) if np.isfinite(worst).all() else None
