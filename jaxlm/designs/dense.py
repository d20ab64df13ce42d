"""Plain matrices: a problem's own, one that a batch shares, and a lone intercept."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlm.designs.base import Linear

_MOST_PAIRS = 2**23  # entries; beyond it the table of column pairs costs more memory than it saves time


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense(Linear):
    columns: Any

    @property
    def width(self) -> int:
        return self.columns.shape[-1]

    @property
    def pairs_up(self) -> bool:
        """Whether a batch shares this matrix, and its column pairs are worth tabulating."""
        count, rows, width = self.columns.shape
        return count == 1 and rows * width * (width + 1) // 2 <= _MOST_PAIRS

    def predict(self, coef: Array) -> Array:
        return jnp.einsum("p,np->n", coef, self.columns)

    def score(self, rows: Array) -> Array:
        return rows @ self.columns

    def gram(self, weights: Array) -> Array:
        if self.width == 1:  # as one sum of three factors it takes ten times as long
            return self.score(weights * self.columns[:, 0])[None]
        if self.width >= 32:  # from here the faster product repays a transposed copy
            return jax.lax.optimization_barrier(self.columns.T * weights) @ self.columns
        return jnp.einsum("ni,nj->ij", self.columns * weights[:, None], self.columns)

    def matrix(self, like: Any) -> Any:
        return self.columns

    def arrays(self) -> list[Any]:
        return [self.columns]

    def flattened(self, flatten: Callable[[Any, int], Any]) -> "Dense":
        return Dense(flatten(self.columns, 2))

    def for_batch(self) -> "Dense":
        if not self.pairs_up:
            return self
        left, right = np.tril_indices(self.width)
        return Paired(self.columns, self.columns[..., left] * self.columns[..., right])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Paired(Dense):
    """A shared matrix with its column pairs: one product then gives the information of a whole batch."""

    pairs: Array

    def gram(self, weights: Array) -> Array:
        i, j = np.indices((self.width, self.width))
        high, low = np.maximum(i, j), np.minimum(i, j)
        return (weights @ self.pairs)[high * (high + 1) // 2 + low]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Constant(Linear):
    """An intercept alone. Its predictor stays a scalar, so functions of it are not computed per row."""

    @property
    def width(self) -> int:
        return 1

    def predict(self, coef: Array) -> Array:
        return coef[0]

    def score(self, rows: Array) -> Array:
        return rows.sum(keepdims=True)

    def gram(self, weights: Array) -> Array:
        return weights.sum().reshape(1, 1)

    def matrix(self, like: Any) -> Any:
        return like.__array_namespace__().ones((*like.shape, 1), dtype=like.dtype)
