"""Which devices there are, and how arrays get to them and back."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxlm.numerics import platforms

Devices = tuple[jax.Device, ...]
AXIS = "devices"

_collectives = threading.RLock()


def host_device() -> jax.Device:
    """Return the device for a job that stays on the host: a CPU, unless JAX was told to use none."""
    device = platforms.default_device()
    try:
        return device if device.platform == "cpu" else jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return checked((device,))[0]


def checked(devices: Devices) -> Devices:
    """Return these devices, or refuse them."""
    if devices and not platforms.has_float64(devices[0].platform):
        raise ValueError(
            f"A {devices[0].device_kind} has no true float64, which this fit needs. Leave it out of mesh=, "
            "and let JAX_PLATFORMS include the CPU. jaxlm.solve can compute in float32."
        )
    return devices


def devices_of(mesh: Mesh | None) -> Devices:
    """Return this process's devices of a mesh, whose axes do not matter."""
    return checked(() if mesh is None else tuple(mesh.local_devices))


def are_local(devices: Devices) -> bool:
    """Tell whether this process has them all. Otherwise every process must make the same calls in order."""
    return all(device.process_index == device.client.process_index() for device in devices)


def in_turn(devices: Devices) -> AbstractContextManager[Any]:
    """Return a scope for a program. Two that span several devices could each wait for the other's."""
    return _collectives if len(devices) > 1 else nullcontext()


@cache
def sharding(devices: Devices, axis: int | None = None) -> NamedSharding:
    """Return the sharding that splits one `axis` among these devices, or none."""
    return NamedSharding(Mesh(devices, AXIS), PartitionSpec(*[] if axis is None else [*[None] * axis, AXIS]))


def sent(array: np.ndarray, devices: Devices, axis: int | None = None) -> jax.Array:
    """Return a host array on these devices. Each process sends to its own."""
    if len(devices) == 1:
        return jax.device_put(array, devices[0])
    return jax.make_array_from_callback(array.shape, sharding(devices, axis), array.__getitem__)


def owners_of(array: jax.Array) -> Sequence[jax.Device]:
    """Return a device for each part of an array's first axis, in order."""
    owners: dict[int, jax.Device] = {}
    for device, index in array.sharding.devices_indices_map(array.shape).items():
        owners.setdefault(index[0].start, device)
    return [owners[start] for start in sorted(owners)]
