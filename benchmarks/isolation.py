"""Call a function in a new process, where nothing is compiled and no memory is held."""

import multiprocessing
import os
import re
import tempfile
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any


def isolated(function: Callable[..., dict[str, Any]], *args: Any, limit: float = 600) -> dict[str, Any]:
    """The function's record, or `{"error": ...}` if it raises, crashes or takes `limit` seconds."""
    # A pinned BLAS kernel would slow the peers, and a compile cache would hide the first call.
    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "JAX_COMPILATION_CACHE_DIR":
        os.environ.pop(name, None)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX and PyTorch share the GPU

    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    folder = tempfile.TemporaryDirectory(prefix="jaxlm-benchmark-")  # a killed child cannot tidy up
    child = context.Process(target=_reply, args=(sender, folder.name, function, args))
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
        folder.cleanup()


def _reply(sender: Connection, folder: str, function: Callable[..., dict[str, Any]], args: tuple) -> None:
    tempfile.tempdir = folder
    try:
        sender.send(function(*args))
    except Exception as error:
        traceback.print_exc()
        sender.send({"error": describe(error)})


def describe(error: Exception) -> str:
    """One line, without folders, since results are published."""
    line = f"{type(error).__name__}: {error}".splitlines()[0]
    return re.sub(r"(/[\w.-]+)+/", "", line)[:200]
