"""Write the measured section of performance.md, and its chart, from the JSON results."""

import argparse
from pathlib import Path

from .. import store
from ..workloads import CPU, GPU, LONG
from . import chart, text

BEGIN = "<!-- begin: written by python -m benchmarks.report -->"
END = "<!-- end: written by python -m benchmarks.report -->"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=store.RESULTS, help="folder of the JSON files")
    parser.add_argument(
        "--docs", type=Path, default=Path(__file__).parents[2] / "docs", help="folder to write"
    )
    args = parser.parse_args()

    runs = {
        name.upper(): run for name in ("cpu", "gpu") if (run := store.load(args.results / f"{name}.json"))
    }
    if not runs:
        parser.error(f"{args.results} holds no results; run python -m benchmarks first")
    for name, run in runs.items():
        if (backend := run["machine"]["backend"].upper()) != name:
            parser.error(f"{name.lower()}.json was measured on a {backend}")
    for run in runs.values():  # in the workloads' order, whichever were run first
        run["records"] = {name: run["records"][name] for name in CPU | LONG | GPU if name in run["records"]}
    section = text.section(runs, store.load(args.results / "sweep.json"))

    args.docs.mkdir(parents=True, exist_ok=True)
    page = args.docs / "performance.md"
    old = page.read_text(encoding="utf-8") if page.exists() else "# Performance\n"
    if BEGIN not in old:
        old += f"\n{BEGIN}\n{END}\n"
    if END not in old:
        parser.error(f"{page} lacks the closing marker {END}")
    page.write_text(f"{old.partition(BEGIN)[0]}{BEGIN}\n\n{section}\n\n{END}{old.partition(END)[2]}", "utf-8")
    (args.docs / "performance.svg").write_text(chart.svg(runs), "utf-8")


if __name__ == "__main__":
    main()
