"""Call a function in a new process, where nothing is compiled and no memory is held.

The result is the function's record. It is `{"skipped": ...}` if the function lacks a library or its data, and
`{"error": ...}` if it raises, crashes or takes `limit` seconds.
"""

import os
import pickle
import re
import subprocess
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .workload import Missing

Record = dict[str, Any]
ROOT = Path(__file__).resolve().parents[1]

# A pinned BLAS kernel would slow the peers, and a compile cache would hide the first call.
UNSET = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "JAX_COMPILATION_CACHE_DIR"


def isolated(function: Callable[..., Record], *args: Any, limit: float = 1800, **variables: str) -> Record:
    """Run in a new interpreter, which imports only what the function and its arguments refer to."""
    import cloudpickle

    environment = {name: value for name, value in os.environ.items() if name not in UNSET} | variables
    environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX and PyTorch share the GPU
    command, job = [sys.executable, "-m", __name__], cloudpickle.dumps((function, args))
    try:
        child = subprocess.run(
            command, input=job, stdout=subprocess.PIPE, cwd=ROOT, env=environment, timeout=limit
        )
    except subprocess.TimeoutExpired:
        return {"error": f"no result in {limit:g} s"}
    return (
        {"error": f"the process ended with code {child.returncode}"}
        if child.returncode
        else pickle.loads(child.stdout)
    )


def forked(function: Callable[..., Record], *args: Any, limit: float) -> Record:
    """Run in a copy of this process, which saves the imports. This one must never have used JAX."""
    import multiprocessing

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(_attempt(function, args)))
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(limit) else {"error": f"no result in {limit:g} s"}
    except EOFError:
        child.join()
        return {"error": f"the process ended with code {child.exitcode}"}
    finally:
        child.kill()
        child.join()


def failed(record: Record) -> bool:
    return "error" in record or "skipped" in record


def _attempt(function: Callable[..., Record], args: tuple) -> Record:
    try:
        return function(*args)
    except Missing as error:
        return {"skipped": str(error)}
    except ModuleNotFoundError as error:
        return {"skipped": f"{error.name} is not installed"}
    except Exception as error:
        traceback.print_exc()
        line = f"{type(error).__name__}: {error}".splitlines()[0]
        return {"error": re.sub(r"(/[\w.-]+)+/", "", line)[:200]}  # without folders, as results are published


if __name__ == "__main__":
    with open(os.dup(1), "wb") as reply:
        os.dup2(2, 1)  # what a library prints must not mix with the record
        pickle.dump(_attempt(*pickle.load(sys.stdin.buffer)), reply)
