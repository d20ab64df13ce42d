"""Hands chunks to devices, and brings their results back."""

from collections.abc import Callable, Iterable
from itertools import cycle
from typing import Any

import jax

from jaxlm.execution.packing import Chunk, Packed
from jaxlm.execution.parcels import Parcel
from jaxlm.execution.progress import tracked
from jaxlm.execution.scope import in_parallel


def dispatch(
    compiled: Callable[..., Parcel], packed: Packed, work: list[Chunk], device: Any, mesh: tuple[Any, ...]
) -> Iterable[tuple[Chunk, Parcel]]:
    """Each chunk with its result, in order. The devices of a `mesh` take the chunks in turn."""
    if len(work) == 1 and not mesh:
        with jax.default_device(device):
            return [(work[0], compiled(*packed.cut(work[0])).on_host())]
    copies = dict.fromkeys(mesh[: len(work)] or (device,), packed)
    if not packed.groups and not work[0].rows:
        copies = {device: packed.with_shared_on(device, work[0].length) for device in copies}

    def run(turn: tuple[Chunk, Any]) -> tuple[Chunk, Parcel]:
        chunk, device = turn
        with jax.default_device(device):
            leaves = copies[device].cut(chunk)
            return chunk, compiled(*(jax.device_put(leaves, device) if mesh else leaves)).on_host()

    return tracked(in_parallel(run, zip(work, cycle(copies)), device, len(copies)), len(work), "chunks")
