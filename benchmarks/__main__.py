"""Time jaxlm beside its peers. Fails if answers disagree or a target is missed."""

import argparse
import sys
from pathlib import Path
from typing import Any

from . import machine, store
from .isolation import isolated
from .peers import r
from .race import race
from .units import duration, size
from .verdicts import FAILURES, Row, judge
from .workloads import CPU, GPU, LONG

LINE = "{:20}{:>9}{:>9}{:>9}  {:26}{:>9}{:>8}{:>8}  {:10}{}"


def main() -> None:
    known = CPU | LONG | GPU
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"workloads, or their first words: {', '.join(known)}")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the problems or rows by this")
    parser.add_argument("--only-jaxlm", action="store_true", help="skip the peers")
    parser.add_argument("--out", type=Path, help="JSON file to update (default: results/BACKEND.json)")
    args = parser.parse_args()

    names = []
    for word in args.names:
        found = [word] if word in known else [name for name in known if name.startswith(f"{word}-")]
        names += found or parser.error(f"no workload is called {word!r}; choose from {', '.join(known)}")

    host = isolated(machine.survey)
    if "error" in host:
        sys.exit(host["error"])
    names = names or list(GPU if host["backend"] == "gpu" else CPU)
    # A trial run must not replace the published figures.
    trial = args.scale != 1 or args.only_jaxlm
    out = args.out or (None if trial else store.RESULTS / f"{host['backend']}.json")
    if out:
        host["limits"] = isolated(machine.limits)
        host["versions"] |= r.versions()

    print(LINE.format("workload", "jaxlm", "first", "memory", "against", "time", "ratio", "target", "", ""))
    failed = []
    for name in names:
        record = isolated(race, known[name], args.scale, args.only_jaxlm, limit=1800 if name in LONG else 600)
        rows = list(judge(record))
        show(name, record, rows)
        if any(row.verdict in FAILURES for row in rows):
            failed.append(name)
        if out:
            store.update(out, host, {name: record})
    sys.exit(f"failed: {' '.join(failed)}" if failed else 0)


def show(name: str, record: dict[str, Any], rows: list[Row]) -> None:
    ours = [name, "", "", ""]
    if "error" not in record:
        ours[1:] = duration(record["seconds"]), duration(record["first"]), size(record["peak_bytes"])
    for row in rows or [Row("")]:
        print(LINE.format(*ours, *row.cells()).rstrip(), flush=True)
        ours = [""] * 4


if __name__ == "__main__":
    main()
