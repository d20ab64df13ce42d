"""The rules that hold at every size, and how near each case comes to breaking them."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..isolation import failed
from ..units import duration, size, times

ERRORS, FIRST, DIRTY, GROWTH, MEMORY, KINDS, USES = (
    "errors",
    "first",
    "dirty",
    "growth",
    "memory",
    "kinds",
    "uses",
)


class Rule(NamedTuple):
    text: str
    limit: float = math.inf


RULES = {
    ERRORS: Rule("Every case runs", 0),
    FIRST: Rule("A first call takes at most 1.5 s more than a warm one", 1.5),
    DIRTY: Rule("A dirty Poisson batch takes at most 3× the time of the clean one", 3),
    GROWTH: Rule("Ten times the rows or problems takes at most 12× the time", 12),
    MEMORY: Rule("Peak memory beyond inputs and outputs is at most the inputs' size plus 1 GB", 1),
    KINDS: Rule("Time for other kinds of input, beside clean float64 (no limit)"),
    USES: Rule("Time for a fit and one use of it, beside the fit alone (no limit)"),
}


class Finding(NamedTuple):
    rule: str
    case: str
    value: float
    text: str

    @property
    def broken(self) -> bool:
        return self.value > RULES[self.rule].limit


def findings(records: dict[str, Any]) -> dict[str, list[Finding]]:
    """Return the text of each rule that applies, with its cases from worst to best."""
    every = [finding for name, cases in records.items() for finding in _series(name, cases)]
    every.sort(key=lambda finding: -finding.value)
    return {rule.text: cases for key, rule in RULES.items() if (cases := [f for f in every if f.rule == key])}


def _series(name: str, cases: dict[str, Any]) -> Iterator[Finding]:
    for label, case in cases.items():
        where = f"{name}: {label}"
        if failed(case):
            yield Finding(ERRORS, where, 1, *case.values())
            continue
        extra = max(0, case["first"] - case["fastest"])  # a warm call that compiles must not hide the cost
        yield Finding(FIRST, where, extra, f"{duration(extra)}; programs compiled: {case['first_programs']}")
        if case["peak_bytes"] is not None:
            used, allowed = max(0, case["peak_bytes"] - case["output_bytes"]), case["input_bytes"] + 1e9
            yield Finding(MEMORY, where, used / allowed, f"{size(used)} of {size(allowed)}")
        if case["beside"] and (base := cases[case["beside"][1]].get("warm")):
            ratio = case["warm"] / base
            text = f"{times(ratio)}: {duration(base)} to {duration(case['warm'])}"
            yield Finding(case["beside"][0], where, ratio, text)
