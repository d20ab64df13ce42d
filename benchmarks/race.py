"""Run one workload, with a process each for jaxlm and for every peer, and give its record."""

import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import groupby
from operator import attrgetter, itemgetter

import numpy as np

from . import isolation
from .isolation import Record, failed
from .meters import measure, once, timed
from .workload import Answer, Draw, Peer, Workload

SCRIPT_RUNS = 3


def race(workload: Workload, with_peers: bool) -> Record:
    # The contenders share a temporary folder, which a killed one could not tidy up.
    with tempfile.TemporaryDirectory(prefix="jaxlm-benchmark-") as folder:
        isolated = partial(isolation.isolated, TMPDIR=folder)
        jaxlm = Peer("jaxlm", workload.prepare, imports=workload.imports, repeats=workload.repeats)
        ours = _time(isolated, workload.draw, jaxlm, workload.memory)
        if failed(ours):
            return ours
        answers = ours.pop("answers")
        peers = {
            name: _fastest([_challenge(isolated, workload, peer, answers) for peer in settings])
            for name, settings in groupby(workload.peers if with_peers else (), attrgetter("name"))
        }
    floor = workload.floor and workload.floor._asdict()
    return {"size": workload.size, **ours, "limits": workload.limits, "floor": floor, "peers": peers}


def _time(isolated: Callable[..., Record], draw: Draw, peer: Peer, memory: str | None = None) -> Record:
    take = peer.take  # the process must not be sent the whole peer, which may refer to jaxlm
    record = isolated(measure, lambda seed: take(*draw(seed)), peer.prepare, peer.repeats, memory)
    if peer.imports and not failed(record):
        script = partial(isolated, once, peer.prepare, take(*draw(0)))
        times, results = zip(*(timed(script) for _ in range(SCRIPT_RUNS)), strict=True)
        return next(filter(failed, results), record | {"first": statistics.median(times), "imports": True})
    return record


def _challenge(isolated: Callable[..., Record], workload: Workload, peer: Peer, ours: list[Answer]) -> Record:
    if failed(theirs := _time(isolated, workload.draw, peer)):
        return theirs
    if peer.expected:
        asked = Peer("jaxlm", peer.expected, take=peer.take, repeats=1)
        if failed(record := _time(isolated, workload.draw, asked)):
            return record
        ours = record["answers"]

    gap = None
    if peer.tolerance is not None:
        pairs = list(zip(ours, theirs["answers"], strict=True))
        if workload.checked:
            inputs = map(workload.draw, range(len(pairs)))
            pairs = [[workload.checked(a, *i) for a in pair] for pair, i in zip(pairs, inputs, strict=True)]
        gap = float(np.max([difference(*pair) for pair in pairs]))

    # A peer that takes a share pays for its start once, and does the rest of the work at its warm rate.
    warm = theirs["warm"] and theirs["warm"] / peer.share
    return {
        "first": theirs["first"] + (warm or 0) * (1 - peer.share),
        "warm": warm,
        "difference": gap if gap is not None and np.isfinite(gap) else None,
        "targets": {"first": peer.first, "warm": peer.warm},
        **{key: getattr(peer, key) for key in ("tolerance", "share", "setting", "own")},
    }


def _fastest(settings: list[Record]) -> Record:
    """Join the settings of one peer: the fastest first call, the fastest warm one and the worst answer."""
    if len(settings) == 1 or any(map(failed, settings)):
        return next(filter(failed, settings), settings[0])
    first, warm = (min(settings, key=itemgetter(when)) for when in ("first", "warm"))
    gaps = [setting["difference"] for setting in settings]
    return warm | {
        "first": first["first"],
        "setting": ", then ".join(dict.fromkeys([first["setting"], warm["setting"]])),
        "difference": None if None in gaps else max(gaps),
    }


def difference(ours: Answer, theirs: Answer) -> float:
    """Return the largest relative difference, which is absolute for values below 1 other than errors.

    A peer may answer for only the first problems, or only the first coefficients.
    """
    gaps = [
        np.max(np.abs(a[tuple(map(slice, b.shape))] - b) / np.maximum(np.abs(b), least))
        for a, b, least in zip(ours, theirs, (1.0, 0.0, 1.0), strict=True)
        if b is not None
    ]
    return np.max(gaps)
