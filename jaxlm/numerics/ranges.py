"""The `links` of curves and `mle`: maps from free coordinates onto the ranges of the parameters.

There is a coordinate for each coefficient. That of a coefficient which is `held` is its own value, so equal
bounds hold it exactly. Where a range has fewer dimensions than entries, the spare coordinates are `pinned`.
`natural` takes one problem, in JAX. All other methods take `(problems, entries)`, in NumPy.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Range(ABC):
    """The range of one parameter, whose entries are the coefficients from `first` on."""

    name: str
    first: int
    shape: tuple[int, ...]

    is_joint: ClassVar[bool] = False  # whether its entries limit each other
    interior: ClassVar[str]  # in words

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + math.prod(self.shape))

    @property
    @abstractmethod
    def ends(self) -> tuple[Any, Any]:
        """The least and the greatest value of each entry."""

    @abstractmethod
    def natural(self, free: jax.Array, held: jax.Array) -> jax.Array:
        """Return the entries at these coordinates. They are NaN if the held ones leave no point."""

    @abstractmethod
    def free(self, values: np.ndarray, held: np.ndarray) -> np.ndarray:
        """Return the coordinates of the entries that are not held. Outside the range they are not finite."""

    def completed(self, held: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the entries that are held and their values, with those that follow from them."""
        return held, values

    def pinned(self, values: np.ndarray, held: np.ndarray) -> np.ndarray:
        """Return the spare coordinates, for a search that is near `values`."""
        return np.zeros(held.shape, bool)

    def is_met(self, values: np.ndarray) -> np.ndarray:
        """Tell for each problem whether `values` obey the range's equations."""
        return np.ones(len(values), bool)

    def at_limit(self, held: np.ndarray, at_bound: np.ndarray) -> np.ndarray:
        """Return the entries that are at a limit, given the coordinates that are `at_bound`."""
        return at_bound


class Positive(Range):
    ends, interior = (0.0, np.inf), "positive"

    def natural(self, free: jax.Array, held: jax.Array) -> jax.Array:
        return jnp.where(held, free, jnp.exp(jnp.where(held, 0, free)))

    def free(self, values: np.ndarray, held: np.ndarray) -> np.ndarray:
        return np.log(values)


class Probability(Range):
    ends, interior = (0.0, 1.0), "between 0 and 1"

    def natural(self, free: jax.Array, held: jax.Array) -> jax.Array:
        # It stops short of 1, which would make a likelihood's log(1 − p) infinite on the way there.
        return jnp.where(held, free, jax.nn.sigmoid(free) * (1 - jnp.finfo(free.dtype).epsneg))

    def free(self, values: np.ndarray, held: np.ndarray) -> np.ndarray:
        return np.log(values) - np.log1p(-values)


