"""Plain matrices, in the layouts that suit a batch, a table's columns and a lone intercept."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.designs.base import Linear
from jaxlm.numerics import conditioning, triangles
from jaxlm.numerics.arrays import Array, namespace, unfused
from jaxlm.numerics.batches import apply
from jaxlm.numerics.conditioning import Basis, Roles
from jaxlm.numerics.lazy import Lazy, computed

_MOST_PAIRS = 2**23  # entries; beyond it the table of column pairs costs more memory than it saves time


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense(Linear):
    columns: Any  # (problems, rows, p)

    @property
    def width(self) -> int:
        return self.columns.shape[-1]

    def predict(self, coef: Array) -> Array:
        return apply(self.columns, coef)

    def score(self, rows: Array) -> Array:
        return rows @ self.columns[0] if len(self.columns) == 1 else (rows[:, None] @ self.columns)[:, 0]

    def gram(self, weights: Array) -> Array:
        if self.width == 1:  # as one sum of three factors, XLA takes ten times as long
            return self.score(weights * self.columns[..., 0])[..., None]
        if (
            namespace(weights) is np and self.width >= 24 and weights.min(initial=0) >= 0
        ):  # a square takes half the work
            rooted = self.columns * np.sqrt(weights)[..., None]
            return rooted.mT @ rooted
        if namespace(weights) is np:
            return (self.columns * weights[..., None]).mT @ self.columns
        if self.width >= 32:  # from here XLA's faster product repays a transposed copy
            return unfused(self.columns.mT * weights[:, None]) @ self.columns
        return jnp.einsum("...ni,...nj->...ij", self.columns * weights[..., None], self.columns)

    def matrix(self, length: int) -> Array:
        return self.columns

    def explicit(self, length: int) -> "Dense":
        return self

    def basis(
        self, rows: np.ndarray, roles: Roles, precision: float, weights: np.ndarray | None = None
    ) -> Basis:
        plain = conditioning.analyse(self.columns, rows, roles, precision)
        if weights is None:
            return plain
        return conditioning.reweighted(self.columns, weights * rows, roles, plain)

    def shared_basis(self, rows: np.ndarray, roles: Roles, precision: float) -> Basis:
        X = self.columns
        if X.shape[0] == 1 and conditioning.inflation(np.asarray(computed(_gram, X, rows[0]))) > 1e3:
            return conditioning.analyse(np.asarray(X), rows, roles, precision)
        return Basis.unchanged(self.width)

    def rotated(self, transform: np.ndarray, length: int) -> "Dense":
        if isinstance(self.columns, Lazy) and len(transform) == 1:
            return Dense(self.columns.by_rows(partial(conditioning.rotated, transform=transform)))
        return Dense(conditioning.rotated(self.columns[:], transform))

    def cleared(self, rows: np.ndarray, columns: np.ndarray) -> "Dense":
        if not (rows.any() or columns.any()):
            return self
        return Dense(np.where(rows[:, :, None] | columns[:, None, :], 0, self.columns))

    def for_batch(self) -> "Dense":
        problems, rows, width = self.columns.shape
        if problems > 1 or rows * width * (width + 1) // 2 > _MOST_PAIRS:
            return self
        left, right = triangles.places(width)
        return Paired(self.columns, self.columns[..., left] * self.columns[..., right])

    def flattened(self, flatten: Callable[[Any, int], Any]) -> "Dense":
        return Dense(flatten(self.columns, 2))


def _gram(X: Array, rows: Array) -> Array:
    """Return XᵀX of one matrix `(1, rows, p)`, on those of its `rows` that are true."""
    used = X[0] if isinstance(rows, np.ndarray) and rows.all() else namespace(X).where(rows[:, None], X[0], 0)
    used = used.astype(np.float64, copy=False)
    return used.T @ used


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Paired(Dense):
    """A shared matrix with its column pairs: one product then gives the information of a whole batch."""

    pairs: Array

    def for_batch(self) -> "Paired":
        return self

    def gram(self, weights: Array) -> Array:
        return triangles.unpack(unfused(weights @ self.pairs[0]).T).T


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Columnar(Linear):
    """An array for each column, as in a table. They are joined only a block of rows at a time."""

    vectors: tuple[Array, ...]

    @property
    def width(self) -> int:
        return len(self.vectors)

    def predict(self, coef: Array) -> Array:
        return (coef[:, None] @ self._transposed())[:, 0]

    def score(self, rows: Array) -> Array:
        return (self._transposed() @ rows[..., None])[..., 0]

    def gram(self, weights: Array) -> Array:
        transposed = self._transposed()
        return (transposed * weights[:, None]) @ transposed.mT

    def matrix(self, length: int) -> Array:
        return self._transposed().mT

    def explicit(self, length: int) -> Dense:
        return Dense(namespace(*self.vectors).stack(self.vectors, axis=-1))

    def _transposed(self) -> Array:
        xp = namespace(*self.vectors)
        return xp.stack(xp.broadcast_arrays(*self.vectors), axis=1)  # the compiler makes only one of these


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Constant(Linear):
    """An intercept alone. Its predictor is one number, so functions of it are not computed for each row."""

    is_constant = True

    @property
    def width(self) -> int:
        return 1

    def predict(self, coef: Array) -> Array:
        return coef

    def score(self, rows: Array) -> Array:
        return rows.sum(axis=1, keepdims=True)

    def gram(self, weights: Array) -> Array:
        return self.score(weights)[..., None]

    def matrix(self, length: int) -> Array:
        return np.ones((1, length, 1))

    def explicit(self, length: int) -> Dense:
        return Dense(self.matrix(length))
