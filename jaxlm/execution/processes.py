"""What the processes of `jax.distributed` tell each other."""

import pickle
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from jaxlm.execution.arrays import bucket

Result = TypeVar("Result")


def from_all(compute: Callable[[], Result], distributed: bool) -> list[Result]:
    """The result of each process, in their order. An error in one is raised in all, so that none waits."""
    if not distributed:
        return [compute()]
    try:
        message = pickle.dumps((compute(), None))
    except Exception as error:
        _exchange(pickle.dumps((None, (isinstance(error, ValueError), str(error)))))
        raise
    results, failures = zip(*map(pickle.loads, _exchange(message)), strict=True)
    for process, failure in enumerate(failures):
        if failure is not None:
            raise (ValueError if failure[0] else RuntimeError)(f"Process {process} failed. {failure[1]}")
    return list(results)


def _exchange(message: bytes) -> list[bytes]:
    from jax.experimental.multihost_utils import process_allgather

    longest = int(process_allgather(np.array([len(message)]), tiled=True).max())
    padded = np.frombuffer(message.ljust(bucket(max(longest, 1024), 1)), np.uint8)  # pickle ignores a tail
    return [row.tobytes() for row in process_allgather(padded[None], tiled=True)]