class Simplex(Range):
    """Along the last axis, the free entries share what the held ones leave, by a softmax."""

    ends, interior, is_joint = (0.0, 1.0), "positive, and sum to 1 along its last axis", True

    def natural(self, free: jax.Array, held: jax.Array) -> jax.Array:
        free, held = free.reshape(-1, self.shape[-1]), held.reshape(-1, self.shape[-1])
        rest = 1 - jnp.where(held, free, 0).sum(axis=1, keepdims=True)
        is_full = held.all(axis=1, keepdims=True)
        sizes = jnp.where(held, 0, jnp.exp(jnp.where(held, 0, free)))
        shares = sizes / (sizes.sum(axis=1, keepdims=True) + is_full)
        is_possible = jnp.where(is_full, abs(rest), -rest) < _ROUNDING
        return jnp.where(is_possible, jnp.where(held, free, jnp.maximum(rest, 0) * shares), jnp.nan).ravel()

    def free(self, values: np.ndarray, held: np.ndarray) -> np.ndarray:
        largest = self._apart(np.where(held, 0, values)).max(axis=2, keepdims=True)
        return np.log(self._apart(values) / largest).reshape(values.shape)

    def completed(self, held: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rest = 1 - self._total(np.where(held, values, 0))
        follows = ~held & ((self._total(~held) == 1) | (rest <= 0))
        return held | follows, np.where(follows, rest.clip(0), values)

    def pinned(self, values: np.ndarray, held: np.ndarray) -> np.ndarray:
        largest = self._apart(np.where(held, -np.inf, values)).argmax(axis=2, keepdims=True)
        return (largest == np.arange(self.shape[-1])).reshape(held.shape) & ~held

    def is_met(self, values: np.ndarray) -> np.ndarray:
        return (np.abs(self._total(values) - 1) < 1e-6).all(axis=1)

    def at_limit(self, held: np.ndarray, at_bound: np.ndarray) -> np.ndarray:
        return at_bound | (~held & (self._total(~held & ~at_bound) == 1))  # the last one left has it all

    def _apart(self, entries: np.ndarray) -> np.ndarray:
        return entries.reshape(len(entries), math.prod(self.shape[:-1]), self.shape[-1])

    def _total(self, entries: np.ndarray) -> np.ndarray:
        """Return for each entry the total of its simplex."""
        return self._apart(entries).sum(axis=2).repeat(self.shape[-1], axis=1)


class Covariance(Range):
    """On the last two axes, L·Lᵀ for a lower triangle L whose diagonal has the log link."""

    interior, is_joint = "symmetric and positive definite", True

    @property
    def ends(self) -> tuple[Any, Any]:
        return np.where(self._steps == 0, 0, -np.inf), np.inf

    def natural(self, free: jax.Array, held: jax.Array) -> jax.Array:
        size = self.shape[-1]
        free, held, place = free.reshape(-1, size, size), held.reshape(-1, size, size), np.arange(size)
        root = jnp.zeros_like(free)
        for j in range(size):
            own, holds = free[:, :, j], held[:, :, j]
            left = own - (root * root[:, j : j + 1]).sum(axis=2)  # of a held entry, after the earlier columns
            is_set, log_pivot, square = (a[:, j : j + 1] for a in (holds, own, left))
            pivot = jnp.where(is_set, jnp.sqrt(jnp.where(is_set, square, 1)), jnp.exp(log_pivot * ~is_set))
            below = jnp.where(holds, left / jnp.where(holds, pivot, 1), own)
            column = jnp.where(place == j, pivot, jnp.where(place > j, below, 0))
            root = jnp.where(place == j, column[:, :, None], root)
        matrix = (root[:, :, None] * root[:, None]).sum(axis=3)
        is_torn = held & (abs(free - free.mT) > 1e-6 * abs(free))  # held at another value than its mirror
        return jnp.where(is_torn, jnp.nan, jnp.where(held & ~jnp.isnan(matrix), free, matrix)).ravel()

    def free(self, values: np.ndarray, held: np.ndarray) -> np.ndarray:
        size = self.shape[-1]
        matrix = values.reshape(-1, size, size)
        root = np.zeros(matrix.shape)
        for j in range(size):  # NumPy's Cholesky would raise for all problems if one failed
            column = matrix[:, j:, j] - (root[:, j:, :j] * root[:, j : j + 1, :j]).sum(axis=2)
            root[:, j:, j] = column / np.sqrt(column[:, :1])
        entries = root.reshape(values.shape)
        return np.where(self._steps == 0, np.log(entries), entries)

    def completed(self, held: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return held | self._mirrored(held), np.where(held, values, self._mirrored(values))

    def pinned(self, values: np.ndarray, held: np.ndarray) -> np.ndarray:
        return (self._steps > 0) & ~held

    def is_met(self, values: np.ndarray) -> np.ndarray:
        return np.isclose(values, self._mirrored(values), rtol=1e-6, atol=0).all(axis=1)

    def at_limit(self, held: np.ndarray, at_bound: np.ndarray) -> np.ndarray:
        is_singular = at_bound.reshape(len(held), *self.shape).diagonal(0, -2, -1)
        return (is_singular[..., None] | is_singular[..., None, :]).reshape(held.shape) & ~held

    @property
    def _steps(self) -> np.ndarray:
        """How far each entry is above the diagonal."""
        *_, row, column = np.indices(self.shape)
        return (column - row).ravel()

    def _mirrored(self, entries: np.ndarray) -> np.ndarray:
        return entries.reshape(len(entries), *self.shape).mT.reshape(entries.shape)


RANGES: dict[str, type[Range]] = {
    "log": Positive,
    "logit": Probability,
    "simplex": Simplex,
    "covariance": Covariance,
}


def ranges_of(links: Mapping[str, str], names: Sequence[str]) -> tuple[Range, ...]:
    """Return the ranges in the order of the coefficients `names`, which tell the parameters' shapes."""
    ranges = []
    for name, link in links.items():
        own = [j for j, other in enumerate(names) if name in (other, other.rpartition("[")[0])]
        last = names[own[-1]].removeprefix(name).strip("[]")
        ranges.append(RANGES[link](name, own[0], tuple(int(i) + 1 for i in last.split(",") if i)))
    return tuple(sorted(ranges, key=lambda one: one.first))


def ends_of(ranges: Sequence[Range], width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest value `(1, width)` of each coefficient."""
    lower, upper = np.full((1, width), -np.inf), np.full((1, width), np.inf)
    for one in ranges:
        lower[:, one.span], upper[:, one.span] = one.ends
    return lower, upper
