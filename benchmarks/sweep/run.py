"""Run each case in a copy of a process that has imported jaxlm and done nothing else."""

from ..isolation import Record, forked
from ..meters import measure
from ..units import duration
from .cases import SERIES, Case


def run(names: list[str], scale: float) -> Record:
    records = {}
    for name in names:
        cases = records[name] = {
            case.label: forked(_measure, case, limit=120) for case in SERIES[name](scale)
        }
        times = (
            f"{duration(c['first'])}/{duration(c['warm'])}" if "first" in c else "error"
            for c in cases.values()
        )
        print(f"{name:22}{', '.join(times)}", flush=True)
    return records


def _measure(case: Case) -> Record:
    record = measure(case.draw, case.prepare, repeats=2, memory="host", fill=0.1)
    kept = "first", "warm", "fastest", "first_programs", "peak_bytes", "input_bytes", "output_bytes"
    return {key: record[key] for key in kept} | {"beside": case.beside}
