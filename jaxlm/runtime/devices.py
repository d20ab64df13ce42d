"""Devices and processes: those of a mesh, the local parts of an array, and what processes exchange."""

import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jaxlm.runtime.sizes import bucket

Result = TypeVar("Result")


def default_device() -> jax.Device:
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def devices_of(mesh: Any) -> tuple[Any, ...]:
    """Return this process's devices. The mesh's axes do not matter, since no program spans two devices."""
    return () if mesh is None else tuple(mesh.local_devices)


def is_spread(array: Any) -> bool:
    """Tell whether this is a JAX array on several devices."""
    return hasattr(array, "sharding") and not isinstance(array, jax.core.Tracer) and len(array.devices()) > 1


def split_axes(array: jax.Array) -> list[int]:
    part = array.sharding.shard_shape(array.shape)
    return [axis for axis, size in enumerate(array.shape) if part[axis] < size]


def spans(array: jax.Array, axis: int) -> list[tuple[slice, Any]]:
    """Return the stretches of `axis` that are this process's to work on, each with its device."""
    own = [shard for shard in array.addressable_shards if shard.replica_id == 0]
    return [(slice(*shard.index[axis].indices(array.shape[axis])[:2]), shard.device) for shard in own]


def local_part(array: jax.Array, axis: int | None, span: slice, device: Any) -> Any:
    """Return the `span` of `axis` (None for all), from a local shard that holds it, best on `device`."""
    if set(split_axes(array)) <= {axis}:
        for shard in sorted(array.addressable_shards, key=lambda shard: shard.device != device):
            if axis is None:
                return jax.device_put(shard.data, device)
            first, last, _ = shard.index[axis].indices(array.shape[axis])
            if first <= span.start and span.stop <= last:
                index = (*[slice(None)] * axis, slice(span.start - first, span.stop - first))
                return jax.device_put(shard.data[index], device)
    raise ValueError(
        f"An array of shape {array.shape} is sharded as {array.sharding}, unlike the others. Shard every "
        "input along its rows for one fit, or along its first axis for a batch, or replicate it."
    )


def from_all(compute: Callable[[], Result], distributed: bool) -> list[Result]:
    """Return each process's result, in their order. An error in one is raised in all, so none waits."""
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
