"""Sweep sizes, families, entry points and kinds of input. Fails if a rule is broken."""

import argparse
import sys
from pathlib import Path

from .. import machine, store
from ..isolation import isolated
from ..units import duration
from .cases import SECTIONS
from .measure import measure
from .rules import findings


def main() -> None:
    known = {name: series for section in SECTIONS.values() for name, series in section.items()}
    choices = "; ".join(f"{name} ({', '.join(section)})" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"sections or their series: {choices}")
    parser.add_argument("--scale", type=float, default=1.0, help="below 1, shrink or skip the largest cases")
    parser.add_argument("--worst", type=int, default=8, help="cases to print for each rule, at least")
    parser.add_argument("--out", type=Path, help="JSON file to update (default: results/sweep.json)")
    args = parser.parse_args()

    names = [name for word in args.names or SECTIONS for name in SECTIONS.get(word, [word])]
    if unknown := set(names) - set(known):
        parser.error(f"nothing is called {min(unknown)!r}; choose from {choices}")
    # A trial run must not replace the published figures.
    out = args.out or (store.RESULTS / "sweep.json" if args.scale == 1 else None)
    host = isolated(machine.survey)

    records = {}
    for name in names:
        record = records[name] = isolated(measure, known[name], args.scale, limit=180)
        warm = [
            duration(case["seconds"]) if "seconds" in case else "error" for case in record.get("cases", [])
        ]
        print(f"{name:22}{record.get('error') or ', '.join(warm)}", flush=True)
        if out:
            store.update(out, host, {name: record})

    broken = 0
    for rule, cases in findings(records).items():
        count = sum(case.broken for case in cases)
        broken += count
        print(f"\n{rule}")
        for case in cases[: max(count, args.worst)]:
            print(f"  {'BROKEN' if case.broken else '':8}{case.case:52}{case.text}")
    sys.exit(f"\nbroken: {broken}" if broken else 0)


if __name__ == "__main__":
    main()
