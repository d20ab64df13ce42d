"""Profile one warm call of each workload, and list its kernels by their time on the device."""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import jax

from .isolation import Record, failed, isolated
from .meters import timed
from .units import duration
from .workload import Draw, Prepare
from .workloads import GPU, gpu

LINE = "{:>10}{:>7}{:>10}  {:.80}"
SHOWN = 15


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(GPU)} (default: those without -host)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the problems or rows by this")
    args = parser.parse_args()
    if unknown := set(args.names) - set(GPU):
        parser.error(f"no workload is called {min(unknown)!r}; choose from {', '.join(GPU)}")

    misses = []
    for name in args.names or [f"gpu-{name}" for name in gpu.SHAPES]:
        workload = GPU[name](args.scale)
        record = isolated(trace, workload.draw, workload.prepare, args.scale)
        if failed(record):
            misses.append(name)
        lines = record.values() if failed(record) else _table(record)
        print(f"{name}: {workload.size}", *lines, "", sep="\n", flush=True)
    sys.exit(f"failed: {' '.join(misses)}" if misses else 0)


def trace(draw: Draw, prepare: Prepare, scale: float) -> Record:
    """Return the device, the seconds of a warm call, and the seconds of each launch of each kernel."""
    device = jax.devices()[0]
    if device.platform != "gpu" and scale >= 1:
        return {"error": gpu.ABSENT}
    prepare(*draw(0))()
    call = prepare(*draw(1))
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # tracing Python would lengthen the gaps between kernels
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            seconds, _ = timed(call)
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))

    launches = defaultdict(list)
    for event in _kernels(profile, device.platform):
        launches[event.name].append(event.duration_ns / 1e9)
    if device.platform == "gpu" and not launches:
        return {"error": "The trace holds no kernel: either none ran, or CUPTI may not profile this GPU."}
    label = device.device_kind if device.platform == "gpu" else gpu.TRIAL
    return {"device": label, "seconds": seconds, "launches": dict(launches)}


def _kernels(profile: "jax.profiler.ProfileData", platform: str) -> Iterator["jax.profiler.ProfileEvent"]:
    """Yield a GPU's kernels and copies. On a CPU, yield XLA's operations, where a loop includes its body."""
    for plane in profile.planes:
        for line in plane.lines:
            if platform != "gpu":
                yield from (event for event in line.events if "hlo_op" in dict(event.stats))
            # The device's other lines, such as "XLA Ops", cover the same time again.
            elif plane.name.startswith("/device:GPU") and line.name.startswith("Stream"):
                yield from line.events


def _table(record: Record) -> Iterator[str]:
    rows = [(sum(times), len(times), name) for name, times in record["launches"].items()]
    rows.sort(reverse=True)
    total, count = sum(row[0] for row in rows), sum(row[1] for row in rows)
    if rest := rows[SHOWN:]:
        rows[SHOWN:] = [(sum(row[0] for row in rest), sum(row[1] for row in rest), f"{len(rest)} others")]
    yield record["device"]
    yield f"The traced call takes {duration(record['seconds'])}, and its {count} launches {duration(total)}."
    yield LINE.format("time", "share", "launches", "kernel")
    for seconds, launches, name in rows:
        yield LINE.format(duration(seconds), f"{seconds / total:.0%}", launches, name)


if __name__ == "__main__":
    main()
