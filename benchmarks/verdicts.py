"""Judge a workload's record against its targets, for the terminal and the report alike."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from .units import duration, size, times

FAILURES = ("MISSED", "DISAGREES", "ERROR")

# For each entry of a record that a workload can limit: when it applies, its name, and how it is written.
LIMITS = {
    "first": ("first", "time limit", duration),
    "process_bytes": ("warm", "memory limit", size),
    "warm_programs": ("warm", "compilation limit", "{} programs".format),
}


class Row(NamedTuple):
    against: str
    seconds: float | None = None
    ratio: float | None = None  # above 1, jaxlm is the faster
    target: float | None = None
    verdict: str = ""
    note: str = ""
    rival: bool = False  # another program, whose answer agrees

    def cells(self) -> list[str]:
        return [duration(self.seconds), times(self.ratio), times(self.target), self.verdict]


def judge(record: dict[str, Any], when: str) -> Iterator[Row]:
    """Yield a row for each peer and then for each limit. `when` is "first" or "warm"."""
    if row := _failure("", record):
        yield row
        return
    for name, peer in record["peers"].items():
        yield _failure(name, peer) or _compare(name, peer, record[when], when)
    for key, limit in record["limits"].items():
        applies, name, write = LIMITS[key]
        if applies == when and (value := record[key]) is not None:
            verdict = "met" if value <= limit else "MISSED"
            yield Row(name, verdict=verdict, note=f"{write(value)}, of at most {write(limit)}")


def _failure(name: str, record: dict[str, Any]) -> Row | None:
    if "skipped" in record:
        return Row(name, verdict="skipped", note=record["skipped"])
    return Row(name, verdict="ERROR", note=record["error"]) if "error" in record else None


def _compare(name: str, peer: dict[str, Any], ours: float | None, when: str) -> Row:
    gap, tolerance, theirs, target = peer["difference"], peer["tolerance"], peer[when], peer["targets"][when]
    if tolerance is not None and (gap is None or gap > tolerance):
        note = "an answer is not finite" if gap is None else f"differs by {gap:.1e}, over {tolerance:.1e}"
        return Row(name, theirs, None, target, "DISAGREES", note)
    if ours is None or theirs is None:
        return Row(name)
    verdict = "" if target is None else "met" if theirs / ours >= target else "MISSED"
    notes = [
        peer["setting"],
        f"scaled from {peer['share']:.1%} of the work" if peer["share"] < 1 else "",
        "" if gap is None else f"agrees to {gap:.0e}",
    ]
    return Row(name, theirs, theirs / ours, target, verdict, "; ".join(filter(None, notes)), not peer["own"])
