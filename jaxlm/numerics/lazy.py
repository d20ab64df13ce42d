"""Batched arrays that are somewhere else. The host sees NumPy arrays, and fetches only what it reads."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class Lazy(NDArrayOperatorsMixin, ABC):
    """Any use that a subclass has no shorter way for fetches the whole array."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def dtype(self) -> np.dtype: ...

    @abstractmethod
    def select(self, index: np.ndarray) -> "Lazy":
        """Return some of the problems, and fetch nothing."""

    @abstractmethod
    def fetch(self) -> np.ndarray:
        """Return the array on the host."""

    def computed(self, function: Callable[..., Any], *arguments: np.ndarray, **static: Hashable) -> Any:
        """Return `function(array, *arguments)`, which is computed where the array is."""
        return function(self.fetch(), *arguments, **static)

    def by_problems(self, function: Callable[[Any], Any]) -> Any:
        """Return the same for a function that treats each problem by itself."""
        return self.computed(function)

    def by_rows(self, function: Callable[[np.ndarray], np.ndarray]) -> Any:
        """Return the result of a NumPy function that treats each row by itself, and keeps the shape."""
        return function(self.fetch())

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> np.ndarray:
        is_index = isinstance(key, slice) or (isinstance(key, list | np.ndarray) and np.ndim(key) == 1)
        return self.select(np.arange(len(self))[key]).fetch() if is_index else self.fetch()[key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.fetch(), dtype, copy=copy or None)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*(a.fetch() if isinstance(a, Lazy) else a for a in inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self.fetch(), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.fetch(),)


def computed(function: Callable[..., Any], array: Any, *arguments: Any, **static: Hashable) -> Any:
    """Return `function(array, *arguments)` for either kind of array. It must work in NumPy and in JAX."""
    if isinstance(array, Lazy):
        return array.computed(function, *arguments, **static)
    return function(array, *arguments, **static)


@dataclass(frozen=True, eq=False)
class Pieces(Lazy):
    """The results of a batch, from arrays of some problems each. A later one overrides an earlier one."""

    length: int
    pieces: Sequence[tuple[np.ndarray, Lazy | np.ndarray]]  # problems, and their entries

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.length, *self.pieces[0][1].shape[1:])

    @property
    def dtype(self) -> np.dtype:
        return self.pieces[0][1].dtype

    def replaced(self, index: np.ndarray, part: Lazy | np.ndarray) -> "Pieces":
        """Return the array with `part` in place of some problems."""
        return Pieces(self.length, [*self.pieces, (index, part)])

    def select(self, index: np.ndarray) -> "Pieces":
        if "_whole" in vars(self):
            return Pieces(len(index), [(np.arange(len(index)), self._whole[index])])
        (sources, places), chosen = self._homes, []
        for source in np.unique(sources[index]) if len(index) else [0]:
            own, array = np.flatnonzero(sources[index] == source), self.pieces[source][1]
            within = places[index[own]] % len(array)
            chosen.append((own, array.select(within) if isinstance(array, Lazy) else array[within]))
        return Pieces(len(index), chosen)

    def fetch(self) -> np.ndarray:
        return self._whole

    def by_problems(self, function: Callable[[Any], Any]) -> "Pieces":
        parts = [(i, a.by_problems(function) if isinstance(a, Lazy) else function(a)) for i, a in self.pieces]
        return Pieces(self.length, parts)

    @cached_property
    def _whole(self) -> np.ndarray:
        whole = np.empty(self.shape, self.dtype)
        for index, array in self.pieces:
            whole[index] = array
        return whole

    @cached_property
    def _homes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each problem's piece, and its place there."""
        sources, places = np.empty((2, self.length), int)
        for source, (index, _) in enumerate(self.pieces):
            sources[index], places[index] = source, np.arange(len(index))
        return sources, places
