"""Run one workload, jaxlm first and then each peer, and give its record."""

import math
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax

from .isolation import describe
from .meters import difference, resident, time_calls, watch_memory
from .workload import Answer, Peer, Workload

PAUSE = 0.3  # BLAS threads spin for a while after their work, which would slow the next contender


def race(build: Callable[[float], Workload], scale: float, only_jaxlm: bool) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    workload = build(scale)
    jax.devices()  # starting the backend is a cost of the process, which `cold` times
    time.sleep(PAUSE)
    peak = watch_memory(workload.memory)
    ours = time_calls(workload.call, workload.repeats)
    record = {
        "size": workload.size,
        "seconds": ours.warm,
        "first": ours.first,
        "first_call_limit": workload.first_call_limit,
        "peak_bytes": peak(),
        "resident": workload.memory_limit and {"peak": resident("VmHWM"), "limit": workload.memory_limit},
        "floor": workload.floor and workload.floor._asdict(),
    }
    best: dict[str, dict[str, Any]] = {}
    for peer in workload.peers:
        if peer.own or not only_jaxlm:
            beat = best.get(peer.name, {}).get("seconds", math.inf)
            entry = _run(peer, ours.result, beat, min(3, workload.repeats))
            if beat == math.inf or entry.get("seconds", math.inf) < beat:
                best[peer.name] = entry
    return record | {"peers": best}


def _run(peer: Peer, ours: Answer, beat: float, repeats: int) -> dict[str, Any]:
    try:
        call = peer.prepare()
        time.sleep(PAUSE)
        theirs = time_calls(call, repeats, beat=beat * peer.share)
        gap = None
        if peer.tolerance is not None:
            gap = difference(peer.expected() if peer.expected else ours, theirs.result)
    except ModuleNotFoundError as error:
        return {"skipped": f"{error.name} is not installed"}
    except Exception as error:
        return {"error": describe(error)}
    facts = {key: getattr(peer, key) for key in ("target", "tolerance", "share", "setting", "own")}
    return {"seconds": theirs.warm / peer.share, "first": theirs.first, "difference": gap} | facts
