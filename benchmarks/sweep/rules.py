"""The rules that hold at every size, and how near each case comes to breaking them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..units import duration, size, times

ERRORS = "Every case runs"
COMPILE = "A first call takes at most 5 s more than a warm one"
GROWTH = "Ten times the rows or problems takes at most 12× the time"
MEMORY = "Peak memory beyond inputs and outputs is at most the inputs' size plus 1 GB"
KINDS = "Time for other kinds of input, beside float64 (no limit)"
MEMBERS = "Time for a fit and one use of it, beside the fit alone (no limit)"
RELATIVE = {"float64": KINDS, "fit alone": MEMBERS}  # by the label of a series' first case


class Finding(NamedTuple):
    rule: str
    case: str
    text: str
    badness: float
    broken: bool = False


def findings(records: dict[str, Any]) -> dict[str, list[Finding]]:
    """For each rule that applies, its cases from worst to best."""
    found = [finding for name, record in records.items() for finding in _series(name, record)]
    found.sort(key=lambda finding: -finding.badness)
    rules = ERRORS, COMPILE, GROWTH, MEMORY, KINDS, MEMBERS
    return {rule: cases for rule in rules if (cases := [f for f in found if f.rule == rule])}


def _series(name: str, record: dict[str, Any]) -> Iterator[Finding]:
    if "error" in record:
        yield Finding(ERRORS, name, record["error"], 1, True)
    cases = record.get("cases", [])
    for i, case in enumerate(cases):
        where = f"{name}: {case['label']}"
        if "error" in case:
            yield Finding(ERRORS, where, case["error"], 1, True)
            continue
        seconds = case["seconds"]
        extra = max(0, case["first"] - seconds)
        yield Finding(COMPILE, where, duration(extra), extra, extra > 5)
        if case["peak_bytes"] is not None:
            used, allowed = max(0, case["peak_bytes"] - case["output_bytes"]), case["input_bytes"] + 1e9
            yield Finding(MEMORY, where, f"{size(used)} of {size(allowed)}", used / allowed, used > allowed)
        rule = GROWTH if case["tenfold"] else RELATIVE.get(cases[0]["label"]) if i else None
        if rule and (base := cases[i - 1 if case["tenfold"] else 0].get("seconds")):
            ratio = seconds / base
            text = f"{times(ratio)}: {duration(base)} to {duration(seconds)}"
            yield Finding(rule, where, text, ratio, rule == GROWTH and ratio > 12)
