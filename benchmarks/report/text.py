"""The results as Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..sweep.rules import findings
from ..units import duration, size, times
from ..verdicts import judge

WORST = 5  # cases shown for each rule of the sweep, unless more break it


def section(runs: dict[str, Any], sweep: dict[str, Any]) -> str:
    blocks = ["![jaxlm's speed over the fastest peer of each workload](performance.svg)"]
    for name, run in runs.items():
        blocks += _backend(name, run)
    blocks += _losses(runs)
    if sweep:
        blocks += _sweep(sweep)
    return "\n\n".join(blocks)


def hardware(machine: dict[str, Any]) -> str:
    parts = machine["hardware"]
    host = f"{parts['processor']}, {parts['cores']} cores, {parts['memory_gb']} GB"
    return f"{parts['accelerator']} (host: {host})" if parts["accelerator"] else host


def _backend(name: str, run: dict[str, Any]) -> Iterator[str]:
    machine, records = run["machine"], run["records"]
    versions = ", ".join(f"{package} {version}" for package, version in machine["versions"].items())
    yield f"## {name} results"
    yield f"Measured by `python -m benchmarks` on {hardware(machine)}, with {versions}."
    yield (
        "Times are warm medians, in float64, for estimates and standard errors. The ratio is the peer's time "
        "over jaxlm's. A slow peer runs part of the work and its time is scaled, where the note says so."
    )
    rows = []
    for workload, record in records.items():
        ours = [f"`{workload}`", duration(record["seconds"]) if "seconds" in record else ""]
        for row in judge(record):
            rows.append([*ours, *row.cells()])
            ours = ["", ""]
    yield _table(["Workload", "jaxlm", "Against", "Time", "Ratio", "Target", "Result", "Note"], rows)

    limits = machine["limits"]
    yield f"### First calls, memory and the {name}'s limit"
    yield (
        "The first call includes compilation. Peak memory is what the calls add to their inputs, with "
        "results and the compiler; for inputs on a GPU it is an upper bound on the device's. The floor is "
        f"the time to read the inputs once at the measured {limits['bytes_per_second'] / 1e9:,.0f} GB/s, or "
        f"to do one pass's products at the measured {limits['flops_per_second'] / 1e9:,.0f} GFLOP/s, "
        "whichever is longer. An iterative fit needs several passes, and exponentials that it leaves out."
    )
    yield _table(
        ["Workload", "Size", "Warm", "First call", "Peak memory", "Floor", "Warm over floor"],
        ([f"`{key}`", *_costs(record, limits)] for key, record in records.items() if "error" not in record),
    )


def _costs(record: dict[str, Any], limits: dict[str, float]) -> list[str]:
    cells = [
        record["size"],
        duration(record["seconds"]),
        duration(record["first"]),
        size(record["peak_bytes"]),
    ]
    if not record["floor"]:
        return [*cells, "", ""]
    floor, unit = max((work / limits[f"{unit}_per_second"], unit) for unit, work in record["floor"].items())
    bound = "memory" if unit == "bytes" else "arithmetic"
    return [*cells, f"{duration(floor)} ({bound})", times(record["seconds"] / floor)]


def _losses(runs: dict[str, Any]) -> Iterator[str]:
    warm, first = [], []
    for run in runs.values():
        for name, record in run["records"].items():
            rivals = {row.against: record["peers"][row.against] for row in judge(record) if row.rival}
            for peer, theirs in rivals.items():
                if theirs["seconds"] < record["seconds"]:
                    warm.append([f"`{name}`", peer, duration(theirs["seconds"]), duration(record["seconds"])])
                # A scaled peer pays its start once, and the rest of the work at its warm rate.
                once = theirs["first"] + theirs["seconds"] * (1 - theirs["share"])
                if once < record["first"]:
                    first.append([f"`{name}`", peer, duration(once), duration(record["first"])])
    yield "## Where a peer wins"
    for when, rows in ("once warm", warm), ("on the first call", first):
        if rows:
            yield f"These peers are faster {when}:"
            yield _table(["Workload", "Peer", "Its time", "jaxlm"], rows)
        else:
            yield f"No peer is faster {when}."


def _sweep(sweep: dict[str, Any]) -> Iterator[str]:
    yield "## Scaling and other sizes"
    yield f"Measured by `python -m benchmarks.sweep` on {hardware(sweep['machine'])}."
    for rule, cases in findings(sweep["records"]).items():
        broken = sum(case.broken for case in cases)
        shown = cases[: max(broken, WORST)]
        yield f"**{rule}.** The worst {len(shown)} of {len(cases)} cases:"
        yield _table(["Case", "Measured"], ([c.case, c.text + " **(broken)**" * c.broken] for c in shown))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cell.replace('|', '/') for cell in line)} |" for line in lines)
