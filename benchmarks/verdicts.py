"""Judge a workload's record against its targets, for the terminal and the report alike."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from .units import duration, size, times

FAILURES = ("MISSED", "DISAGREES", "ERROR")


class Row(NamedTuple):
    against: str
    time: str = ""
    ratio: float | None = None  # above 1, jaxlm is the faster
    target: float | None = None
    verdict: str = ""
    note: str = ""
    rival: bool = False  # another program, whose answer agrees

    def cells(self) -> list[str]:
        ratios = ["" if r is None else times(r) for r in (self.ratio, self.target)]
        return [self.against, self.time, *ratios, self.verdict, self.note]


def judge(record: dict[str, Any]) -> Iterator[Row]:
    if "error" in record:
        yield Row("", verdict="ERROR", note=record["error"])
        return
    if limit := record["first_call_limit"]:
        ratio = limit / record["first"]
        yield Row("first-call limit", duration(limit), ratio, 1, "met" if ratio >= 1 else "MISSED")
    if memory := record.get("resident"):
        ratio, note = memory["limit"] / memory["peak"], f"the process peaked at {size(memory['peak'])}"
        yield Row("memory limit", size(memory["limit"]), ratio, 1, "met" if ratio >= 1 else "MISSED", note)
    for name, peer in record["peers"].items():
        if "skipped" in peer:
            yield Row(name, verdict="skipped", note=peer["skipped"])
        elif "error" in peer:
            yield Row(name, verdict="ERROR", note=peer["error"])
        else:
            yield _compare(name, peer, record["seconds"])


def _compare(name: str, peer: dict[str, Any], ours: float) -> Row:
    gap, tolerance, target = peer["difference"], peer["tolerance"], peer["target"]
    if tolerance is not None and (gap is None or gap > tolerance):
        note = "an answer is not finite" if gap is None else f"differs by {gap:.1e}, over {tolerance:.1e}"
        return Row(name, duration(peer["seconds"]), None, target, "DISAGREES", note)
    ratio = peer["seconds"] / ours
    verdict = "" if target is None else "met" if ratio >= target else "MISSED"
    notes = [
        peer["setting"],
        f"scaled from {peer['share']:.1%} of the work" if peer["share"] < 1 else "",
        "" if gap is None else f"agrees to {gap:.0e}",
    ]
    note = "; ".join(filter(None, notes))
    return Row(name, duration(peer["seconds"]), ratio, target, verdict, note, rival=not peer["own"])
