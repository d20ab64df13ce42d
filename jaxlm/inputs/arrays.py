"""The caller's arrays, with their leading axes flattened into one."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.numerics import platforms
from jaxlm.numerics.batches import select
from jaxlm.runtime.remote import Remote, remotes
from jaxlm.runtime.watch import COPIED
from jaxlm.tables.readers import for_numpy

Shape = tuple[int, ...]

HOW_TO_SHARD = (
    "Shard the inputs of one fit along their rows, and those of a batch along their first axis, all over the "
    "same devices. Others may be replicated, or NumPy arrays."
)


def as_numbers(given: Any, what: str) -> Any:
    """Return an array of real numbers, with NaN where one is missing. What is on devices stays there."""
    if isinstance(given, jax.core.Tracer):
        raise ValueError(f"{what} is being traced by jit, vmap or grad. Use jaxlm.solve there.")
    if isinstance(given, jax.Array):
        return _of_device(given, what)
    if isinstance(given, str):
        raise ValueError(f"{what} must be numbers. A column's name, such as {given!r}, needs jaxlm.fit.")
    try:
        if isinstance(given, np.ma.MaskedArray):
            return np.ma.filled(given.astype(np.float64), np.nan)
        if hasattr(given, "isna") and np.asarray(given).dtype == object:  # pandas' nullable types
            return given.astype("Float64").to_numpy(np.float64, na_value=np.nan, copy=True)
        array = np.asarray(given.toarray() if hasattr(given, "toarray") else for_numpy(given))
        if array.dtype.kind in "OV" or not array.dtype.isnative or array.dtype == np.longdouble:
            return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be an array of numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{what} must hold real numbers, not {array.dtype}. For factors, use jaxlm.fit.")
    return _kept(array)


def _of_device(array: jax.Array, what: str) -> np.ndarray | Remote:
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_)):
        raise ValueError(f"{what} must hold real numbers, not {array.dtype}.")
    if array.sharding.shard_shape(array.shape)[1:] != array.shape[1:]:
        if not array.is_fully_addressable:
            raise ValueError(f"{what} is sharded along a later axis. {HOW_TO_SHARD}")
        return as_numbers(np.asarray(array), what)
    remote = Remote.of(array)
    platform = remote.devices[0].platform
    stays = len(remote.devices) > 1 or platforms.is_accelerator(platform)
    return remote if stays and array.ndim and platforms.has_float64(platform) else remote.fetch()


def gathered(given: Any) -> Any:
    """Return a JAX array as NumPy's, even if other processes hold parts of it. Return all else as it is."""
    return np.asarray(as_numbers(given, "An array")) if isinstance(given, jax.Array) else given


def _kept(array: np.ndarray) -> np.ndarray:
    """Return a copy of an array that is too small to be watched."""
    return array.copy() if array.nbytes <= COPIED else array


def as_matrix(given: object, what: str, rows: int | None = None) -> Any:
    """Return `given` as numbers `(..., rows, columns)`. `what` names it in an error."""
    matrix = as_numbers(given, what)
    if matrix.ndim < 2 or 0 in matrix.shape[-2:] or rows not in (None, matrix.shape[-2]):
        wanted = f"(..., {rows or 'rows'}, columns), with at least one of each"
        raise ValueError(f"{what} must have the shape {wanted}, not {matrix.shape}.")
    return matrix


def as_rows(given: object, what: str, rows: int) -> Any:
    """Return `given` as numbers `(..., rows)`. A scalar stands for all rows."""
    array = as_numbers(given, what)
    if array.ndim == 0:
        return np.full(rows, array, np.float64)
    if array.shape[-1] != rows:
        hint = " Transpose it." if array.ndim > 1 and array.shape[-2] == rows else ""
        raise ValueError(
            f"{what} has the shape {array.shape}, but its last axis must match the {rows} rows.{hint}"
        )
    return array


def batch_shape(shapes: Mapping[str, Shape]) -> Shape:
    """Return the leading axes of the named inputs, broadcast together."""
    batched = {name: shape for name, shape in shapes.items() if shape}
    try:
        shape = np.broadcast_shapes(*batched.values()) if batched else ()
    except ValueError:
        listed = ", ".join(f"{name} has {shape}" for name, shape in batched.items())
        raise ValueError(f"The batch axes of the inputs do not broadcast: {listed}.") from None
    if 0 in shape:
        raise ValueError(f"The batch is empty: its shape is {shape}.")
    return shape


def flatten(array: Any, shape: Shape, trailing: int) -> Any:
    """Give `array` one axis for the batch `shape`, before its `trailing` own. Nothing is repeated."""
    leading = array.shape[: array.ndim - trailing]
    if not leading:
        return array.reshape(1, *array.shape)
    if isinstance(array, np.ndarray) and 0 in array.strides[: len(leading)]:  # the caller broadcast it
        array = _kept(array[tuple(slice(None if stride else 1) for stride in array.strides[: len(leading)])])
        leading = array.shape[: len(leading)]
    count = math.prod(leading)
    flat = array.reshape(count, *array.shape[len(leading) :])
    if count in (1, math.prod(shape)):
        return flat
    return select(flat, np.broadcast_to(np.arange(count).reshape(leading), shape).ravel())


def require_aligned(arrays: Any) -> None:
    """Refuse batched arrays whose shards would have to move for a device to have all of its share."""
    split = [leaf for leaf in remotes(arrays) if len(leaf.devices) > 1]
    for one, other in pairwise(split):
        alike = one.devices == other.devices and one.splits_problems == other.splits_problems
        if not alike or (one.splits_problems and (one.homes != other.homes).any()):
            raise ValueError(
                f"Arrays of the shapes {one.array.shape} and {other.array.shape} are sharded in different "
                f"ways. {HOW_TO_SHARD}"
            )
