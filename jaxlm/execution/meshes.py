"""The devices of a mesh, and the parts of an array that this process holds."""

from typing import Any

import jax


def devices_of(mesh: Any) -> tuple[Any, ...]:
    """This process's devices. The mesh's axes do not matter, since no program spans two devices."""
    return () if mesh is None else tuple(mesh.local_devices)


def is_spread(array: Any) -> bool:
    """Whether this is a JAX array on several devices."""
    return hasattr(array, "sharding") and not isinstance(array, jax.core.Tracer) and len(array.devices()) > 1


def split_axes(array: jax.Array) -> list[int]:
    part = array.sharding.shard_shape(array.shape)
    return [axis for axis, size in enumerate(array.shape) if part[axis] < size]


def spans(array: jax.Array, axis: int) -> list[tuple[slice, Any]]:
    """The stretches of `axis` that are this process's to work on, each with its device."""
    own = [shard for shard in array.addressable_shards if shard.replica_id == 0]
    return [(slice(*shard.index[axis].indices(array.shape[axis])[:2]), shard.device) for shard in own]


def local_part(array: jax.Array, axis: int | None, span: slice, device: Any) -> Any:
    """The `span` of `axis` (None for all), from a shard here that holds it, if possible on `device`."""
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
