"""Time, profile and test jaxlm on the GPU in under 8 minutes, and write the results into one folder."""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from . import machine
from .isolation import ROOT, failed, isolated
from .workloads.gpu import ABSENT, TRIAL

# Each part may take its share of the time that is left, so what one leaves goes to those after it.
SHARES = {"timings": 11, "profile": 2, "tests": 3, "tests-compiled": 3}
GRACE = 8  # seconds for an interrupted pytest to print what it has found


class Part(NamedTuple):
    arguments: list[str]  # of `python -m`
    variables: dict[str, str]


def main() -> None:
    start = time.monotonic()
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"give all the time to some of {', '.join(SHARES)}")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "gpu", help="default: build/gpu")
    parser.add_argument("--seconds", type=float, default=465, help="the limit on the whole (default: 465)")
    parser.add_argument("--scale", type=float, default=1.0, help="below 1, shrink the work and allow a CPU")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(SHARES):
        parser.error(f"no part is called {min(unknown)!r}; choose from {', '.join(SHARES)}")
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:  # a part must not outlive this process
        signal.signal(number, signal.default_int_handler)

    host = isolated(machine.survey, limit=min(60, args.seconds))
    if failed(host):
        sys.exit(*host.values())
    on_gpu = host["backend"] == "gpu"
    if not on_gpu and args.scale >= 1:
        sys.exit(ABSENT)

    folder = args.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    for name in "summary.txt", "gpu.json", *(f"{name}.txt" for name in SHARES):
        (folder / name).unlink(missing_ok=True)  # an earlier run's results must not pass for this one's

    def say(line: str) -> None:
        print(line, flush=True)
        with open(folder / "summary.txt", "a", encoding="utf-8") as summary:
            print(line, file=summary)

    say(host["hardware"]["accelerator"] if on_gpu else TRIAL)
    say(", ".join(f"{package} {version}" for package, version in host["versions"].items()))
    parts, outcomes = _parts(folder, args.scale, on_gpu), []
    names = [name for name in SHARES if name in (args.parts or SHARES)]
    for index, name in enumerate(names):
        began, log = time.monotonic(), folder / f"{name}.txt"
        share = SHARES[name] / sum(SHARES[later] for later in names[index:])
        outcomes.append(_run(parts[name], log, share * (start + args.seconds - began)))
        say(f"{log.name:20}{outcomes[-1]} after {time.monotonic() - began:.0f} s{_conclusion(log)}")
    print(f"The results are in {folder}")
    sys.exit(any(outcome != "passed" for outcome in outcomes))


def _parts(folder: Path, scale: float, on_gpu: bool) -> dict[str, Part]:
    # With -v, the log has each finished test even if pytest is killed.
    pytest = ["pytest", "-v", "--tb=short", "--continue-on-collection-errors"]
    if find_spec("xdist"):
        pytest += ["-n", "auto", "--maxprocesses", "16", "--dist", "loadfile"]
    return {
        "timings": Part(["benchmarks", "gpu", f"--scale={scale}", f"--out={folder / 'gpu.json'}"], {}),
        "profile": Part(["benchmarks.kernels", f"--scale={scale}"], {}),
        "tests": Part(pytest, {}),
        "tests-compiled": Part(
            [*pytest, "--compiled", "tests/engine"], {"JAX_PLATFORMS": "cuda"} if on_gpu else {}
        ),
    }


def _run(part: Part, log: Path, seconds: float) -> str:
    """Run a part for at most this long, with its output in `log`, and return how it ended."""
    variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # the first process would take 75% of the GPU's memory
    }
    with open(log, "wb") as output:
        child = subprocess.Popen(
            [sys.executable, "-m", *part.arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=ROOT,
            env=os.environ | variables | part.variables,
            start_new_session=True,  # so that its own children can be stopped with it
        )
    try:
        return "FAILED" if child.wait(max(seconds - GRACE, 0)) else "passed"
    except subprocess.TimeoutExpired:
        os.killpg(child.pid, signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            child.wait(min(GRACE, seconds))
        return "CUT SHORT"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)


def _conclusion(log: Path) -> str:
    """Return what a log says of failures, of missing peers and of the number of tests."""
    text = log.read_text(encoding="utf-8", errors="replace")
    found = re.findall(r"^failed: .*|\S+ is not installed|(?<== )\d+ \w+.*(?= in \d)", text, re.MULTILINE)
    return "".join(f"; {remark}" for remark in dict.fromkeys(found))


if __name__ == "__main__":
    main()
