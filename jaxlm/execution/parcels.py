"""Small arrays travel to and from a device as one, since a crossing costs the same whatever its size."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np

_EXACT = ("float64", "int32", "bool")  # the types whose values a float64 holds


class _Slot(NamedTuple):
    first: int
    last: int
    shape: tuple[int, ...]
    dtype: Any


@jax.tree_util.register_dataclass
@dataclass
class Parcel:
    """A tree of batched arrays. It is a batched tree itself, so parcels can be cut, joined and added up."""

    joined: Any  # the small arrays, side by side in one matrix; None if there are none
    apart: list[Any]
    structure: Any = field(metadata={"static": True})
    # Structures that differ only in a dataclass's type are equal, and must not share a compiled program.
    types: int = field(metadata={"static": True})
    slots: tuple[_Slot | None, ...] = field(metadata={"static": True})  # None for a leaf that is `apart`

    @classmethod
    def of(cls, tree: Any, problems: int, xp: Any = np, most: int = 2**10) -> "Parcel":
        """Joins the arrays of the library `xp` that hold at `most` so many entries for each of `problems`."""
        leaves, structure = jax.tree_util.tree_flatten(tree)
        kinds = [(leaf.shape, leaf.dtype) if isinstance(leaf, xp.ndarray) else None for leaf in leaves]
        slots = _slots(tuple(kinds), problems, most)
        small = [leaf.reshape(problems, -1) for leaf, slot in zip(leaves, slots, strict=True) if slot]
        apart = [leaf for leaf, slot in zip(leaves, slots, strict=True) if not slot]
        joined = xp.concatenate(small, axis=1, dtype=float) if small else None
        return cls(joined, apart, structure, hash(structure), slots)

    def opened(self) -> Any:
        apart = iter(self.apart)
        return self.structure.unflatten(
            [
                self.joined[:, slot.first : slot.last].reshape(slot.shape).astype(slot.dtype, copy=False)
                if slot
                else next(apart)
                for slot in self.slots
            ]
        )

    def on_host(self) -> "Parcel":
        joined = None if self.joined is None else np.asarray(self.joined)
        return Parcel(
            joined, [np.asarray(leaf) for leaf in self.apart], self.structure, self.types, self.slots
        )


@lru_cache(1024)
def _slots(kinds: tuple[Any, ...], problems: int, most: int) -> tuple[_Slot | None, ...]:
    slots, first = list[_Slot | None](), 0
    for shape, dtype in (kind or ((0,), None) for kind in kinds):
        if shape[0] == problems and dtype in _EXACT and 0 < (size := math.prod(shape[1:])) <= most:
            slots.append(_Slot(first, first := first + size, (-1, *shape[1:]), dtype))
        else:
            slots.append(None)
    return tuple(slots)
