"""Sweep dirty data, families, sizes, entry points and kinds of input. Fails if a rule is broken."""

import argparse
import sys
from pathlib import Path

from .. import machine, store
from ..isolation import failed, isolated
from .cases import SECTIONS, SERIES
from .rules import findings
from .run import run


def main() -> None:
    choices = "; ".join(f"{name} ({', '.join(section)})" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"sections or their series: {choices}")
    parser.add_argument("--scale", type=float, default=1.0, help="below 1, shrink or skip the largest cases")
    parser.add_argument("--worst", type=int, default=5, help="cases to print for each rule, at least")
    parser.add_argument("--out", type=Path, help="JSON file to update (default: results/sweep.json)")
    args = parser.parse_args()

    names = [name for word in args.names or SECTIONS for name in SECTIONS.get(word, [word])]
    if unknown := set(names) - set(SERIES):
        parser.error(f"nothing is called {min(unknown)!r}; choose from {choices}")

    print("Each case's first/warm times:", flush=True)
    records = isolated(run, names, args.scale)
    if failed(records):
        sys.exit(*records.values())
    # A trial run must not replace the published figures.
    if args.scale == 1 or args.out:
        store.update(args.out or store.RESULTS / "sweep.json", isolated(machine.survey), records)

    broken = 0
    for rule, cases in findings(records).items():
        count = sum(case.broken for case in cases)
        broken += count
        print(f"\n{rule}")
        for case in cases[: max(count, args.worst)]:
            print(f"  {'BROKEN' if case.broken else '':8}{case.case:60}{case.text}")
    sys.exit(f"\nbroken: {broken}" if broken else 0)


if __name__ == "__main__":
    main()
