"""The results as Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..isolation import failed
from ..sweep.rules import findings
from ..units import duration, size, times
from ..verdicts import judge

WORST = 5  # cases shown for each rule of the sweep, unless more break it


def section(runs: dict[str, Any], sweep: dict[str, Any]) -> str:
    blocks = [
        "![jaxlm's speed over each workload's fastest peer, on the first call and warm](performance.svg)"
    ]
    for name, run in runs.items():
        blocks += _backend(name, run)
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
    yield (
        f"Measured by `python -m benchmarks` on {hardware(machine)}, with {versions}. Times are in float64, "
        "for estimates and standard errors. A ratio is the peer's time over jaxlm's, and is bold where the "
        "peer wins."
    )

    yield "### First calls"
    yield (
        "Each is the first call in a new process, with no cache on disk. It includes compilation, and "
        "whatever the call imports. A script's time is that of its whole process."
    )
    yield _races(records, "first")

    yield "### Warm calls"
    yield "Each is the median of later calls in that process, on new data each time."
    yield _races({key: record for key, record in records.items() if record.get("warm")}, "warm")

    limits = machine["limits"]
    yield f"### Sizes, memory and the {name}'s limit"
    yield (
        "Programs and peak memory are what the first call compiles and what it adds to its inputs; for "
        "inputs on a GPU the memory is an upper bound on the device's. The floor is "
        f"the time to read the inputs once at the measured {limits['bytes_per_second'] / 1e9:,.0f} GB/s, or "
        f"to do one pass's products at the measured {limits['flops_per_second'] / 1e9:,.0f} GFLOP/s, "
        "whichever is longer. An iterative fit needs several passes, and exponentials that it leaves out."
    )
    yield _table(
        ["Workload", "Size", "Programs", "Peak memory", "Floor", "Warm over floor"],
        ([f"`{key}`", *_costs(record, limits)] for key, record in records.items() if not failed(record)),
    )


def _races(records: dict[str, Any], when: str) -> str:
    lines = []
    for name, record in records.items():
        ours = [
            f"`{name}`",
            duration(record.get(when)) + " (script)" * (when == "first" and "imports" in record),
        ]
        for row in judge(record, when):
            time, ratio, target, verdict = row.cells()
            if time or verdict:
                ratio = f"**{ratio}**" if row.rival and row.ratio < 1 else ratio
                lines.append([*ours, row.against, time, ratio, target, verdict, row.note])
                ours = ["", ""]
    return _table(["Workload", "jaxlm", "Against", "Time", "Ratio", "Target", "Result", "Note"], lines)


def _costs(record: dict[str, Any], limits: dict[str, float]) -> list[str]:
    cells = [record["size"], str(record["first_programs"]), size(record["peak_bytes"])]
    if not record["floor"]:
        return [*cells, "", ""]
    floor, unit = max((work / limits[f"{unit}_per_second"], unit) for unit, work in record["floor"].items())
    bound = "memory" if unit == "bytes" else "arithmetic"
    return [*cells, f"{duration(floor)} ({bound})", times(record["warm"] / floor)]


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
