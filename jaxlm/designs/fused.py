"""Plain matrices as an accelerator wants them. It is bound by memory, so their products keep off it.

XLA fuses arithmetic on entries, and sums of that, into the kernels around them. A matrix product needs its
operands and its result in memory.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxlm.designs.base import Design
from jaxlm.designs.dense import Dense
from jaxlm.numerics import triangles
from jaxlm.numerics.arrays import Array, finite, unfused

_FEW = 8  # columns; with more, a matrix product's arithmetic is worth its traffic


def fused(design: Design, is_batch: bool) -> Design:
    """Return a design in the form for an accelerator."""
    if type(design) is not Dense:
        return design
    if not is_batch or len(design.columns) > 1:
        return Unshared(design.columns)
    return Narrow(design.columns) if design.width <= _FEW else design


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Narrow(Dense):
    """A few columns that a batch shares, and so reads from the cache."""

    is_cheap = True

    def predict(self, coef: Array) -> Array:
        return (coef.T[..., None] * unfused(self.columns[0].T)[:, None]).sum(axis=0)

    def for_batch(self) -> "Narrow":
        return self

    def gram(self, weights: Array) -> Array:
        return Dense(self.columns).for_batch().gram(weights)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Unshared(Dense):
    """Each problem's own matrix, of which no clean copy is made: each product masks what is missing."""

    def predict(self, coef: Array) -> Array:
        return (finite(self.columns) * coef[:, None]).sum(axis=2)

    def score(self, rows: Array) -> Array:
        return _weighted(self.columns, rows).sum(axis=1)

    def gram(self, weights: Array) -> Array:
        if self.width <= _FEW:
            left, right = (self.columns[..., side] for side in triangles.places(self.width))
            return triangles.unpack(_weighted(left * right, weights).sum(axis=1).T).T

        def square(sizes: Array) -> Array:  # both operands are the one copy of the matrix
            rooted = _weighted(self.columns, jnp.sqrt(jnp.maximum(sizes, 0)))
            return rooted.mT @ rooted

        positive = square(weights)
        return jax.lax.cond((weights < 0).any(), lambda: positive - square(-weights), lambda: positive)

    def matrix(self, length: int) -> Array:
        return finite(self.columns)

    def cleaned(self) -> "Unshared":
        return self

    def for_batch(self) -> "Unshared":
        return self


def _weighted(entries: Array, weights: Array) -> Array:
    return jnp.where(weights[..., None] != 0, entries * weights[..., None], 0)
