"""Time, memory and compilations, as measured inside a contender's own process."""

import ctypes
import gc
import re
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from .workload import Answer, Draw, Prepare

MOST_CALLS = 100


def measure(
    draw: Draw, prepare: Prepare, repeats: int, memory: str | None = None, fill: float = 0.7
) -> dict[str, Any]:
    """Time a first call and then warm ones, each on the data of a new seed.

    There are at least `repeats` warm calls, and more until `fill` seconds have passed. The record holds the
    answers of the first two calls.
    """
    inputs = draw(0)
    call = prepare(*inputs)
    warnings.simplefilter("ignore")  # only now, since importing statsmodels turns its own back on
    programs, peak = _watch_compiler(), _watch_memory(memory)
    first, answer = timed(call)
    record = {"first": first, "first_programs": programs(), "peak_bytes": peak()}
    record |= {"input_bytes": _bytes(inputs), "output_bytes": _bytes(answer), "answers": [_fetch(answer)]}

    times, counts, start = [], [], time.perf_counter()
    while len(times) < repeats or (0 < len(times) < MOST_CALLS and time.perf_counter() < start + fill):
        del inputs, call, answer  # two sets of inputs may not fit on a device
        inputs = draw(len(times) + 1)
        call = prepare(*inputs)
        programs()
        seconds, answer = timed(call)
        if not times:
            record["answers"].append(_fetch(answer))
        times.append(seconds)
        counts.append(programs())
    return record | {
        "warm": statistics.median(times) if times else None,
        "fastest": min(times, default=None),
        "warm_programs": max(counts, default=None),
        "process_bytes": record["peak_bytes"] and memory == "host" and _resident("VmHWM"),
    }


def once(prepare: Prepare, inputs: tuple) -> dict[str, Any]:
    """Do what a script does, for a caller that times the whole process."""
    call = prepare(*inputs)
    warnings.simplefilter("ignore")
    call()
    return {}


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def _watch_compiler() -> Callable[[], int]:
    """Return a function that counts the programs that JAX has compiled since it was last asked."""
    events: list[str] = []
    if jax := sys.modules.get("jax"):
        jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))

    def count() -> int:
        compiled = events.count("/jax/core/compile/backend_compile_duration")
        events.clear()
        return compiled

    return count


def _watch_memory(where: str | None) -> Callable[[], int | None]:
    """Return a function that gives the peak, in bytes above what is held now, or None if it is unknown."""
    gc.collect()
    if where == "device" and (held := (device := sys.modules["jax"].devices()[0]).memory_stats()):
        # A device's peak cannot be reset, so this is an upper bound.
        return lambda: device.memory_stats()["peak_bytes_in_use"] - held["bytes_in_use"]
    if where == "host":
        with suppress(OSError, AttributeError):  # needs Linux and glibc
            ctypes.CDLL("libc.so.6").malloc_trim(0)  # reuse of freed pages would go unseen
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            held = _resident("VmRSS")
            return lambda: max(0, _resident("VmHWM") - held)
    return lambda: None


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _bytes(value: Any) -> int:
    if isinstance(value, tuple | list):
        return sum(map(_bytes, value))
    return (
        int(np.sum(value.memory_usage())) if hasattr(value, "memory_usage") else getattr(value, "nbytes", 0)
    )


def _fetch(answer: Answer) -> Answer:
    """Return the answer in NumPy, from whichever library or device holds it."""
    return Answer(*(a if a is None else np.asarray(a.cpu() if hasattr(a, "cpu") else a) for a in answer))
