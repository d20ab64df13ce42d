"""Arrays that stay on their devices. Programs read them in place, and the host fetches what it must."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import DTypeLike

from jaxlm.numerics.lazy import Lazy
from jaxlm.runtime import compiler, devices, sizes
from jaxlm.runtime.compiler import Call, Opened
from jaxlm.runtime.devices import Devices
from jaxlm.runtime.threads import precise

_FETCHED_WHOLE = 2**20  # entries; fetching so many costs less than compiling a gather


class Stripes(NamedTuple):
    """A block of rows that each of several devices has a part of: the same stretch of its own rows."""

    start: int
    length: int  # of each stretch
    ways: int
    repeated: int  # rows at its start that the block before has too, so that all blocks are equally long

    @classmethod
    def covering(cls, rows: int, block: int, ways: int) -> list["Stripes"]:
        """Return the blocks of so many `rows`."""
        own, length = rows // ways, block // ways
        starts = {first: min(first, own - length) for first in range(0, own, length)}
        return [cls(start, length, ways, first - start) for first, start in starts.items()]

    @property
    def real(self) -> np.ndarray:
        """Which of its rows `(1, rows)` count."""
        return np.tile(np.arange(self.length) >= self.repeated, (1, self.ways))

    def view(self, array: np.ndarray) -> np.ndarray:
        """Return these rows of a batched array: `(problems, ways, length, ...)`."""
        by_device = array.reshape(len(array), self.ways, -1, *array.shape[2:])
        return by_device[:, :, self.start : self.start + self.length]

    def of(self, array: np.ndarray) -> np.ndarray:
        return self.view(array).reshape(len(array), -1, *array.shape[2:])


@dataclass(frozen=True, eq=False)
class Remote(Lazy):
    """A JAX array that is on one device, or split among several along its first axis."""

    array: jax.Array
    devices: Devices
    whole: tuple[int, ...]  # the shape that it is taken to have, since reshaping would copy it
    index: np.ndarray | None = None  # of the problems that are chosen
    stripes: Stripes | None = None  # and the rows
    cast: np.dtype | None = None  # the type that it is taken to have

    @classmethod
    def of(cls, array: jax.Array) -> "Remote":
        """Take an array whose other axes are whole, on any mesh. Of copies, only the first are used."""
        if array.is_fully_replicated:
            array = array.addressable_data(0)  # which also drops any mesh
            return cls(array, tuple(array.devices()), array.shape)
        owners = tuple(devices.owners_of(array))
        if not (parts := [shard.data for shard in array.addressable_shards if shard.device in owners]):
            raise ValueError("A process holds only copies of other shards. Shard over all the mesh's axes.")
        split = jax.make_array_from_single_device_arrays(array.shape, devices.sharding(owners, 0), parts)
        return cls(split, owners, array.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        problems = self.whole[:1] if self.index is None else (len(self.index),)
        rows = self.whole[1:2] if self.stripes is None else (self.stripes.ways * self.stripes.length,)
        return (*problems, *rows, *self.whole[2:])

    @property
    def dtype(self) -> np.dtype:
        """The type that it has once fetched. NumPy does not know bfloat16 and its like as numbers."""
        own = self.array.dtype if self.cast is None else self.cast
        return own if own.kind in "biu" or own.char in "efd" else np.dtype(float)

    @property
    def splits_problems(self) -> bool:
        return len(self.devices) > 1 and self.whole[0] > 1

    @property
    def homes(self) -> np.ndarray:
        """Each problem's place among the `devices`, if it `splits_problems`."""
        return self._places // (self.whole[0] // len(self.devices))

    @property
    def _places(self) -> np.ndarray:
        return np.arange(self.whole[0]) if self.index is None else self.index

    @property
    def _is_small(self) -> bool:
        return self.array.size <= _FETCHED_WHOLE and devices.are_local(self.devices)

    def reshape(self, *shape: int) -> Any:
        return replace(self, whole=shape) if self.index is None else self.fetch().reshape(shape)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> "Remote":
        return replace(self, cast=np.dtype(dtype))

    def select(self, index: np.ndarray) -> "Remote":
        chosen = index if self.index is None else self.index[index]
        is_all = len(chosen) == self.whole[0] and np.array_equal(chosen, np.arange(len(chosen)))
        return replace(self, index=None if is_all else chosen)

    def sampled(self, rows: np.ndarray) -> Any:
        """Return some of its rows. Those of several devices meet on the host."""
        sample = self.computed(_rows, rows.astype(np.int32 if self.whole[1] < 2**31 else np.int64))
        return sample if len(self.devices) == 1 else np.asarray(sample)

    def fetch(self) -> np.ndarray:
        if self.index is not None and not self._is_small and 4 * len(self.index) <= self.whole[0]:
            some = np.resize(self.index, sizes.bucket(len(self.index), 0.5))  # so few programs gather
            return replace(self, index=some).computed(_same).fetch()[: len(self.index)]
        with devices.in_turn(self.devices), precise():
            whole = np.asarray(compiler.fetched(self.array, self.devices), self.dtype).reshape(self.whole)
        whole = whole if self.index is None else whole[self.index]
        return whole if self.stripes is None else self.stripes.of(whole)

    def computed(self, function: Callable[..., Any], *arguments: np.ndarray, **static: Hashable) -> Any:
        if self._is_small:
            return super().computed(function, *arguments, **static)
        window = Window(self.array, self.index, None, self.whole, self.cast)
        with devices.in_turn(self.devices), precise():  # it may be read outside any call of ours
            return Remote.of(
                compiler.on_devices(Call(function, tuple(static.items())), self.devices, window, *arguments)
            )

    def by_problems(self, function: Callable[[Any], Any]) -> Any:
        every = replace(self, index=None).computed(function)  # so that any choice of them shares a program
        return every.select(self._places) if isinstance(every, Lazy) else every[self._places]

    def by_rows(self, function: Callable[[np.ndarray], np.ndarray]) -> Any:
        if self.whole[0] > 1 or len(self.devices) == 1:
            return function(self.fetch())

        def changed(part: jax.Array) -> jax.Array:
            rows = np.asarray(part, self.dtype).reshape(1, -1, *self.whole[2:])
            return jax.device_put(function(rows).reshape(part.shape), part.device)

        parts = [changed(shard.data) for shard in self.array.addressable_shards]
        array = jax.make_array_from_single_device_arrays(self.array.shape, self.array.sharding, parts)
        return replace(self, array=array, cast=None)

    def is_usable_on(self, chosen: Devices) -> bool:
        """Tell whether a program on these devices can read it in place."""
        return chosen == self.devices and not (self.splits_problems and len(self) == 1)

    def window(self) -> "Window":
        """Return it as a program's input. Problems must be chosen in the order of their devices."""
        send, index, start, stretches = partial(devices.sent, devices=self.devices), None, None, None
        if self.index is not None:
            own = self.whole[0] // len(self.devices)
            index = send(self.index % own, axis=0) if self.splits_problems else send(self.index)
        if self.stripes is not None:
            start, stretches = send(np.asarray(self.stripes.start)), (self.stripes.ways, self.stripes.length)
        return Window(self.array, index, start, self.whole, self.cast, stretches)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Window(Opened):
    """An array with the problems and rows to take from it, which a program does as it reads them."""

    array: Any
    index: Any
    start: Any
    whole: tuple[int, ...] = field(metadata={"static": True})
    cast: np.dtype | None = field(metadata={"static": True})
    stretches: tuple[int, int] | None = field(default=None, metadata={"static": True})  # number and length

    def opened(self) -> jax.Array:
        array = self.array.reshape(-1, *self.whole[1:]) if self.whole else self.array
        array = array if self.index is None else array.at[self.index].get(mode="promise_in_bounds")
        array = array if self.cast is None else array.astype(self.cast)
        if self.stretches is None:
            return array
        (ways, length), own = self.stretches, array.shape[2:]
        rows = jax.lax.dynamic_slice_in_dim(array.reshape(len(array), ways, -1, *own), self.start, length, 2)
        return rows.reshape(len(array), -1, *own)


def remotes(tree: Any) -> list[Remote]:
    return [leaf for leaf in jax.tree_util.tree_leaves(tree) if isinstance(leaf, Remote)]


def _same(array: jax.Array) -> jax.Array:
    return array


def _rows(array: jax.Array, rows: jax.Array) -> jax.Array:
    return array[:, rows]
