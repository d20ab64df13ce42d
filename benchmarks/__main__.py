"""Time jaxlm's first and warm calls beside its peers'. Fails if answers disagree or a target is missed."""

import argparse
import compileall
import sys
from pathlib import Path

from . import machine, store
from .isolation import ROOT, Record, failed, isolated
from .peers import r
from .race import race
from .units import size
from .verdicts import FAILURES, Row, judge
from .workloads import CPU, GPU, LONG, gpu

LINE = "{:28}" + "{:>9}{:>9}{:>8} {:10}" * 2 + "{}"


def main() -> None:
    known = CPU | LONG | GPU
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"workloads, or their first words: {', '.join(known)}")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the problems or rows by this")
    parser.add_argument("--no-peers", action="store_true", help="time only jaxlm, beside stored peers")
    parser.add_argument("--out", type=Path, help="JSON file of results (default: results/BACKEND.json)")
    args = parser.parse_args()

    names = []
    for word in args.names:
        found = [word] if word in known else [name for name in known if name.startswith(f"{word}-")]
        names += found or parser.error(f"no workload is called {word!r}; choose from {', '.join(known)}")

    for package in "jaxlm", "benchmarks":
        compileall.compile_dir(ROOT / package, quiet=1)  # as installing would, and did for the peers
    host = isolated(machine.survey)
    if failed(host):
        sys.exit(*host.values())
    on_gpu = host["backend"] == "gpu"
    trial = not on_gpu and any(name in GPU for name in names)
    if trial and args.scale >= 1:
        sys.exit(gpu.ABSENT)
    path = args.out or store.RESULTS / f"{host['backend']}.json"
    stored = store.comparable(path, host)
    # A trial run must not replace the published figures.
    if writes := not args.no_peers and not trial and (args.scale == 1 or args.out):
        host["limits"] = stored["machine"].get("limits") or isolated(machine.limits)
        host["versions"] |= r.versions()

    print(gpu.TRIAL if trial else f"On {host['hardware']['accelerator'] or 'the CPU'}")
    print(LINE.format("", "first", "ratio", "target", "", "warm", "ratio", "target", "", "").rstrip())
    misses = []
    for name in names or (GPU if on_gpu else CPU):
        workload = known[name](args.scale)
        if name in GPU:
            workload = gpu.as_trial(workload) if trial else gpu.for_real(workload)
        record = race(workload, with_peers=not args.no_peers)
        if args.no_peers and not failed(record):
            record["peers"] = _stored_peers(stored["records"].get(name, {}), record["size"])
        _show(name, record)
        if any(row.verdict in FAILURES for when in ("first", "warm") for row in judge(record, when)):
            misses.append(name)
        if writes:
            store.update(path, host, {name: record})
    sys.exit(f"failed: {' '.join(misses)}" if misses else 0)


def _stored_peers(old: Record, size: str) -> Record:
    """Return the peers' times from an earlier run of this size, whose answers are no longer at hand."""
    unchecked = {"tolerance": None, "difference": None, "setting": "stored"}
    return {name: peer | unchecked for name, peer in old["peers"].items()} if old.get("size") == size else {}


def _show(name: str, record: Record) -> None:
    lines = [name]
    if not failed(record):
        first, warm = (Row(name, record[when]).cells() for when in ("first", "warm"))
        programs = f"programs compiled: {record['first_programs']}, then {record['warm_programs'] or 0}"
        lines = [
            LINE.format(name, *first, *warm, "; ".join(filter(None, [programs, size(record["peak_bytes"])])))
        ]
    firsts, warms = ({row.against: row for row in judge(record, when)} for when in ("first", "warm"))
    for against in firsts | warms:
        first, warm = (rows.get(against, Row("")) for rows in (firsts, warms))
        lines.append(LINE.format(f"  {against}", *first.cells(), *warm.cells(), first.note or warm.note))
    print(*map(str.rstrip, lines), sep="\n", flush=True)


if __name__ == "__main__":
    main()
