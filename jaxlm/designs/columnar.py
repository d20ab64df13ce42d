"""Designs that lie column by column, so that their products run along memory."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxlm.designs.base import Linear


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Transposed(Linear):
    """Xᵀ, for use in a compiled program. Unlike other designs, it has its rows last."""

    transposed: Any

    @property
    def width(self) -> int:
        return self.transposed.shape[-2]

    def predict(self, coef: Array) -> Array:
        return coef @ self.transposed

    def score(self, rows: Array) -> Array:
        return self.transposed @ rows

    def gram(self, weights: Array) -> Array:
        return jnp.einsum("in,jn->ij", self.transposed * weights, self.transposed)

    def matrix(self, like: Any) -> Any:
        return self.transposed.T


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Columnar(Linear):
    """An array for each column, as in a table. They go to the device as they are, and are joined there."""

    vectors: tuple[Any, ...]

    @property
    def width(self) -> int:
        return len(self.vectors)

    def predict(self, coef: Array) -> Array:
        return self._joined().predict(coef)

    def score(self, rows: Array) -> Array:
        return self._joined().score(rows)

    def gram(self, weights: Array) -> Array:
        return self._joined().gram(weights)

    def matrix(self, like: Any) -> Any:
        return like.__array_namespace__().stack(self.vectors, axis=-1)

    def _joined(self) -> Transposed:
        return Transposed(jnp.stack(self.vectors))  # the compiler makes one of these
